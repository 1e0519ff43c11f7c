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
    """The address of a loop that returns an integer or nothing.

    Each argument is (dtype, axes): a C-ordered array, or a number if there are no axes.
    """
    if numba.config.DISABLE_JIT:
        _interpreted.append(loop)
        return len(_interpreted) - 1
    scalars = [getattr(numba, name) for name, _ in arguments]
    signature = tuple(
        numba.types.Array(scalar, axes, "C") if axes else scalar
        for scalar, (_, axes) in zip(scalars, arguments, strict=True)
    )
    loop.compile(signature)
    result = loop.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def call_at(address: int, arguments: tuple[Any, ...]) -> Any:
    """In compiled code: run the loop at an address. Nothing checks that the arguments suit it."""
    return _interpreted[address](*arguments)


@type_callable(call_at)
def _type_of_call(context: Any) -> Any:
    return lambda address, arguments: numba.int64


@lower_builtin(call_at, numba.types.Integer, numba.types.BaseTuple)
def _emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kinds, convention = tuple(signature.args[1]), context.call_conv
    shape = convention.get_function_type(numba.int64, kinds)
    values = [builder.extract_value(arguments[1], place) for place in range(len(kinds))]
    loop = builder.inttoptr(arguments[0], shape.as_pointer())
    status, result = convention.call_function(builder, loop, numba.int64, kinds, values)
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)
    return result
