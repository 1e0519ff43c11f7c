import numpy as np
import pytest

from convexreg._linalg.cholesky import pivoted_cholesky, pivoted_cholesky_of
from convexreg._runtime.arrays import EPS


@pytest.mark.parametrize("rank", [0, 3, 40])
def test_both_pivoted_factors_rebuild_the_matrix_at_its_rank(rank):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, rank)) * np.geomspace(1e-6, 1e6, 40)[:, None]
    K = features @ features.T
    scale = np.sqrt(np.outer(K.diagonal(), K.diagonal()))
    by_columns = pivoted_cholesky(lambda j: K[:, j], K.diagonal())
    for factor, pivots in (by_columns, pivoted_cholesky_of(K, EPS)):
        assert len(pivots) == rank and not np.triu(factor[pivots], 1).any()
        assert (np.abs(factor @ factor.T - K) <= 1e-13 * scale).all()
