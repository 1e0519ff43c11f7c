"""The time to learn a kernel, against plain fits and against CVXPY's solvers."""

import warnings
from functools import partial

import numpy as np
from scipy import linalg
from sklearn.datasets import make_friedman1
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.harness import Table, ratio, standardized, timed, timed_fit
from convexreg import Problem, kernels, losses

LAM = 1e-4
CONTINUUM = kernels.GaussianHull(1e-3, 10.0)
WIDTHS = CONTINUUM.grid(20)
LOSSES = {"square": losses.Square(), "hinge": losses.Hinge()}


def run(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Each table shows the gap that was reached.
        solve(600, "hinge", WIDTHS)  # Loads the compiled loops, and then CVXPY.
        solve(10, "hinge", WIDTHS, solver="clarabel")
        tables = [against_plain_fits(), against_the_socp()]
    yield from tables


def friedman(rows):
    X, y = make_friedman1(rows, noise=1.0, random_state=0)
    return standardized(X), standardized(y)


def solve(rows, loss, kernel, **options):
    X, y = friedman(rows)
    y = np.sign(y) if loss == "hinge" else y
    return Problem(X, y, loss=LOSSES[loss], kernel=kernel, lam=LAM).solve(**options)


def against_plain_fits(rows=2000):
    X, y = friedman(rows)

    def plain():
        K = rbf_kernel(X, gamma=0.1)
        K[np.diag_indices(rows)] += rows * LAM
        return linalg.cho_solve(linalg.cho_factor(K.T, overwrite_a=True, check_finite=False), y)

    peer, lines = timed(plain)[0], []
    for name, kernel in [("20 widths", WIDTHS), ("continuum", CONTINUUM)]:
        for loss in LOSSES:
            seconds = timed_fit(partial(solve, rows, loss, kernel))[0]
            lines.append([f"{name}, {loss}", seconds, seconds / peer])
    header = ["Hull", "Seconds", "In Cholesky fits"]
    return Table("hull-cost", header, lines)


def against_the_socp(rows=200):
    lines = []
    for loss in LOSSES:
        ours = timed_fit(partial(solve, rows, loss, WIDTHS))[0]
        lines.append([loss, ours])
        for solver in ("Clarabel", "SCS"):
            options = {"solver": solver, "polish": False, "time_limit": 8}
            seconds, peer = timed(partial(solve, rows, loss, WIDTHS, **options), repeats=1)
            lines[-1].append(("" if peer.certificate.optimal else "≥") + ratio(seconds, ours))
    return Table("hull-socp", ["Loss", "Seconds", "Over Clarabel", "Over SCS"], lines)
