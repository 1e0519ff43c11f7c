"""Spectral filters: a path against grid searches, steps to convergence, and the rules for lam."""

import warnings

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

from benchmarks.harness import Table, standardized, timed
from convexreg import kernels, spectral
from convexreg.errors import ConvergenceWarning
from convexreg.spectral.paths import RULES


def run(data):
    yield steps_table()
    yield rules_table()
    yield speed_table()


def friedman(rows, columns=20, seed=0):
    """Training rows, and 2,000 test rows."""
    X, y = make_friedman1(rows + 2000, columns, noise=1.0, random_state=seed)
    X, y = standardized(X, X[:rows]), y - y[:rows].mean()
    return X[:rows], y[:rows], X[rows:], y[rows:]


def speed_table(rows=1500):
    from himalaya.kernel_ridge import KernelRidgeCV

    X, y, X_test, y_test = friedman(rows)
    gamma, lams = 1 / 20, np.geomspace(1e-7, 0.1, 50)
    declared = {"kernel": kernels.Gaussian(gamma), "filter": spectral.Tikhonov(), "offset": None}
    search = GridSearchCV(
        KernelRidge(kernel="rbf", gamma=gamma),
        {"alpha": rows * lams},
        cv=5,
        scoring="neg_mean_squared_error",
    )
    himalaya = KernelRidgeCV(rows * lams, kernel="rbf", kernel_params={"gamma": gamma}, cv=5)
    work = {
        "convexreg, exact leave-one-out": lambda: spectral.path(X, y, lams=lams, **declared).select(
            "loo"
        ),
        "GridSearchCV(KernelRidge, cv=5)": lambda: search.fit(X, y),
        "himalaya KernelRidgeCV(cv=5)": lambda: himalaya.fit(X, y),
    }
    lines = []
    for name, fit in work.items():
        seconds, model = timed(fit, seconds=2.0)
        error = float(np.mean((model.predict(X_test) - y_test) ** 2))
        lines.append([name, seconds, error])
    return Table("filters-speed", ["Method", "Seconds", "Test MSE"], lines)


def steps_table(sizes=(500, 1000, 2000)):
    lines = []
    for rows in sizes:
        X, y, X_test, y_test = friedman(rows)
        steps = np.unique(np.geomspace(1, 1000, 200).round())
        found = []
        for filter, lams in [
            (spectral.Landweber(), steps**-2.0),
            (spectral.NuMethod(), steps**-2.0),
        ]:
            path = spectral.path(X, y, kernel=kernels.Gaussian(1 / 20), filter=filter, lams=lams)
            found.append((path.steps, ((path.predict(X_test) - y_test) ** 2).mean(axis=1)))
        goal = 1.01 * max(errors.min() for _, errors in found)
        slow, fast = (int(counts[errors <= goal].min()) for counts, errors in found)
        lines.append([rows, slow, round(slow**0.5), fast, float(goal)])
    header = ["Rows", "Landweber's steps", "Their square root", "ν-method's steps", "Test MSE"]
    return Table("filters-steps", header, lines)


def known_targets(seed, rows=300):
    """Problems whose regression function is known: (X, y, kernel, test rows, their truth)."""
    rng = np.random.default_rng(seed)
    for columns, kernel, noise, truth in [
        (1, kernels.Gaussian(5.0), 0.3, lambda X: np.sin(5 * X[:, 0])),
        (1, kernels.Laplacian(1.0), 0.1, lambda X: np.abs(X[:, 0]) ** 0.5),
        (2, kernels.Matern(1.5, 1.0), 0.2, lambda X: np.sin(3 * X[:, 0] * X[:, 1])),
        (5, kernels.Gaussian(0.3), 0.3, lambda X: np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]),
    ]:
        X, X_test = rng.uniform(-1, 1, (rows, columns)), rng.uniform(-1, 1, (1000, columns))
        yield X, truth(X) + noise * rng.normal(size=rows), kernel, X_test, truth(X_test)


def rules_table(seeds=10):
    filters = [spectral.Tikhonov(), spectral.Landweber(), spectral.CutOff()]
    excess = {(rule, filter): [] for rule in RULES for filter in filters}
    for X, y, kernel, X_test, truth in (case for s in range(seeds) for case in known_targets(s)):
        for filter in filters:
            path = spectral.path(X, y, kernel=kernel, filter=filter)
            best = ((path.predict(X_test) - truth) ** 2).mean(axis=1).min()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                for rule in RULES:
                    error = ((path.select(rule).predict(X_test) - truth) ** 2).mean()
                    excess[rule, filter].append(error / best)

    def cell(ratios):
        return "{:.2f} / {:.3g}".format(*np.quantile(ratios, [0.5, 0.9]))

    lines = [[f"`{rule}`", *(cell(excess[rule, each]) for each in filters)] for rule in RULES]
    return Table("filters-rules", ["Rule", "Tikhonov", "Landweber", "Cut-off"], lines)
