"""The cases' objectives and constraints, with ``ops`` numpy or CVXPY."""

import cvxpy as cp
import numpy as np

from tests.stress.spaces import WIDE, Sites, groups


def losses(case, ops, u):
    """The loss of each row of positive weight and each output."""
    times = cp.multiply if ops is cp else np.multiply
    if case.loss == "multinomial":
        below = u - ops.sum(times(_indicators(case), u), axis=1, keepdims=True) @ np.ones(
            (1, case.outputs)
        )
        if ops is cp:
            return cp.log_sum_exp(below, axis=1, keepdims=True)
        return np.logaddexp.reduce(below, axis=1, keepdims=True)
    y = np.broadcast_to(case.y[case.weights > 0], u.shape)
    y = y if ops is cp else y.astype(WIDE)
    error, margin = u - y, times(y, u)

    def pos(values):
        return ops.maximum(values, 0)

    def pinball(level):
        level = np.broadcast_to(level, u.shape)
        return ops.maximum(times(-level, error), times(1 - level, error))

    def huber(size):
        return cp.huber(error, 0.5) if ops is cp else np.where(size < 0.5, size**2, size - 0.25)

    def excess(t):
        """exp(t) − t − 1, by its series where the difference would lose its digits."""
        if ops is cp:
            return cp.exp(t) - t - 1
        series = t**2 / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5)))
        return np.where(np.abs(t) < 1e-4, series, np.expm1(t) - t)

    def poisson():
        logs = np.log(np.where(y > 0, y, 1))
        return times(y, excess(u - logs)) + times(y == 0, ops.exp(times(y == 0, u)))

    return {
        "square": lambda: ops.square(error),
        "absolute": lambda: ops.abs(error),
        "epsilon": lambda: pos(ops.abs(error) - 0.1),
        "pinball": lambda: pinball(0.8),
        "quantiles": lambda: pinball([0.2, 0.8]),
        "huber": lambda: huber(ops.abs(error)),
        "hinge": lambda: pos(1 - margin),
        "squared hinge": lambda: ops.square(pos(1 - margin)),
        "logistic": lambda: cp.logistic(-margin) if ops is cp else np.logaddexp(0, -margin),
        "one class": lambda: pos(-u),
        "svdd": lambda: pos(-u),
        "custom": lambda: 3 * pos(-error) + ops.square(pos(error)),
        "expectile": lambda: 0.8 * ops.square(pos(-error)) + (1 - 0.8) * ops.square(pos(error)),
        "poisson": poisson,
        "gamma": lambda: excess(np.log(y) - u),
        "nu svm": lambda: pos(case.width - margin) - case.nu * case.width,
        "nu svr": lambda: pos(ops.abs(error) - case.width) + case.nu * case.width,
    }[case.loss]()


def _indicators(case):
    return (case.y[case.weights > 0] == np.arange(case.outputs)) * 1.0


def worst_way(case):
    """The signs of a move of u that, or whose opposite, changes each row's loss the most."""
    return 1 - 2 * _indicators(case) if case.kind == "classes" else 1.0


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


def region(case):
    """The lows and highs of the first columns, if the documented shape holds all over them."""
    alone, points = case.kernel in ("curve", "nystrom curve", "spline", "none"), rows(case).points
    if case.signed[0]:
        whole = alone or case.kernel in ("linear", "additive")
    else:
        whole = alone and case.offset not in ("groups", "seminorm")
        whole &= case.constraint in ("bounded", "noncrossing")
    points = points if case.box else points[:, :1]
    return (points.min(axis=0), points.max(axis=0)) if whole or case.box else None


def grid(low, high, side):
    """A row for each node."""
    axes = np.meshgrid(*np.linspace(low, high, side).T, indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(low))


def along(case, places):
    """The sites of a shape at these values of the first columns."""
    places = places.reshape(-1, places.shape[-1])
    points = np.tile(case.X[0], (len(places), 1))
    points[:, : places.shape[1]] = places
    return Sites(points, case.signed[0])


def constrained_sites(case):
    """Where the constraint reads the model; for a region, a first grid."""
    if ends := region(case):
        return along(case, np.unique(grid(*ends, [40, 8, 4][len(ends[0]) - 1]), axis=0))
    last = case.constraint in ("at", "ball")
    return Sites(case.X[-2:] if last else rows(case).points, case.signed[0])


def unit(case):
    """The natural size of the values at the constrained sites."""
    return case.y_scale * case.output_units / case.x_scale ** case.signed[0]


def limits(case, ops, values, norm):
    """Expressions without units that the constraint keeps at or below 0."""
    p = values / np.broadcast_to(unit(case), values.shape)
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
        "noncrossing": [p[:, :-1] - p[:, 1:]],
    }.get(case.constraint, [case.by - case.signed[1] * p])
