"""``KernelClassifier`` against ``SVC`` over many shapes of problem, the worst ratio first."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.stats import gmean
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from benchmarks.harness import Table, ratio, standardized, timed, timed_fit
from convexreg.estimators import KernelClassifier


@dataclass(frozen=True)
class Case:
    rows: int = 2000
    columns: int = 20
    classes: int = 2
    C: float = 1
    kernel: str = "rbf"
    #: The share of entries that a sparse matrix keeps; None is a dense array.
    density: float | None = None

    def __str__(self):
        changed = {name: value for name, value in vars(self).items() if value != vars(Case())[name]}
        return ", ".join(f"{name} {value}" for name, value in changed.items()) or "the base case"

    def data(self):
        informative = min(self.columns, 10)
        X, y = make_classification(
            self.rows,
            self.columns,
            n_informative=informative,
            n_redundant=(self.columns - informative) // 2,
            n_classes=self.classes,
            flip_y=0.05,
            random_state=0,
        )
        X = standardized(X)
        if self.density is not None:
            X = sparse.csr_matrix(X * (np.random.default_rng(0).random(X.shape) < self.density))
        return X, y

    def race(self):
        """The milliseconds of ``SVC`` and of our fit."""
        (X, y), options = self.data(), {"C": self.C, "kernel": self.kernel}
        peer = timed(lambda: SVC(**options).fit(X, y), repeats=30, seconds=0.25)[0]
        ours = timed_fit(lambda: KernelClassifier(**options).fit(X, y), repeats=30, seconds=0.25)[0]
        return 1e3 * peer, 1e3 * ours


def varied(base, **settings):
    return [replace(base, **{name: value}) for name in settings for value in settings[name]]


CASES = [
    *varied(
        Case(),
        rows=(50, 100, 200, 300, 500, 1000, 2000, 5000, 20_000, 50_000),
        columns=(2, 5, 100, 1000),
        classes=(3, 10, 100),
        C=(0.01, 100, 1000),
        kernel=("linear", "poly"),
        density=(0.5,),
    ),
    *varied(
        Case(rows=300),
        columns=(2, 1000),
        classes=(10,),
        C=(0.01, 1000),
        kernel=("linear", "poly"),
        density=(0.5,),
    ),
    *varied(Case(columns=1000, density=0.01), rows=(300, 2000), kernel=("linear", "poly")),
    *varied(Case(columns=2), C=(0.01, 1000), kernel=("linear",)),
]


def run(data):
    for case in varied(Case(), rows=(500, 3000), kernel=("linear", "poly"), classes=(3,)):
        KernelClassifier(kernel=case.kernel).fit(*case.data())  # Loads the compiled loops.
    results = sorted(((case, *case.race()) for case in CASES), key=lambda r: r[1] / r[2])
    rows = [[case, ours, ratio(peer, ours)] for case, peer, ours in results]
    mean = gmean([peer / ours for _, peer, ours in results])
    header, summary = (
        ["Case", "ms", "Speed-up"],
        [f"Geometric mean of {len(rows)}", "", f"{mean:.1f}×"],
    )
    yield Table("sweep", header, [*rows[:4], summary])
    yield Table("sweep-rest", header, rows[4:])
