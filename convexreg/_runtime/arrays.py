"""Array types, and the checks that turn arguments into them."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convexreg.errors import InputError

Array: TypeAlias = NDArray[Any]
# Rows of inputs: a float64 array or a SciPy CSR array.
Matrix: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
# Squares of larger numbers, summed over many rows, overflow.
LARGEST = 1e150


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def read_only(array: Array) -> Array:
    """A view that refuses writes."""
    view = array.view()
    view.flags.writeable = False
    return view


def as_floats(name: str, values: Any) -> Array:
    """Copy ``values`` into a finite float64 array."""
    try:
        array = dense(values)
        if array.dtype.kind == "c":
            raise TypeError("complex data not supported")
        array = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}).") from None
    require_finite(name, array)
    return array


def require_finite(name: str, array: Array) -> None:
    if array.size == 0 or -LARGEST < array.min() <= array.max() < LARGEST:
        return
    where = np.unravel_index(np.argmin(np.abs(array) < LARGEST), array.shape)
    raise not_finite(name + str([int(index) for index in where]), array[where])


def not_finite(place: str, value: float) -> InputError:
    if math.isfinite(value):
        return InputError(f"{place} is {value:g}, whose square overflows. Rescale the values.")
    shown = "NaN" if math.isnan(value) else f"{value}"
    return InputError(f"{place} is {shown}, but values must be finite. Drop or fill that row.")


def require_number(
    name: str, value: Any, *, zero: bool = False, at_most: float = math.inf
) -> float:
    """Accept a finite number above 0, or 0 as well if ``zero``."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if real and math.isfinite(value) and (value > 0 or (zero and value == 0)) and value <= at_most:
        return float(value)
    kind = "a finite number ≥ 0" if zero else "a finite, positive number"
    limit = f" of at most {at_most:g}" if at_most < math.inf else ""
    raise InputError(f"{name} must be {kind}{limit}, got {value!r}.")


def require_count(name: str, value: Any, *, least: int = 1) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}.")


def require_instance(name: str, value: Any, kind: Any, example: str) -> None:
    if not isinstance(value, kind):
        hint = " Call the class to make one." if isinstance(value, type) else ""
        raise InputError(f"{name} must be an object such as {example}, got {value!r}.{hint}")


def blocks(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into consecutive slices of at most ``size``."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
