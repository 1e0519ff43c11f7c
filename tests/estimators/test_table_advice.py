"""What the table estimators advise in an error or a warning is tried, and then they are silent."""

import io

import numpy as np
import pandas as pd
import pytest

from convexreg.errors import InputError
from convexreg.estimators import TableClassifier, TableRegressor

pytestmark = pytest.mark.filterwarnings("error")
N = np.arange(24.0)
Y = N + np.random.default_rng(0).normal(size=24)
LEVELS = np.repeat(["low", "mid", "top"], 8)
THOUSANDS = [f"{n + 1:.0f},250" for n in N]
DAYS = pd.date_range("2024-01-01", periods=24)


def fit(x=N, y=Y, kind=TableRegressor, **options):
    return kind(**options).fit(pd.DataFrame({"x": x}), y)


def with_decimal_commas(cells):
    return pd.read_csv(io.StringIO("\n".join(cells)), sep=";", decimal=",", header=None)[0]


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ({"x": THOUSANDS}, "read_csv does with decimal", {"x": with_decimal_commas(THOUSANDS)}),
        ({"x": [*N[:16], *["low"] * 8]}, "leave them empty", {"x": [*N[:16], *[""] * 8]}),
        ({"x": [*N[1:], np.inf]}, "leave it empty", {"x": [*N[1:], None]}),
        ({"x": DAYS.strftime("day %j")}, "dates like", {"x": DAYS.strftime("%Y-%m-%d")}),
        ({"x": N * 1j}, "imaginary parts", {"x": (N * 1j).imag}),
        (
            {"x": LEVELS, "increasing": "x"},
            "ordered categorical",
            {"x": pd.Categorical(LEVELS, ordered=True), "increasing": "x"},
        ),
        ({"increasing": "x", "decreasing": "x"}, "Choose one", {"increasing": "x"}),
        ({"increasing": "z"}, "a name or a position", {"increasing": 0}),
        ({"quantile": 0.9}, 'loss="quantile"', {"quantile": 0.9, "loss": "quantile"}),
        ({"y": [np.nan, *Y[1:]]}, "Drop that row", {"x": N[1:], "y": Y[1:]}),
        ({"y": Y[1:]}, "a y for each row", {}),
        (
            {"y": LEVELS, "kind": TableClassifier, "increasing": "x"},
            "one class against the rest",
            {"y": N > 15, "kind": TableClassifier, "increasing": "x"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_advice_works(wrong, advice, mended):
    with pytest.raises((InputError, UserWarning), match=advice):
        fit(**wrong)
    assert fit(**mended).certificate_.optimal
