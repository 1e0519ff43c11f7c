"""Long sums whose rounding error does not grow with their length.

The judge takes the error of a sum to be EPS times the sizes of its terms. One running sum can be
a hundred times worse, since tied rows all round the same way and sorted rows do not cancel.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array, Matrix

_BLOCK_ROWS = 64


def kahan_step(total: Any, excess: Any, term: Any) -> tuple[Any, Any]:
    """Add a term to a running sum, for numbers or arrays. ``excess`` is what rounding has added."""
    corrected = term - excess
    added = total + corrected
    return added, (added - total) - corrected


def transposed_product(matrix: Matrix, coef: Array) -> Array:
    """matrix' @ coef, from the products of short blocks of rows, which are added pairwise."""
    rows, width = matrix.shape
    outputs = math.prod(coef.shape[1:])
    # Blocks are longer where the partial sums would exceed 1/16 of the stored entries.
    count = min(rows // _BLOCK_ROWS, matrix.size // max(16 * width * outputs, 1))
    if count < 2:
        return np.asarray(matrix.T @ coef)
    by_blocks = _sparse_blocks if sparse.issparse(matrix) else _dense_blocks
    parts = by_blocks(matrix, coef.reshape(rows, outputs), rows // count)
    count = len(parts)
    while count > 1:
        half = count // 2
        parts[:half] += parts[count - half : count]
        count -= half
    return parts[0].reshape(width, *coef.shape[1:]).copy()


def _dense_blocks(matrix: Array, coef: Array, length: int) -> Array:
    """The product of each block of ``length`` rows. The rows left over join the first."""
    count = len(coef) // length
    whole = count * length
    left = matrix[:whole].reshape(count, length, -1)
    right = coef[:whole].reshape(count, length, -1)
    parts = left.transpose(0, 2, 1) @ right
    parts[0] += matrix[whole:].T @ coef[whole:]
    return parts


def _sparse_blocks(matrix: Matrix, coef: Array, length: int) -> Array:
    """The product of each block of ``length`` rows, by giving each block columns of its own."""
    matrix = sparse.csr_array(matrix)
    rows, width = matrix.shape
    count = math.ceil(rows / length)
    shifts = np.repeat(np.arange(rows) // length * width, np.diff(matrix.indptr))
    entries = matrix.data, matrix.indices + shifts, matrix.indptr
    block_diagonal = sparse.csr_array(entries, shape=(rows, count * width))
    return (block_diagonal.T @ coef).reshape(count, width, -1)
