"""A Program with its certificate, beside the same model written in CVXPY on a Gram factor."""

import cvxpy as cp
import numpy as np
from scipy import linalg, spatial

from benchmarks.harness import Table, timed
from convexreg import Function, Program, kernels

LAM = 1e-3


def nu_svm(X, score, u, norm_squared):
    rho = cp.Variable()
    return cp.mean(cp.pos(rho - cp.multiply(np.sign(score), u))) - 0.4 * rho + 0.5 * norm_squared


def laplacian_svm(X, score, u, norm_squared):
    """A fifth of the rows have labels, and each row is tied to its three nearest."""
    known, near = len(X) // 5, spatial.KDTree(X).query(X, 4)[1]
    hinge = cp.mean(cp.pos(1 - cp.multiply(np.sign(score[:known]), u[:known])))
    steps = u[np.repeat(near[:, 0], 3)] - u[near[:, 1:].ravel()]
    return hinge + 0.1 * cp.mean(cp.square(steps)) + LAM * norm_squared


def worst_tenth(X, score, u, norm_squared):
    """The mean of the largest tenth of the absolute errors."""
    count = len(X) // 10
    return cp.sum_largest(cp.abs(u - score), count) / count + LAM * norm_squared


def cholesky_factor(K):
    """Pivoted, so that it stops at K's rank, and triangular, so that half of it is 0."""
    lower, order, rank, _ = linalg.lapack.dpstrf(K, lower=True)
    return np.tril(lower)[np.argsort(order), :rank]


def compare(model, rows, columns):
    rng = np.random.default_rng(0)
    X, kernel = rng.normal(size=(rows, columns)), kernels.Gaussian(1 / columns)
    score = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, -1] - 0.2 + 0.3 * rng.normal(size=rows)

    def ours():
        f = Function(kernel)
        return Program(cp.Minimize(model(X, score, f(X), f.norm_squared))).solve()

    def by_hand():
        factor = cholesky_factor(kernel(X))
        theta, u = cp.Variable(factor.shape[1]), cp.Variable(rows)
        values, ties = factor @ theta + cp.Variable(), []
        if model is not nu_svm:  # A model that reads each value twice is faster on a copy.
            values, ties = u, [u == values]
        cost = model(X, score, values, cp.sum_squares(theta))
        return cp.Problem(cp.Minimize(cost), ties).solve("CLARABEL")

    seconds, result = timed(ours, seconds=4.0)
    theirs, objective = timed(by_hand, seconds=4.0)
    return [
        model.__name__.replace("_", " "),
        f"{rows:,} × {columns}",
        seconds,
        f"{result.certificate.relative_gap:.0e}",
        f"{seconds / theirs:.2f}",
        f"{abs(objective / result.objective - 1):.0e}",
    ]


def run(data):
    compare(nu_svm, 20, 2)  # Imports.
    cases = [(nu_svm, 5), (laplacian_svm, 5), (worst_tenth, 5), (nu_svm, 1)]
    rows = [compare(model, size, columns) for model, columns in cases for size in (200, 1000)]
    header = ["model", "X", "seconds", "gap", "time ÷ by hand", "objectives differ by"]
    yield Table("programs", header, rows)
