"""Kernel quantile regression beside Takeuchi, Le, Sears and Smola, JMLR 7 (2006)."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.model_selection import KFold

from benchmarks.harness import Table, read_table, standardized
from convexreg import constraints, kernels, losses, networks, offsets

LEVELS = [0.1, 0.5, 0.9]
# For each level, the test pinball loss × 100 with the kernel, and with a straight line.
PUBLISHED = {
    "mcycle": [("7.39 ± 0.90", "17.87"), ("17.06 ± 1.42", "37.88"), ("7.02 ± 0.56", "14.06")],
    "engel": [("5.55 ± 0.37", "6.49"), ("13.01 ± 0.85", "13.72"), ("5.70 ± 0.57", "5.44")],
    "gagurine": [("6.00 ± 0.63", "8.39"), ("14.57 ± 1.11", "27.87"), ("10.13 ± 1.05", "15.22")],
    "topo": [("6.03 ± 0.91", "9.12"), ("14.39 ± 1.65", "26.51"), ("10.30 ± 2.17", "13.67")],
}
# For each level: free, and decreasing.
ONIONS = [
    ("2.68 ± 1.21", "2.27 ± 0.71"),
    ("4.93 ± 1.58", "4.89 ± 1.47"),
    ("1.86 ± 0.73", "1.84 ± 0.37"),
]
GAMMAS, LAMS, INNER_FOLDS = 10.0 ** np.arange(-1, 2), 10.0 ** np.arange(-5, -1), 5


def run(data):
    rows = []
    for name, published in PUBLISHED.items():
        X, y = map(standardized, read_table(data, name))
        for level, (kernel, line) in zip(LEVELS, published, strict=True):
            ours, our_line = held_out_losses(
                X, y, level, {}, {"kernel": None, "offset": offsets.Polynomial(1)}
            )
            rows.append([name, level, kernel, ours, line, our_line])
    header = ["data", "quantile", "kernel, published", "convexreg", "line, published", "convexreg"]
    yield Table("published-quantiles", header, rows)

    onions = pd.read_csv(data / "onions.csv").query("location == 0")
    X, y, rows = standardized(onions[["dens"]]), np.log(onions["yield"].to_numpy()), []
    falling = {"constraints": [constraints.Decreasing(0, over=(X.min(), X.max()))]}
    for level, (free, shaped) in zip(LEVELS, ONIONS, strict=True):
        ours, our_shaped = held_out_losses(X, y, level, {}, falling)
        rows.append([level, free, ours, shaped, our_shaped])
    header = ["quantile", "free, published", "convexreg", "decreasing, published", "convexreg"]
    yield Table("published-onions", header, rows)


def held_out_losses(X, y, level, *variants):
    """Each variant's loss × 100 over ten folds: the mean and its standard error."""
    scores = []
    for train, test in folds(X, 10):
        chosen = tuned(X[train], y[train], level)
        problems = [
            networks.quantile(X[train], y[train], quantile=level, **chosen | variant)
            for variant in variants
        ]
        scores.append(
            [100 * pinball(each.solve(tol=1e-6), X[test], y[test], level) for each in problems]
        )
    return [
        f"{each.mean():.2f} ± {each.std(ddof=1) / np.sqrt(10):.2f}" for each in np.array(scores).T
    ]


def tuned(X, y, level):
    """The kernel and lam with the least loss in an inner cross-validation."""
    gammas, scores = GAMMAS / np.quantile(pdist(X), [0.1, 0.9]).mean() ** 2, []
    for train, test in folds(X, INNER_FOLDS):
        for gamma in gammas:
            problem = networks.quantile(
                X[train], y[train], kernel=kernels.Gaussian(gamma), quantile=level, lam=1
            )
            scores += [
                pinball(each, X[test], y[test], level) for each in problem.path(LAMS, tol=1e-3)
            ]
    row, column = divmod(np.reshape(scores, (INNER_FOLDS, -1)).sum(axis=0).argmin(), len(LAMS))
    return {"kernel": kernels.Gaussian(gammas[row]), "lam": LAMS[column]}


def folds(X, count):
    return KFold(count, shuffle=True, random_state=0).split(X)


def pinball(solution, X, y, level):
    return losses.Pinball(level).value(y, solution.predict(X)).mean()
