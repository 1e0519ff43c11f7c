"""SciPy's BLAS and LAPACK, called from compiled code. Importing this module imports numba.

Unlike numba's ``np.dot``, these take parts of matrices in place, and cost nothing to compile.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import get_cython_function_address, lower_builtin

#: Fortran sees a C-ordered matrix as its transpose.
PLAIN, TRANSPOSED, LOWER = map(ord, "NTL")
_PREFIXES = {"float32": "s", "float64": "d"}
# SciPy may be built with 32-bit or 64-bit integers. Fortran takes them by address, and on a
# little-endian machine the address of a small 64-bit integer is right for both.
_INTEGER = "int64" if sys.byteorder == "little" else "int32"


def _routine(library: str, name: str, roles: str) -> Callable[..., int]:
    """A BLAS or LAPACK routine that compiled code can call, in float32 or float64.

    ``roles`` has a letter for each argument: c for a character, i for an integer, r for a real
    and a for an array. An array is passed as the address of its first entry, and the first array
    sets the precision. LAPACK's last argument, ``info``, is returned and not passed.
    """
    has_info = library == "lapack"
    addresses = {}
    for real, prefix in _PREFIXES.items():
        addresses[real] = get_cython_function_address(
            f"scipy.linalg.cython_{library}", prefix + name
        )
        binding.add_symbol(f"convexreg_{name}_{real}", addresses[real])

    def call(*given: Any) -> int:
        """Call the routine through ctypes, for when numba's compilation is switched off."""
        real = given[roles.index("a")].dtype.name
        dtypes = {"c": "int8", "i": _INTEGER, "r": real, "a": None}
        arrays = [np.asarray(value, dtypes[role]) for role, value in zip(roles, given, strict=True)]
        info = np.zeros((), _INTEGER)
        if has_info:
            arrays.append(info)
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        ctypes.CFUNCTYPE(None, *map(type, pointers))(addresses[real])(*pointers)
        return int(info.astype(np.int32))

    class Typing(AbstractTemplate):
        key = call

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return types.int32(*arguments)

    @lower_builtin(call, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real = signature.args[roles.index("a")].dtype
        kinds = {"c": types.int8, "i": getattr(types, _INTEGER), "r": real}
        pointers = []
        for role, kind, value in zip(roles, signature.args, values, strict=True):
            if role == "a":
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                scalar = context.cast(builder, value, kind, kinds[role])
                pointers.append(cgutils.alloca_once_value(builder, scalar))
        info = cgutils.alloca_once_value(builder, context.get_constant(kinds["i"], 0))
        if has_info:
            pointers.append(info)
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        symbol = f"convexreg_{name}_{real}"
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return context.cast(builder, builder.load(info), kinds["i"], types.int32)

    infer_global(call, types.Function(Typing))
    return call


gemm = _routine("blas", "gemm", "cciiiraiairai")
gemv = _routine("blas", "gemv", "ciiraiairai")
potrf = _routine("lapack", "potrf", "ciai")
trsv = _routine("blas", "trsv", "ccciaiai")
