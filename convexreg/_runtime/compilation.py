"""Compilation of the hot loops. Importing this module imports numba."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import lower_builtin, type_callable

# Full fastmath would assume that nothing is infinite, and our bounds can be.
_ARITHMETIC: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def inner(function: Callable[..., Any], **arithmetic: Any) -> Any:
    """A part of compiled loops, which allocates nothing and which Python does not call.

    Without reference counts and a wrapper it compiles, and runs, faster.
    """
    bare = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**bare, **_ARITHMETIC | arithmetic)(function)


def inner_in_order(function: Callable[..., Any]) -> Any:
    """``inner``, for code that relies on the order of its additions."""
    return inner(function, fastmath={"contract"})


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache the result on disk where possible."""
    loop = numba.njit(nogil=True, no_cfunc_wrapper=True, **_ARITHMETIC)(function)
    with suppress(RuntimeError):  # There is no writable cache directory.
        loop._cache = _ForgivingCache(function)  # What ``cache=True`` does with numba's own class.
    return loop


class _ForgivingCache(FunctionCache):
    """A cache whose damaged files and failed writes cost a compilation, and not the fit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.ours = function.__module__.startswith("convexreg.")

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            found = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            found = None
            self._forget()
        if found is None and self.ours:
            _announce()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:
            self._forget()  # The index is written first, and may now name a file of older code.

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


@cache
def _announce() -> None:
    """Say, once, why the first fit is slow."""
    if sys.stderr is not None:
        print("convexreg: compiling its loops; later runs use the cache.", file=sys.stderr)


def prefer_wide_vectors() -> None:
    """In compiled code: use 512-bit vectors where the CPU has them. LLVM's default is 256."""


@type_callable(prefer_wide_vectors)
def _type_of_preference(context: Any) -> Any:
    return lambda: numba.void


@lower_builtin(prefer_wide_vectors)
def _emit_preference(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    # llvmlite's own ``add`` takes only the attributes that it lists.
    set.add(builder.function.attributes, '"prefer-vector-width"="512"')
    return context.get_dummy_value()
