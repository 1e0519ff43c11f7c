"""The memory budget, which large allocations are counted against before they are made."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from convexreg._runtime.arrays import Array, require_number
from convexreg.errors import InputError, TooLargeError

NYSTROM_ADVICE = "Use kernel=kernels.Nystrom(kernel, rank=1000), which streams over the rows"
_DEFAULT_GB = 2.0
# The file that holds a control group's limit, by the controller's name in cgroup v2 and in v1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
_gigabytes: ContextVar[float | None] = ContextVar("memory_budget", default=None)
# The large arrays that the present solve keeps, by their ids. One that is freed drops out.
_kept: ContextVar[WeakValueDictionary[int, Array] | None] = ContextVar("kept", default=None)


@contextmanager
def memory_budget(gigabytes: float) -> Iterator[None]:
    """Limit the working memory of the solves inside a ``with`` block.

    The default is 2 GB, or half of a container's memory limit if that is less. The environment
    variable ``CONVEXREG_MEMORY_GB`` replaces it, and also reaches worker processes. The data and
    vectors of their length are not counted.

    Parameters
    ----------
    gigabytes : float
        The budget. Work that cannot fit in it raises ``TooLargeError`` before it begins.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import kernels, memory_budget
    >>> with memory_budget(0.001):
    ...     kernels.Linear()(np.ones((1000, 2)))
    Traceback (most recent call last):
    convexreg.errors.TooLargeError: ...
    """
    token = _gigabytes.set(require_number("gigabytes", gigabytes))
    try:
        yield
    finally:
        _gigabytes.reset(token)


def budget_bytes() -> float:
    setting = _gigabytes.get() or os.environ.get("CONVEXREG_MEMORY_GB")
    if setting is None:
        return min(1e9 * _DEFAULT_GB, _container_bytes() / 2)
    try:
        return 1e9 * require_number("CONVEXREG_MEMORY_GB", float(setting))
    except ValueError:
        raise InputError(f"CONVEXREG_MEMORY_GB is {setting!r}; give a positive number.") from None


@cache
def _container_bytes(root: str = "/") -> float:
    """The lowest memory limit on this process's Linux control group and the groups above it."""
    limit = math.inf
    for line in _read(Path(root, "proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _LIMIT_FILES:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            text = _read(
                Path(root, "sys/fs/cgroup", controllers, folder, _LIMIT_FILES[controllers])
            )
            if text.isdecimal():
                limit = min(limit, int(text))
    return limit


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def block_rows(width: int) -> int:
    """How many rows of ``width`` floats to process at once, leaving room for a few copies."""
    entries = int(min(budget_bytes() / 128, 2**21))
    return max(entries // max(width, 1), 1)


@contextmanager
def counting_memory() -> Iterator[None]:
    """Inside the block, ``counted`` arrays take their size from the budget while they live."""
    outer = _kept.get()
    token = _kept.set(WeakValueDictionary() if outer is None else outer)
    try:
        yield
    finally:
        _kept.reset(token)


def counted(array: Array) -> Array:
    """Note an array that outlives the step that made it, such as a Gram matrix, and return it."""
    kept = _kept.get()
    if kept is not None:
        kept[id(array)] = array
    return array


def _kept_bytes() -> int:
    kept = _kept.get()
    return sum(array.nbytes for array in kept.values()) if kept else 0


def fits(size: float) -> bool:
    """Whether so many bytes fit in the budget, beside what the present solve keeps."""
    return size + _kept_bytes() <= budget_bytes()


def require_memory(size: float, what: str, way_out: str = NYSTROM_ADVICE) -> None:
    if not fits(size):
        in_use = _kept_bytes()
        beside = f" beside the {in_use / 1e9:.3g} GB in use" if in_use else ""
        raise TooLargeError(
            f"{what} needs {size / 1e9:.3g} GB of memory{beside}, and the budget is "
            f"{budget_bytes() / 1e9:.3g} GB. {way_out}, or raise convexreg.memory_budget."
        )
