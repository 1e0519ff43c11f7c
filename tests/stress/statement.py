"""The cases' objectives and constraints, with ``ops`` numpy or CVXPY."""

import cvxpy as cp
import numpy as np

from tests.stress.spaces import Sites, groups


def losses(case, ops, u):
    """The loss of each row of positive weight and each output."""
    times = cp.multiply if ops is cp else np.multiply
    y = np.broadcast_to(case.y[case.weights > 0], u.shape)
    error, margin = u - y, times(y, u)
    if case.loss in ("pinball", "quantiles"):
        level = np.broadcast_to(0.8 if case.loss == "pinball" else [0.2, 0.8], u.shape)
        return ops.maximum(times(-level, error), times(1 - level, error))
    if case.loss == "logistic":
        return cp.logistic(-margin) if ops is cp else np.logaddexp(0, -margin)
    if case.loss == "huber":
        size = ops.abs(error)
        return cp.huber(error, 0.5) if ops is cp else np.where(size < 0.5, size**2, size - 0.25)
    return {
        "square": ops.square(error),
        "absolute": ops.abs(error),
        "epsilon": ops.maximum(ops.abs(error) - 0.1, 0),
        "hinge": ops.maximum(1 - margin, 0),
        "squared hinge": ops.square(ops.maximum(1 - margin, 0)),
        "one class": ops.maximum(-u, 0),
        "svdd": ops.maximum(-u, 0),
        "custom": 3 * ops.maximum(-error, 0) + ops.square(ops.maximum(error, 0)),
    }[case.loss]


def shares(case):
    kept = case.weights > 0
    share, labels = case.weights[kept] / case.weights.sum(), case.y[kept, 0]
    if case.class_weight == "balanced":
        return share / ((labels[:, None] == labels) @ share) / len(set(labels))
    return share * [case.class_weight[label] for label in labels] if case.class_weight else share


def objective(case, ops, u, square, d):
    risk = ops.sum(shares(case) @ losses(case, ops, u))
    if case.constraint == "max_norm":
        return risk
    if case.offset in ("square", "seminorm"):
        square = square + (3 if case.offset == "seminorm" else 1) * ops.sum(ops.square(d[-1]))
    return risk + case.lam * (square + (ops.sum(d) if case.offset == "linear" else 0))


def rows(case):
    return Sites(case.X[case.weights > 0])


def interval(case):
    """The range of column 0 if the documented shape holds on all of it, and else None."""
    alone = case.kernel in ("curve", "spline", "none")
    if case.signed[0]:
        whole = alone or case.kernel in ("linear", "additive")
    else:
        whole = alone and case.offset not in ("groups", "seminorm")
        whole &= case.constraint in ("bounded", "noncrossing")
    x = rows(case).points[:, 0]
    return (x.min(), x.max()) if whole else None


def along(case, places):
    """The sites of a shape at these values of column 0."""
    points = np.tile(case.X[0], (places.size, 1))
    points[:, 0] = places.ravel()
    return Sites(points, case.signed[0])


def constrained_sites(case):
    """Where the constraint reads the model; for an interval, a first grid."""
    if ends := interval(case):
        return along(case, np.unique(np.linspace(*ends, 40)))
    last = case.constraint in ("at", "ball")
    return Sites(case.X[-2:] if last else rows(case).points, case.signed[0])


def unit(case):
    """The natural size of the values at the constrained sites."""
    return case.y_scale / case.x_scale ** case.signed[0]


def limits(case, ops, values, norm):
    """Expressions without units that the constraint keeps at or below 0."""
    p = values / unit(case)
    if case.constraint == "parity":
        weights, column = case.weights[case.weights > 0], rows(case).points[:, -1]
        first, second = (weights * (column == level) for level in groups(case))
        return [ops.abs((first / first.sum() - second / second.sum()) @ p) - 0.1]
    if case.constraint == "ball":
        return [(cp.norm if ops is cp else np.linalg.norm)(p - 1, "fro") - 0.5]
    return {
        "none": [],
        "max_norm": [norm / case.max_norm - 1],
        "at": [0.5 - p],
        "bounded": [-0.25 - p, p - 0.5],
        "noncrossing": [p[:, :1] - p[:, -1:]],
    }.get(case.constraint, [-case.signed[1] * p])
