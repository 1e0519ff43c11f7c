"""Small data sets, and plain statements of the mathematics that share no code with the package."""

import cvxpy as cp
import numpy as np

from convexreg import losses

#: Each built-in loss, and its formula written afresh.
FORMULAS = {
    losses.Square(): lambda y, u: cp.square(u - y),
    losses.Absolute(): lambda y, u: cp.abs(u - y),
    losses.EpsilonInsensitive(0.25): lambda y, u: cp.pos(cp.abs(u - y) - 0.25),
    losses.Pinball(0.25): lambda y, u: cp.maximum(0.25 * (y - u), 0.75 * (u - y)),
    losses.Huber(0.5): lambda y, u: cp.huber(u - y, 0.5),
    losses.Hinge(): lambda y, u: cp.pos(1 - cp.multiply(y, u)),
    losses.SquaredHinge(): lambda y, u: cp.square(cp.pos(1 - cp.multiply(y, u))),
    losses.Logistic(): lambda y, u: cp.logistic(-cp.multiply(y, u)),
    losses.OneClass(): lambda y, u: cp.pos(-u),
}
LOSSES = list(FORMULAS)
SUPERVISED = LOSSES[:-1]
CONIC = [
    name for name in ("clarabel", "osqp", "ecos", "scs") if name.upper() in cp.installed_solvers()
]


def name_of(declaration):
    return type(declaration).__name__


def blobs(n, seed=0):
    """Standard normal points in the plane, with alternating labels, shifted by 0.6 × the label."""
    y = np.resize([1.0, -1.0], n)
    return np.random.default_rng(seed).normal(size=(n, 2)) + 0.6 * y[:, None], y


def ramp(n=40, seed=0):
    x = np.linspace(0, 1, n)
    return x[:, None], x + 0.15 * np.random.default_rng(seed).normal(size=n)


def sample_for(loss, n=30, seed=0):
    """Blobs, with the kind of target that the loss takes."""
    X, labels = blobs(n, seed)
    real = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * np.random.default_rng(seed + 1).normal(size=n)
    return X, {"labels": labels, "real": real, "none": None}[loss.targets]


def gaussian_gram(X, Z, gamma):
    return np.exp(-gamma * ((X[:, None] - Z[None]) ** 2).sum(axis=2))


def risk(loss, y, u, weights=None):
    """The weighted mean of the loss's formula, as a CVXPY expression."""
    weights = np.ones(u.shape[0]) if weights is None else np.asarray(weights)
    return weights / weights.sum() @ FORMULAS[loss](y, u)


def square_root(K):
    values, vectors = np.linalg.eigh(K)
    return vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0.0))


def minimum(cost, conditions=()):
    problem = cp.Problem(cp.Minimize(cost), list(conditions))
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    assert problem.status.startswith("optimal")
    return problem.value


def least_objective(loss, y, K, lam, basis=None, penalty=lambda d: 0, weights=None):
    """min P, by the textbook model."""
    basis = np.zeros((len(K), 1)) if basis is None else basis
    theta, d = cp.Variable(len(K)), cp.Variable(basis.shape[1])
    u = square_root(K) @ theta + basis @ d
    return minimum(risk(loss, y, u, weights) + lam * (cp.sum_squares(theta) + penalty(d)))
