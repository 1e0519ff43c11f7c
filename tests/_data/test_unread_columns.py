"""A gap matters only in a column that some part of the problem reads."""

import numpy as np
import pandas as pd
import pytest

from convexreg import Problem, constraints, kernels, load, losses, offsets, save
from convexreg.errors import InputError

RNG = np.random.default_rng(0)
CLEAN = np.column_stack([RNG.normal(size=(30, 2)), np.arange(30) % 2])
Y = np.sin(CLEAN[:, 0]) + CLEAN[:, 1]
FIRST, SECOND, THIRD = (kernels.Gaussian().on(column) for column in range(3))


def with_gap():
    X = CLEAN.copy()
    X[3, 2] = np.nan
    return X


def declare(X, kernel=FIRST, **options):
    return Problem(X, Y, loss=losses.Square(), kernel=kernel, lam=0.1, **options)


@pytest.mark.parametrize("table", [np.asarray, lambda X: pd.DataFrame(X, columns=list("abc"))])
@pytest.mark.parametrize(
    "kernel", [FIRST, None, kernels.Hull([FIRST, SECOND]), kernels.Nystrom(FIRST + SECOND, 9)]
)
def test_a_gap_in_an_unread_column_changes_nothing(table, kernel, tmp_path):
    X = table(with_gap())
    solution, expected = declare(X, kernel).solve(), declare(CLEAN, kernel).solve().predict(CLEAN)
    save(solution, tmp_path / "model")
    assert solution.predict(X) == pytest.approx(expected)
    assert load(tmp_path / "model").predict(X) == pytest.approx(expected)
    assert np.isnan(np.asarray(X)[3, 2])


@pytest.mark.parametrize(
    "reader",
    [
        {"kernel": kernels.Gaussian()},
        {"kernel": FIRST + kernels.Linear()},
        {"kernel": FIRST * THIRD},
        {"kernel": kernels.Hull([FIRST, THIRD])},
        {"kernel": kernels.GaussianHull(0.1, 1).on(0) + THIRD},
        {"kernel": kernels.TaskHull(FIRST, task=2)},
        {"kernel": kernels.Family(lambda t: FIRST + t * THIRD, 0.0, 1.0)},
        {"offset": offsets.Polynomial(1)},
        {"offset": offsets.Groups(2)},
        {"offset": offsets.Basis(lambda X: X[:, 2:])},
        {"offset": offsets.Kernel(kernels.Linear().on(2))},
        {"constraints": [constraints.Parity(2, 0.1)]},
    ],
)
def test_a_gap_that_anything_reads_is_refused(reader):
    with pytest.raises(InputError, match=r"X\[3, 2\]"):
        declare(with_gap(), **reader)
    with pytest.raises(InputError, match=r"X\[3, 2\]"):
        declare(CLEAN, **reader).solve().predict(with_gap())
