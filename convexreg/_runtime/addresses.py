"""Compiled loops that call each other by address. Importing this module imports numba.

A caller that names its callees compiles them all, and again within itself. By address, each is
compiled once, and only when some problem needs it.
"""

from functools import cache
from typing import Any

import numba
from numba.extending import lower_builtin, type_callable

# Where numba is switched off, an address is a place in this list.
_interpreted: list[Any] = []


@cache
def address_of(loop: Any, *arguments: tuple[str, int]) -> int:
    """The address of a loop that returns nothing, for C-ordered arrays of each (dtype, axes)."""
    if numba.config.DISABLE_JIT:
        _interpreted.append(loop)
        return len(_interpreted) - 1
    signature = tuple(
        numba.types.Array(getattr(numba, name), axes, "C") for name, axes in arguments
    )
    loop.compile(signature)
    result = loop.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def call_at(address: int, arrays: tuple[Any, ...]) -> None:
    """In compiled code: run the loop at an address. Nothing checks that the arrays suit it."""
    _interpreted[address](*arrays)


@type_callable(call_at)
def _type_of_call(context: Any) -> Any:
    return lambda address, arrays: numba.void


@lower_builtin(call_at, numba.types.Integer, numba.types.BaseTuple)
def _emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kinds, convention = tuple(signature.args[1]), context.call_conv
    shape = convention.get_function_type(numba.void, kinds)
    arrays = [builder.extract_value(arguments[1], place) for place in range(len(kinds))]
    loop = builder.inttoptr(arguments[0], shape.as_pointer())
    convention.call_function(builder, loop, numba.void, kinds, arrays)
    return context.get_dummy_value()
