import warnings

import numpy as np
import pandas as pd
import pytest

from convexreg import constraints, kernels, load, networks, save
from convexreg.errors import InputError, OutsideGuaranteeWarning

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
