import warnings

import numpy as np
import pandas as pd
import pytest

from convexreg import Problem, constraints, kernels, load, losses, networks, save
from convexreg.errors import InfeasibleError, InputError, OutsideGuaranteeWarning

FRAME = pd.DataFrame({"noise": np.cos(np.arange(30.0)), "age": np.linspace(20, 60, 30)})


@pytest.fixture
def solution():
    shape = constraints.Increasing("age", by=0.01)
    options = {"kernel": kernels.Gaussian(0.01).on("age"), "lam": 1e-3, "constraints": [shape]}
    return networks.ls_svm(FRAME, np.sin(FRAME.age / 8), **options).solve()


def test_guarantee_names_its_column_and_is_saved(solution, tmp_path):
    words = "Increasing by at least 0.01 in column 'age' holds everywhere on [20, 60]"
    save(solution, path := tmp_path / "model.npz")
    assert words in str(solution) and str(load(path).guarantees[0]) == words
    assert np.diff(solution.predict(FRAME)).min() >= 0.01 * 40 / 29
    with pytest.warns(OutsideGuaranteeWarning):
        load(path).predict(FRAME + 1)


def test_predicting_outside_warns_once(solution):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution.predict(FRAME.assign(noise=100.0))
        assert not caught
        solution.predict(FRAME + 15)
        solution.predict(FRAME - 15)
    (warning,) = caught
    assert "as far as 75 in column 'age'" in str(warning.message)


@pytest.mark.parametrize("over", [(0, np.inf), (np.nan, 1), {0: (-np.inf, 0)}, {0: 1}, "all"])
def test_bad_region_gets_a_message_about_over(over):
    with pytest.raises(InputError, match=r"^over"):
        constraints.Increasing(0, over=over)


@pytest.mark.parametrize("as_program", [False, True])
@pytest.mark.parametrize("loss", [losses.Square(), losses.Gamma()])
def test_a_tiny_range_does_not_excuse_a_stated_curvature(loss, as_program):
    X = np.column_stack([1 + 1e-9 * FRAME.age, FRAME.noise])
    options = {"kernel": kernels.Linear(), "constraints": [constraints.Concave(0, by=0.1)]}
    line = Problem(X, 2 + np.sin(FRAME.age), loss=loss, lam=1e-3, **options)
    with pytest.raises(InfeasibleError):
        (line.to_program() if as_program else line).solve()


def test_a_tiny_range_does_not_excuse_a_stated_slope():
    x, y = 1e-15 * FRAME[["age"]], np.sin(FRAME.age)
    flat = networks.ls_svm(x, y, kernel=kernels.Linear(), lam=1.0).solve()
    rising = [constraints.Increasing(0, by=0.1)]
    problem = networks.ls_svm(x, y, kernel=kernels.Linear(), lam=1.0, constraints=rising)
    assert not problem.certify(flat).optimal
    assert problem.solve().derivative(x, 0).min() >= 0.1 * (1 - 1e-5)
