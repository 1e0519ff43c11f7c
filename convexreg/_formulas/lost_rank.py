"""Features that a kernel loses to rounding, because its columns are unequal or nearly dependent."""

import numpy as np
from scipy import linalg, sparse

from convexreg._data.schema import Schema
from convexreg._formulas.normal_form import BoundKernel
from convexreg._runtime.arrays import EPS, Matrix, dense
from convexreg._runtime.memory import fits

# A direction is counted only well above the rounding that each caller cuts off at.
_CLEAR = 1e-9


def lost_to_scale(kernel: BoundKernel, points: Matrix, rank: int, schema: Schema) -> str | None:
    """A message naming the badly scaled column, if standardizing would raise the numerical rank."""
    count, width = points.shape
    features = kernel.normal_form.feature_count(width)
    if features == np.inf or rank >= min(count, features):
        return None
    moved = points if sparse.issparse(points) else points - points.mean(axis=0)
    spread = dense(abs(moved).max(axis=0)).ravel()
    standard = moved @ sparse.diags_array(1 / np.where(spread > 0, spread, 1.0))
    gram = kernel.normal_form.gram(standard, standard)
    clear_rank = linalg.lapack.dpstrf(gram, tol=_CLEAR * gram.diagonal().max())[2]
    if clear_rank <= rank:
        return None
    read, sizes = sorted(kernel.columns_read(width)), dense(abs(points).max(axis=0)).ravel()
    largest = read[sizes[read].argmax()]
    return (
        f"column {schema.label(largest)} reaches {sizes[largest]:.3g}, and at that scale rounding "
        f"leaves {rank} of the {clear_rank} or more directions of {kernel!r}"
    )


def lost_to_squaring(kernel: BoundKernel, points: Matrix, rank: int) -> str | None:
    """A message, if the features Φ have a higher numerical rank than the Gram matrix Φ·Φ' has."""
    count, size = points.shape[0], kernel.normal_form.feature_count(points.shape[1])
    if not (rank < min(count, size) and fits(24.0 * count * size)):
        return None
    features = kernel.normal_form.feature_map(points)
    largest = np.abs(features).max(axis=0)
    scaled = features / np.where(largest > 0, largest, 1.0)
    whole = np.linalg.matrix_rank(scaled, rtol=8 * EPS * size**0.5)
    if whole <= rank:
        return None
    return f"the features of {kernel!r} are nearly dependent, and rounding leaves {rank} of {whole}"
