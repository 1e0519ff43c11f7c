"""Array types, and the checks that turn arguments into them."""

import datetime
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
#: A few units in the last place: float64 cannot place a number closer than this share of its size.
RESOLUTION = 8 * EPS
# Squares of larger numbers, summed over many rows, overflow.
LARGEST = 1e150
# Types that a cast to float would silently change, each with its description and the way out.
_NOT_PLAIN: list[tuple[Any, str, str]] = [
    (
        np.datetime64 | np.timedelta64 | datetime.date | datetime.timedelta,
        "dates or durations",
        'Count them in a unit of your choice, as in (dates - start) / np.timedelta64(1, "D")',
    ),
    (str | bytes, "text", "Convert it to numbers; only a data frame X may have columns of text"),
    (np.void, "records", "Give a data frame, as in pandas.DataFrame(records)"),
    (np.ma.MaskedArray, "masked cells", "Drop or fill those rows"),
]


def dense(matrix: Matrix) -> Array:
    # Ask the type, since a data frame has an attribute for each of its columns.
    return matrix.toarray() if hasattr(type(matrix), "toarray") else np.asarray(matrix)


def read_only(array: Array) -> Array:
    """A view that refuses writes."""
    view = array.view()
    view.setflags(write=False)
    return view


def freeze(*arrays: Matrix) -> None:
    """Make these dense or sparse arrays read-only. Any other kind of matrix is skipped."""
    for array in arrays:
        entries = array.data if hasattr(array, "nnz") else array
        if isinstance(entries, np.ndarray):
            entries.setflags(write=False)


def as_floats(name: str, values: Any, *, finite: bool = True) -> Array:
    """Copy ``values`` into a float64 array, which must be finite unless ``finite`` is False."""
    require_plain(name, values)
    try:
        array = dense(values)
        if array.dtype.kind == "c":
            raise TypeError("complex data not supported")
        array = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}).") from None
    if finite:
        require_finite(name, array)
    return array


def as_settings(name: str, values: Any) -> Array:
    """``as_floats`` for numbers that are not rows of data, such as a grid or a box's corners."""
    array = as_floats(name, values, finite=False)
    wrong = ~(np.abs(array) < LARGEST)
    if wrong.any():
        raise InputError(
            f"{name} must be finite, and below {LARGEST:g} in size, got {array[wrong][0]:g}. "
            "Replace that number."
        )
    return array


def require_plain(name: str, values: Any) -> None:
    """Refuse what a cast to float would silently change: masks, units, dates and text."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return
    require_unmasked(name, values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):  # The cast will say what is wrong.
        return
    kinds = set(map(type, array.flat)) if array.dtype.kind == "O" else {array.dtype.type}
    for kind in kinds:
        for classes, what, way_out in _NOT_PLAIN:
            if issubclass(kind, classes):
                raise InputError(
                    f"{name} must be an array of real numbers, but it holds {what}. {way_out}."
                )
    if any(hasattr(kind, "unit") or hasattr(kind, "units") for kind in {type(values), *kinds}):
        raise InputError(f"{name} carries units. Give its plain values, in a unit of your choice.")


def require_unmasked(name: str, values: Any) -> None:
    parts = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise InputError(f"{name} has masked cells. Drop those rows, or fill them with .filled().")
    # numpy would turn the nulls of an Arrow dictionary into its last level.
    if hasattr(type(values), "is_valid") and getattr(values, "null_count", None):
        raise InputError(f"{name} has null cells. Drop those rows, or fill them with .fill_null().")


def require_finite(name: str, array: Array) -> None:
    if array.size == 0 or (array.min() > -LARGEST and array.max() < LARGEST):
        return
    where = np.unravel_index(np.argmin(np.abs(array) < LARGEST), array.shape)
    raise not_finite(name + str([int(index) for index in where] or ""), array[where])


def not_finite(entry: str, value: float) -> InputError:
    """The error for an entry, named as in "X[3, 1]", that is NaN, infinite or too large."""
    if math.isfinite(value):
        return InputError(f"{entry} is {value:g}, whose square overflows. Rescale the values.")
    shown = "NaN" if math.isnan(value) else f"{value}"
    return InputError(f"{entry} is {shown}, but values must be finite. Drop or fill that row.")


def require_number(
    name: str, value: Any, *, zero: bool = False, at_most: float = math.inf
) -> float:
    """Accept a finite number above 0, or 0 as well if ``zero``."""
    real = isinstance(value, float | numbers.Real) and not isinstance(value, bool)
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


def usual_size(values: Array) -> float:
    """The median size of the entries that are not 0, which a few far ones cannot raise."""
    sizes = np.abs(values[values != 0])
    return lower_median(sizes) if sizes.size else 0.0


def lower_median(values: Array) -> float:
    """The lower median, which is one of the values."""
    middle = (values.size - 1) // 2
    return float(np.partition(values, middle, axis=None)[middle])
