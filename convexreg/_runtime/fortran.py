"""SciPy's BLAS and LAPACK, called from compiled code. Importing this module imports numba.

Unlike numba's ``np.dot``, these take parts of matrices in place, and cost nothing to compile.
"""

import ctypes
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


def _routine(library: str, name: str, roles: str) -> Any:
    """``roles`` has a letter for each argument: a character, an integer, a real or an array.

    An array stands for the address of its first entry, and the first one sets the precision.
    LAPACK's last argument, ``info``, is returned and not passed.
    """
    module, infos = f"scipy.linalg.cython_{library}", library == "lapack"
    addresses = {
        real: get_cython_function_address(module, p + name) for real, p in _PREFIXES.items()
    }
    for real, address in addresses.items():
        binding.add_symbol(f"convexreg_{name}_{real}", address)

    def call(*given: Any) -> int:
        """What runs where numba is switched off."""
        real, info = given[roles.index("a")].dtype.name, np.zeros((), np.int32)
        kinds = {"c": np.int8, "i": np.int32, "r": real, "a": None}
        arrays = [np.asarray(value, kinds[role]) for role, value in zip(roles, given, strict=True)]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays + [info] * infos]
        ctypes.CFUNCTYPE(None, *map(type, pointers))(addresses[real])(*pointers)
        return int(info)

    class Typing(AbstractTemplate):
        key = call

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return types.int32(*arguments)

    @lower_builtin(call, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real, pointers = signature.args[roles.index("a")].dtype, []
        kinds = {"c": types.int8, "i": types.int32, "r": real}
        for role, kind, value in zip(roles, signature.args, values, strict=True):
            if role == "a":
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                scalar = context.cast(builder, value, kind, kinds[role])
                pointers.append(cgutils.alloca_once_value(builder, scalar))
        info = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
        pointers += [info] * infos
        shape = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        symbol = f"convexreg_{name}_{real}"
        builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), pointers)
        return builder.load(info)

    infer_global(call, types.Function(Typing))
    return call


gemm = _routine("blas", "gemm", "cciiiraiairai")
gemv = _routine("blas", "gemv", "ciiraiairai")
potrf = _routine("lapack", "potrf", "ciai")
trsv = _routine("blas", "trsv", "ccciaiai")
