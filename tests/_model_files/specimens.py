"""Models that between them hold every kind of object in the format.

Later additions are in the modules ``specimens_<area>.py``, each with its own ``specimens()``.
A new kind or field needs a model there, and a new field says what older files get (``since``).
``python -m tests._model_files.specimens`` then writes every model, with its predictions, to the
folder of the current version. It overwrites nothing: a released file is a promise.
"""

import json
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg import Problem, networks, save, spectral
from convexreg import constraints as c
from convexreg import estimators as e
from convexreg import kernels as k
from convexreg import losses as ls
from convexreg import offsets as o
from convexreg._data.categories import CategoryReader
from convexreg._data.numbers import NumberReader
from convexreg._model_files.archive import VERSION
from convexreg._tables.inputs import IndexedColumns, NamedColumns, plain_column
from convexreg._tables.table_model import Classes, Quantity, TableModel

STEPS = np.arange(18)
X = np.column_stack([STEPS / 17, (STEPS * 7 % 18) / 9 - 1, STEPS % 2])
Y = X[:, 0] ** 2 + np.sin(3 * X[:, 1]) / 2
PLACES = STEPS // 6
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": np.where(X[:, 2], "NA", "007")})
GRAM = (1 + X @ X.T) ** 2
INPUTS = {"X": X, "frame": FRAME, "sparse": sparse.csr_array(X), "gram": GRAM, "rows": STEPS}
INPUTS["two"] = X[:, :2]
INPUTS["dated"] = FRAME[["a", "site"]].assign(day=pd.date_range("2024-01-01", periods=18))
INPUTS["written"] = pd.DataFrame(
    {
        "price": [f"1.{step:03},50 €" for step in STEPS * 7 % 18],
        "day": [f"{step + 1:02}/02/2024" for step in STEPS],
        "time": [f"{step * 5 % 18}:30" for step in STEPS],
    }
)


def sales_frame(rows):
    return pd.DataFrame(
        {
            "store": [f"s{row % 260}" for row in rows],
            "day": np.datetime64("2024-01-01") + rows % 70,
            "size": pd.Categorical.from_codes(rows % 3, ["S", "M", "L"], ordered=True),
        }
    )


INPUTS["sales"] = sales_frame(29 * STEPS)
DECLARATIONS = [
    *(ls.Square(), ls.Absolute(), ls.EpsilonInsensitive(0.2), ls.Pinball([0.1, 0.9]), ls.Huber(2)),
    *(ls.Hinge(), ls.SquaredHinge(), ls.Logistic(), ls.OneClass()),
    *(c.Increasing("a", over=(0, 1)), c.Decreasing(0), c.Convex(0), c.Concave(1), c.Bounded(0.0)),
    *(c.NonCrossing(), c.Parity("site", 0.1)),
    *(o.Constant("square") + o.Polynomial(2, columns=["a"]), o.Groups(2), o.Kernel(k.Linear())),
    *(k.Spline(), k.Nystrom(k.Gaussian(), 5, seed=3), k.Hull([k.Linear(), k.Gaussian(1.0)])),
    *(k.GaussianHull(0.1, 10.0).on([0]), k.TaskHull(k.Linear(), task="site")),
    *(spectral.Tikhonov(), spectral.IteratedTikhonov(3), spectral.Landweber(0.5)),
    *(spectral.NuMethod(2), spectral.CutOff()),
]


def _solved(inputs, kernel, **options):
    return inputs, Problem(INPUTS[inputs], Y, loss=ls.Square(), kernel=kernel, lam=0.01, **options)


@cache
def specimens():
    """Each model by name, with the name of the inputs that it predicts from."""
    found = _of_version_1()
    for path in sorted(Path(__file__).parent.glob("specimens_*.py")):
        more = import_module(f"tests._model_files.{path.stem}").specimens()
        assert not more.keys() & found.keys()
        found |= more
    return found


def _of_version_1():
    algebra = 2 * k.Gaussian().on("a") * k.Laplacian().on("b") + k.Matern(0.8, 2.0).on(["a", "b"])
    problems = {
        "algebra": _solved("frame", algebra, offset=o.Groups("site") + o.Polynomial(1)),
        "spline": _solved("X", k.Spline().on(0), offset=o.Polynomial(1)),
        "sparse": _solved("sparse", k.Linear() + k.Polynomial(2, coef0=1.0)),
        "offset": _solved("X", None, offset=o.Kernel(k.Gaussian(), rank=3)),
        "precomputed": _solved("gram", k.Precomputed()),
        "lookup": _solved("rows", k.Lookup(GRAM)),
        "shape": _solved("X", k.Gaussian(9.0).on(1), constraints=[c.Increasing(1)]),
        "hull": _solved("X", k.Hull([k.Gaussian(0.5), k.Gaussian(3.0)])),
        "tasks": _solved("frame", k.TaskHull(k.Gaussian(), task="site")),
        "svdd": ("X", networks.svdd(X, kernel=k.Polynomial(2), nu=0.3)),
    }
    found = {name: (inputs, problem.solve()) for name, (inputs, problem) in problems.items()}
    labels, grid = np.array(["007", "NA", "=1+1"])[PLACES], {"Cs": 2, "gammas": 1, "cv": 2}
    nystrom = e.KernelRegressor(loss="square", kernel=k.Nystrom(k.Gaussian(), 6)).fit(X, Y)
    carrier = e.KernelRegressorCV(loss="square", **grid).fit(INPUTS["two"], Y)
    carrier.set_params(scoring=len, constraints=DECLARATIONS)
    site = plain_column("site", CategoryReader(("007", "NA")))
    named = NamedColumns((plain_column("a", NumberReader(), 0.5, 2.0), site))
    quantiles = e.KernelQuantileRegressor(quantile=(0.2, 0.8)).fit(X, Y)
    indexed = IndexedColumns(1, 3, np.full(3, 0.25), np.full(3, 2.0))
    classes = Classes("label", ("-1", "+1"), (-1.0, 1.0))
    signs = e.SpectralClassifier(lam=0.01).fit(X, PLACES % 2)
    return found | {
        "filter": ("X", spectral.fit(X, Y, kernel=k.Gaussian(), filter=spectral.CutOff(), lam=0.1)),
        "classifier": ("X", e.KernelClassifier(C=9, class_weight={"NA": 2}).fit(X, labels)),
        "classifier_cv": ("X", e.KernelClassifierCV(loss="logistic", **grid).fit(X, PLACES)),
        "grid": ("X", e.KernelRegressor(loss="square", kernel=k.GaussianHull().grid(2)).fit(X, Y)),
        "nystrom": ("X", nystrom),
        "one_class": ("X", e.KernelOneClass(nu=0.4).fit(X)),
        "spectral_regressor": (
            "frame",
            e.SpectralRegressor(lam=0.01, offset=o.Groups("site")).fit(FRAME, Y),
        ),
        "declarations": ("two", carrier),
        "csv": ("frame", TableModel(named, Quantity("y", 3.0, 2.0, (0.2, 0.8)), quantiles)),
        "libsvm": ("sparse", TableModel(indexed, classes, signs)),
    }


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version{VERSION}")
    folder.mkdir(exist_ok=True)
    for name, (inputs, model) in specimens().items():
        if not (path := folder / f"{name}.model").exists():
            save(model, path)
            expected = {"inputs": inputs, "predictions": model.predict(INPUTS[inputs]).tolist()}
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
