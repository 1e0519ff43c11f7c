"""An exactly feasible dual point near a solver's. It is not trusted: ``duality`` checks it."""

import numpy as np

from convexreg._certify.proof.duality import DualPoint, imbalance
from convexreg._certify.proof.numbers import ONE, ZERO, rational
from convexreg._certify.proof.simplex import least_move
from convexreg._certify.proof.statement import Statement
from convexreg._runtime.arrays import Array


def feasible_point(problem: Statement, slopes: Array, offset: Array) -> DualPoint:
    """The point near a model's float ``slopes`` and rational ``offset``, or else 0."""
    loss, shape = problem.loss, slopes.shape
    low, high = np.broadcast_to(loss.low, shape), np.broadcast_to(loss.high, shape)
    a = np.minimum(np.maximum(rational(np.nan_to_num(slopes)), low), high)
    point = DualPoint(a, offset.copy())
    if (problem.R != 0).any():
        _absorb(problem, point)
    repair = _repair_together if loss.sums_to_zero else _repair_each_output
    return point if repair(problem, point, low, high) else DualPoint(a * 0, offset * 0)


def _absorb(problem: Statement, point: DualPoint) -> None:
    """Move e by least squares to lower the imbalance, which an unfinished solve leaves large."""
    slope = (problem.R * (2 * problem.lam)).astype(float)
    step = np.linalg.lstsq(slope, imbalance(problem, point).astype(float), rcond=1e-10)[0]
    point.e[:] -= rational(np.nan_to_num(step))


def _repair_each_output(problem: Statement, point: DualPoint, low: Array, high: Array) -> bool:
    weighted, goals = (problem.q * problem.basis).T, -imbalance(problem, point)
    for t, (a, e) in enumerate(zip(point.a.T, point.e.T, strict=True)):
        room = low[:, t] - a, high[:, t] - a
        move = _move(problem, weighted, goals[:, t], room, a, e[:, None])
        if move is None:
            return False
        a += move
    return True


def _repair_together(problem: Statement, point: DualPoint, low: Array, high: Array) -> bool:
    """Make a multinomial dual point exactly feasible, in place; False if that fails.

    Each row must sum to 0, so its entry furthest above its bound absorbs the others' moves.
    """
    a, (rows, outputs) = point.a, point.a.shape
    slack_entry = np.arange(rows), (a - low).argmax(axis=1)
    a[slack_entry] -= a.sum(axis=1)
    signs = np.eye(outputs, dtype=int) - np.eye(outputs, dtype=int)[slack_entry[1]][:, None]
    # Equations run over (output, function), and variables over (row, output).
    weighted = (problem.q * problem.basis).T[None, :, :, None]
    signs = signs.transpose(2, 0, 1)[:, None]
    A = np.where(signs > 0, weighted, np.where(signs < 0, -weighted, ZERO)).reshape(-1, a.size)
    room = (low - a).ravel(), np.repeat((a - low)[slack_entry] / outputs, outputs)
    move = _move(problem, A, -imbalance(problem, point).T.ravel(), room, a.ravel(), point.e)
    if move is None:
        return False
    a += move.reshape(a.shape)
    a[slack_entry] -= a.sum(axis=1)
    return True


def _move(
    problem: Statement, A: Array, goal: Array, room: tuple[Array, Array], a: Array, e: Array
) -> Array | None:
    """Solve A·Δa + 2·lam·R·Δe = goal with Δa within ``room``. Add Δe to e, and return Δa."""
    free = np.flatnonzero((problem.R != 0).any(axis=0))
    slope = np.kron(np.eye(e.shape[1], dtype=int), problem.R[:, free] * (2 * problem.lam))
    size_of_a, size_of_e = abs(a).max() or ONE, abs(e).max(initial=ZERO) or ONE
    sizes = np.repeat([size_of_a, size_of_e], [len(a), slope.shape[1]])
    unbounded = sizes[len(a) :] * 2**200
    low, high = np.concatenate([room[0], -unbounded]), np.concatenate([room[1], unbounded])
    move = least_move(np.hstack([A, slope]), goal, low, high, sizes)
    if move is None:
        return None
    e[free] += move[len(a) :].reshape(e.shape[1], len(free)).T
    return move[: len(a)]
