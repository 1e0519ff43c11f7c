"""Compilation of the hot loops. Importing this module imports numba."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.extending import intrinsic


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache the result on disk where possible."""
    # Full fastmath would assume that nothing is infinite, and our bounds can be.
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no writable cache directory.
        return numba.njit(**options)(function)


@intrinsic
def prefer_wide_vectors(typing_context: Any) -> Any:
    """In compiled code: use 512-bit vectors where the CPU has them. LLVM's default is 256."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own ``add`` takes only the attributes that it lists.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), emit


class _Announcement(event.Listener):
    """Says why the first fit is slow. numba sends no event when it loads from its cache."""

    made = False

    def on_start(self, compilation: Any) -> None:
        ours = compilation.data["dispatcher"].py_func.__module__.startswith("convexreg.")
        if ours and not self.made:
            self.made = True
            print("convexreg: compiling its loops; later runs use the cache.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        """Nothing is left to say."""


event.register("numba:compile", _Announcement())
