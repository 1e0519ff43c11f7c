"""The same problems, written apart from the package and evaluated in extended precision."""

import warnings

import cvxpy as cp
import numpy as np

WIDE = np.longdouble


def _pinball(ops, error, level):
    return ops.maximum(-level * error, (1 - level) * error)


def losses(case, ops, y, u):
    """A loss for each output, with ``ops`` numpy or CVXPY."""
    times = cp.multiply if ops is cp else np.multiply
    error, margin = u[:, 0] - y, times(y, u[:, 0])
    if case.loss == "quantiles":
        return [_pinball(ops, error, 0.2), _pinball(ops, u[:, 1] - y, 0.8)]
    if case.loss == "logistic":
        return [cp.logistic(-margin) if ops is cp else np.logaddexp(0, -margin)]
    if case.loss == "huber":
        size = ops.abs(error)
        return [cp.huber(error, 0.5) if ops is cp else np.where(size < 0.5, size**2, size - 0.25)]
    return [
        {
            "square": ops.square(error),
            "absolute": ops.abs(error),
            "epsilon": ops.maximum(ops.abs(error) - 0.1, 0),
            "pinball": _pinball(ops, error, 0.8),
            "hinge": ops.maximum(1 - margin, 0),
            "squared hinge": ops.square(ops.maximum(1 - margin, 0)),
            "one class": ops.maximum(-u[:, 0], 0),
            "custom": 3 * ops.maximum(-error, 0) + ops.square(ops.maximum(error, 0)),
        }[case.loss]
    ]


def gram(case, learned):
    """The Gram matrix of all the rows. ``learned`` is the solution's kernel."""
    X = case.X.astype(WIDE)
    steps = X[:, None] - X[None]

    def gaussian(gamma, columns=slice(None)):
        return np.exp(-gamma * (steps[:, :, columns] ** 2).sum(axis=2))

    if case.kernel == "hull":
        parts = gaussian(case.gamma), gaussian(4 * case.gamma), X @ X.T
        return sum(weight * part for weight, part in zip(learned.weights, parts, strict=True))
    if case.kernel == "widths":
        pairs = zip(learned.weights, learned.components, strict=True)
        return sum(weight * gaussian(atom.gamma) for weight, atom in pairs)
    if case.kernel == "nystrom":
        rest = gaussian(case.gamma)
        for centre in np.flatnonzero(case.weights > 0)[learned.rows]:
            rest = rest - np.outer(rest[centre], rest[centre]) / rest[centre, centre]
        return gaussian(case.gamma) - rest
    if case.kernel == "spline":  # The functions that vanish at two anchors.
        anchors = next(part for part in learned._parts() if hasattr(part, "anchors")).anchors
        x = np.append(X[:, 0], anchors)
        share = (X[:, 0] - x[-2]) / (x[-1] - x[-2])
        less_a_line = np.column_stack([np.eye(len(X)), share - 1, -share])
        return less_a_line @ (np.abs(x[:, None] - x) ** 3 / 12) @ less_a_line.T
    return {
        "gaussian": gaussian(case.gamma),
        "linear": X @ X.T,
        "cubic": (case.gamma * X @ X.T + 1) ** 3,
        "laplacian": np.exp(-(case.gamma**0.5) * np.abs(steps).sum(axis=2)),
        "additive": gaussian(case.gamma, [0]) + 2 * np.outer(X[:, -1], X[:, -1]),
        "none": 0 * (X @ X.T),
    }[case.kernel]


def basis(case):
    X, ones = case.X, np.ones((len(case.X), 1))
    if case.offset == "groups":
        return 1.0 * (X[:, [-1]] == np.unique(X[case.weights > 0, -1]))
    return {"none": 0 * ones, "line": np.hstack([ones, X[:, :1]])}.get(
        "line" if case.offset == "seminorm" else case.offset, ones
    )


def _objective(case, ops, u, square, d):
    share = case.weights / case.weights.sum()
    risk = sum(share @ each for each in losses(case, ops, case.y, u))
    if case.constraint == "max_norm":
        return risk
    if case.offset in ("square", "seminorm"):
        square = square + (3 if case.offset == "seminorm" else 1) * ops.sum(ops.square(d[-1]))
    return risk + case.lam * (square + (ops.sum(d) if case.offset == "linear" else 0))


def _limits(case, u):
    """Expressions that the constraints keep at or below 0."""
    if case.constraint == "at":
        return [case.y_scale / 2 - u[-2:]]
    if case.constraint == "parity":
        first, second = (
            case.weights * (case.X[:, -1] == level) for level in np.unique(case.X[:, -1])
        )
        difference = (first / first.sum() - second / second.sum()) @ u
        return [sign * difference - case.y_scale / 10 for sign in (1, -1)]
    return []


def evaluate(case, K, coef, d):
    """The objective of a model and a bound on its rounding error; infinite if it is infeasible."""
    coef, d = np.asarray(coef, WIDE), np.asarray(d, WIDE)
    u, square = K @ coef + basis(case) @ d, (coef * (K @ coef)).sum()
    too_long = case.constraint == "max_norm" and square > case.max_norm**2 * (1 + 1e-12)
    if too_long or any((limit > 0).any() for limit in _limits(case, u)):
        return np.inf, 0.0
    noise = 8 * np.finfo(WIDE).eps * (np.abs(K) @ np.abs(coef) + np.abs(basis(case)) @ np.abs(d))
    value, *moved = (_objective(case, np, u + m * noise, square, d) for m in (0, 1, -1))
    error = max(abs(each - value) for each in moved) + case.lam * (np.abs(coef) * noise).sum()
    return float(value), float(error)


def upper_bound(case, learned):
    """The objective of a feasible model that CVXPY finds: no lower bound may exceed it."""
    K = gram(case, learned)
    values, vectors = np.linalg.eigh(K.astype(float))
    kept = values > 1e-13 * values[-1]
    to_coef = vectors[:, kept] / np.sqrt(values[kept]) if kept.any() else np.zeros((len(K), 1))
    outputs = 1 + (case.loss == "quantiles")
    theta, d = (cp.Variable((matrix.shape[1], outputs)) for matrix in (to_coef, basis(case)))
    u = (K @ to_coef).astype(float) @ theta + basis(case) @ d
    conditions = [limit <= -1e-9 * case.y_scale for limit in _limits(case, u)]
    if case.constraint == "max_norm":
        conditions.append(cp.norm(theta, "fro") <= case.max_norm * (1 - 1e-9))
    problem = cp.Problem(cp.Minimize(_objective(case, cp, u, cp.sum_squares(theta), d)), conditions)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    except cp.SolverError:
        return np.inf
    return np.inf if d.value is None else sum(evaluate(case, K, to_coef @ theta.value, d.value))
