"""Factorizations of positive semidefinite matrices."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.memory import require_memory
from convexreg.errors import ConvexRegError, InputError


class FactorizationError(ConvexRegError, linalg.LinAlgError):
    """A matrix that is semidefinite in exact arithmetic was spoiled by rounding or overflow."""


def pivoted_cholesky(
    column: Callable[[int], Array], diagonal: Array, noise: float = EPS, entry_bytes: int = 16
) -> tuple[Array, Array]:
    """A factor F with F F' = K, and its pivot rows, in whose order F is triangular.

    ``column(j)`` gives K[:, j], and is called only for pivots, so a low rank costs little. It stops
    once the rest of each diagonal entry is within K's relative rounding error, ``noise``.
    ``entry_bytes`` is the memory that the caller will spend on each entry of F.
    """
    size = len(diagonal)
    unit = np.where(diagonal > 0, diagonal, 1.0)
    remaining = diagonal / unit
    rows = np.empty((min(size, 64), size))
    pivots: list[int] = []
    while size and remaining.max() > noise * (16 + len(pivots)):
        pivot = int(remaining.argmax())
        rank = len(pivots)
        what = f"Factoring a Gram matrix of {size:,} rows, even to rank {rank + 1:,},"
        require_memory(float(entry_bytes) * (rank + 1) * size, what)
        if rank == len(rows):
            rows = np.vstack([rows, np.empty((min(rank, size - rank), size))])
        row = column(pivot) - rows[:rank, pivot] @ rows[:rank]
        row[pivots] = 0.0
        rows[rank] = row / np.sqrt(remaining[pivot] * unit[pivot])
        remaining -= rows[rank] ** 2 / unit
        remaining[pivot] = 0.0
        pivots.append(pivot)
    return rows[: len(pivots)].T, np.array(pivots, dtype=np.intp)


def pivoted_cholesky_of(K: Array, noise: float) -> tuple[Array, Array]:
    """``pivoted_cholesky`` of a matrix in memory, by LAPACK's faster blocked algorithm."""
    root = np.sqrt(np.where(K.diagonal() > 0, K.diagonal(), 1.0))
    lower, order, rank, _ = linalg.lapack.dpstrf(K / root / root[:, None], 16 * noise, True)
    above_noise = lower.diagonal()[:rank] ** 2 > noise * (16 + np.arange(rank))
    rank = int(np.cumprod(above_noise).sum())  # Up to the first pivot that is noise.
    order = order.astype(np.intp) - 1  # LAPACK counts from 1.
    return np.tril(lower[:, :rank])[np.argsort(order)] * root[:, None], order[:rank]


def shifted_cholesky(make: Callable[[], Array], share: float) -> tuple[Array, float]:
    """The lower Cholesky factor of A + share·diag(A), and the share, raised until that exists.

    ``make`` gives a new copy of A, which is overwritten. Only A's upper triangle is read, and the
    factor's upper triangle is not zeroed.
    """
    while True:
        matrix = make()
        diagonal = matrix.diagonal()
        # A row that should be 0 may hold larger rows' rounding errors, so its share has a floor.
        raised = share * np.maximum(diagonal, share * diagonal.max(initial=0.0))
        matrix[np.diag_indices(len(matrix))] += raised
        cholesky = linalg.get_lapack_funcs("potrf", (matrix,))
        factor, failed = cholesky(matrix.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return factor, share
        if share > len(matrix):
            # The kernel is not to blame: a user's own was tested when it was bound to the data.
            raise FactorizationError(
                "Rounding errors or overflow broke a Cholesky factorization. Standardize the data, "
                "or raise lam (lower C)."
            )
        share = max(30 * share, 16 * float(np.finfo(matrix.dtype).eps))


def semidefinite_noise(K: Array, name: str) -> float:
    """How far rounding has moved K from the semidefinite cone, per entry and relative to K.

    The answer is ``EPS`` when K is as semidefinite as float64 can tell. A matrix that is
    asymmetric or indefinite beyond the rounding of its own precision is refused.
    """
    scale = float(np.abs(K).max(initial=0.0))
    if scale == 0:
        return EPS
    with np.errstate(over="ignore"):
        single = bool((K.astype(np.float32) == K).all())
    allowed = float(np.finfo(np.float32).eps) if single else 1e4 * EPS
    asymmetry = np.abs(K - K.T)
    if asymmetry.max() > 16 * allowed * scale:
        i, j = np.unravel_index(asymmetry.argmax(), K.shape)
        raise InputError(
            f"{name} is not symmetric: entry [{i}, {j}] is {K[i, j]:.6g} and entry [{j}, {i}] is "
            f"{K[j, i]:.6g}. Give a symmetric matrix, such as (K + K.T) / 2."
        )
    norm_bound = (len(K) + 16) * scale
    if linalg.lapack.dpotrf(K + 4 * EPS * norm_bound * np.eye(len(K)), clean=False)[1] == 0:
        return EPS
    lowest = float(linalg.eigvalsh(K, subset_by_index=[0, 0])[0])
    if lowest < -allowed * norm_bound:
        raise InputError(
            f"{name} is not positive semidefinite: it has the negative eigenvalue {lowest:.4g}, "
            "so the objective is not convex. Use a true kernel, or clip the negative eigenvalues."
        )
    return max(2 * EPS, -lowest / scale)
