"""A matrix product with few terms, in vector registers. Importing this module imports numba.

BLAS first packs both factors and clears the result, which with a dozen terms takes a third of its
time. This is its inner kernel alone. numba's vectorizer cannot keep sums in registers across a
loop, so the kernel is written in LLVM's vector instructions, which suit any processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import inner, prefer_wide_vectors

#: The rows of a block. With one cache line for each, the sums fill 12 of AVX2's 16 registers.
BLOCK_ROWS = 6
_BLOCK_BYTES = 64
#: Up to this many bytes in a row of the left factor, this is faster than BLAS.
MOST_BYTES = 320


@inner
def short_product(rows: Array, start: int, columns: Array, out: Array) -> None:
    """out = rows[:, start : start + len(columns)] @ columns, where ``out`` is flat.

    There are at least ``BLOCK_ROWS`` rows, and the width of ``columns`` is a multiple of 16.
    """
    prefer_wide_vectors()
    for row in range(0, len(rows), BLOCK_ROWS):
        top = min(row, len(rows) - BLOCK_ROWS)  # The last block may repeat some rows.
        for left in range(0, columns.shape[1], _BLOCK_BYTES // out.itemsize):
            _block(rows, start, columns, out, top, left)


def _block(rows: Array, start: int, columns: Array, out: Array, top: int, left: int) -> None:
    """One block of the product. This body runs only where numba is switched off."""
    down, across = slice(top, top + BLOCK_ROWS), slice(left, left + _BLOCK_BYTES // out.itemsize)
    matrix = out[: len(rows) * columns.shape[1]].reshape(len(rows), -1)
    matrix[down, across] = rows[down, start : start + len(columns)] @ columns[:, across]


@type_callable(_block)
def _type_of_block(context: Any) -> Any:
    return lambda rows, start, columns, out, top, left: types.void


@lower_builtin(_block, types.VarArg(types.Any))
def _emit_block(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rows, columns, out = (
        context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 2, 3)
    )
    start, top, left = arguments[1], arguments[4], arguments[5]
    real = context.get_value_type(signature.args[0].dtype)
    size = context.get_abi_sizeof(real)
    vector = ir.VectorType(real, _BLOCK_BYTES // size)
    length = builder.extract_value(rows.shape, 1)
    terms, width = cgutils.unpack_tuple(builder, columns.shape)

    def address(array: Any, row: Any, stride: Any, column: Any, kind: Any) -> Any:
        entry = builder.gep(array.data, [builder.add(builder.mul(row, stride), column)])
        return builder.bitcast(entry, kind.as_pointer())

    def broadcast(value: Any) -> Any:
        first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
        zeros = ir.VectorType(ir.IntType(32), vector.count)(None)
        return builder.shuffle_vector(first, first, zeros)

    numbers = [builder.add(top, top.type(row)) for row in range(BLOCK_ROWS)]
    sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in numbers]
    with cgutils.for_range(builder, terms) as term:
        z = builder.load(address(columns, term.index, width, left, vector), align=size)
        for row, total in zip(numbers, sums, strict=True):
            x = builder.load(address(rows, row, length, builder.add(start, term.index), real))
            product = builder.fmul(broadcast(x), z, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    for row, total in zip(numbers, sums, strict=True):
        builder.store(builder.load(total), address(out, row, width, left, vector), align=size)
    return context.get_dummy_value()
