"""Hulls that are built from hulls: against grids of their members, and at full size."""

import warnings

import numpy as np
from sklearn.model_selection import KFold

from benchmarks.harness import Table, read_table, standardized, timed
from benchmarks.kernel_learning import friedman
from convexreg import Problem, kernels, losses

SQUARE, WIDTHS = losses.Square(), kernels.GaussianHull(0.03, 10)
RANGES = {"0.01 to 100": kernels.GaussianHull(0.01, 100), "default": kernels.GaussianHull()}
LAMS = [1e-2, 3e-3, 1e-3, 3e-4]


def run(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Each table shows the gap that was reached.
        lams = {name: cross_validated_lam(widths) for name, widths in RANGES.items()}
        tables = [against_grids(), at_full_size(data, lams)]
    yield from tables


def against_grids(rows=100):
    X, y = friedman(rows)
    X = np.column_stack([X[:, :4], np.arange(rows) % 3])
    rough = kernels.Family(kernels.Laplacian, 0.03, 10).on(range(4))
    searched = kernels.Family(lambda t: kernels.Matern(1.5, t), 0.3, 30).on(range(4))
    first, line = WIDTHS.on([0, 1]), kernels.Linear().on(3)
    # Each is a function of how a continuum is given: whole, or as a grid.
    hulls = {
        "Laplacian widths": lambda given: given(rough),
        "Matérn scales, searched": lambda given: given(searched),
        "a continuum for each column": lambda given: kernels.Hull(
            [given(WIDTHS.on(j)) for j in range(4)]
        ),
        "a continuum + a linear kernel": lambda given: given(first) + line,
        "tasks on a continuum": lambda given: kernels.TaskHull(given(first), task=4),
    }
    lines = []
    for name, make in hulls.items():
        whole, grid = (
            Problem(X, y, loss=SQUARE, kernel=make(given), lam=0.01).solve()
            for given in (lambda hull: hull, lambda hull: hull.grid(40))
        )
        excess, gap = grid.objective / whole.objective - 1, whole.certificate.relative_gap
        lines.append([name, f"{gap:.0e}", f"{100 * excess:.3f}"])
    return Table("hull-grids", ["hull", "gap", "grid's excess, %"], lines)


def additive(X, y, widths, lam):
    hull = kernels.Hull([widths.on(j) for j in range(X.shape[1])])
    return Problem(X, y, loss=SQUARE, kernel=hull, lam=lam)


def cross_validated_lam(widths, rows=2000, folds=3):
    """The best of ``LAMS``. Predictions need only a rough solve."""
    (X, y), errors = friedman(rows), np.zeros(len(LAMS))
    for train, test in KFold(folds).split(X):
        path = additive(X[train], y[train], widths, LAMS[0]).path(LAMS, tol=1e-2)
        errors += [np.mean((each.predict(X[test]) - y[test]) ** 2) for each in path]
    return LAMS[errors.argmin()]


def solved(problem):
    """The solution, and its lam, gap and seconds."""
    seconds, solution = timed(problem.solve, repeats=1)
    return solution, [solution.lam, f"{solution.certificate.relative_gap:.0e}", seconds]


def at_full_size(data, lams):
    lines = []
    for name, widths in RANGES.items():
        solution, figures = solved(additive(*friedman(2000), widths, lams[name]))
        noise = 100 * solution.kernel.weights[5:].sum()
        lines.append([f"Friedman, gamma {name}", *figures, f"{noise:.1f}"])
    frame, marks = read_table(data, "school")
    X, marks = frame.to_numpy(float), standardized(marks)
    X[:, 1:], tasks = standardized(X[:, 1:]), kernels.TaskHull(kernels.Linear(), task=0)
    for loss in (losses.Absolute(), losses.EpsilonInsensitive(0.2)):
        _, figures = solved(Problem(X, marks, loss=loss, kernel=tasks, lam=1e-3))
        lines.append([f"schools, `{loss!r}`", *figures, ""])
    return Table("hull-composed", ["problem", "lam", "gap", "seconds", "noise's weight, %"], lines)
