"""Intervals that hold the exact optimum's predictions.

With ρ = ``error_bound``, the optimum's f(x) is within ρ·√K(x, x) of ours. The gap does not bound a
free offset directly, but it does bound the optimum's Fenchel-Young slack against our dual point.
That confines each fitted value to an interval, and so the offset to a polyhedron.

Under the multinomial loss it confines the log-probabilities, and the bounds are for the optimum
whose offsets have the same sum over the classes as ours.
"""

from collections.abc import Iterator

import numpy as np

from convexreg._analysis.polyhedron import Polyhedron
from convexreg._certify.judge import Graded
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array, Matrix, blocks
from convexreg._runtime.memory import block_rows
from convexreg.losses import Loss, Poisson
from convexreg.losses.multinomial import log_probabilities


def prediction_errors(graded: Graded, points: Matrix) -> tuple[Array, Array]:
    """Bounds below and above on the optimum's predictions less ours, for each point and output."""
    form, sites = graded.form, Sites(points)
    space, enclosure = form.offset.bound.space, Enclosure(graded)
    norms = np.sqrt(np.maximum(form.kernel.diagonal(points), 0.0))
    below, above = np.empty((2, len(norms), form.outputs))
    space.require_known(sites)
    for part in blocks(len(sites), block_rows(sum(graded.candidate.offset.shape))):
        below[part], above[part] = enclosure.errors(norms[part], space.at(sites.take(part)))
    return below, above


class Enclosure:
    """Where the exact optimum lies, around a graded model."""

    def __init__(self, graded: Graded) -> None:
        form, frame = graded.form, graded.form.offset
        self.graded, self.radius = graded, graded.certificate.error_bound
        if form.constraints and frame.rhs.size and not form.loss.separable:
            self.radius = np.inf
        #: For each output, how far each free coefficient can fall and rise.
        self.extents = []
        if frame.rhs.size and self.radius < np.inf:
            for moves in self._free_moves():
                self.extents.append([moves.extent(axis)[1] for axis in np.eye(len(frame.rhs))])

    def errors(self, norms: Array, basis: Array) -> tuple[Array, Array]:
        """Lower and upper bounds on the optimum's values less ours, at some functionals.

        ``norms`` are the functionals' norms, and ``basis`` the offset's functions at them.
        """
        form, frame, candidate = self.graded.form, self.graded.form.offset, self.graded.candidate
        if self.radius == np.inf:
            unknown = np.full((len(norms), form.outputs), np.inf)
            return -unknown, unknown
        terms = np.outer(norms, form.norms @ np.abs(candidate.coef))
        terms += np.abs(basis) @ np.abs(candidate.offset)
        error = self.radius * _joint_norms(norms, basis @ frame.penalized) + 8 * EPS * terms
        error[np.abs(basis @ frame.idle).max(axis=1, initial=0.0) > 1e-9] = np.inf
        below, above = -error, error
        for output, own in enumerate(self.extents):
            for column, extent in zip((basis @ frame.free).T, own, strict=True):
                used = column != 0
                ends = np.outer(column[used], extent)
                below[used, output] += ends.min(axis=1)
                above[used, output] += ends.max(axis=1)
        return below, above

    def _free_moves(self) -> Iterator[Polyhedron]:
        """For each output, the moves of the free offset that can lead to an optimum."""
        graded, form, frame = self.graded, self.graded.form, self.graded.form.offset
        errors = self.radius * _joint_norms(form.norms, frame.absorbed) + graded.evaluation.rounding
        rows = slice(form.rows)
        fall, rise = (room + errors[rows] for room in _rooms(graded))
        for output in range(form.outputs):
            bounds = [(frame.normals[rows], -fall[:, output], rise[:, output])]
            if form.outputs == 1:
                bounds += _bounds_from_rules(graded, errors)
            yield Polyhedron(*map(np.concatenate, zip(*bounds, strict=True)))


def _bounds_from_rules(graded: Graded, errors: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Bounds (A, low, high) that the linear constraints put on a move of the free offset.

    The optimum meets each constraint, with a slack of at most gap / multiplier.
    """
    form, gap = graded.form, graded.certificate.gap
    for rule, span, multipliers in zip(
        form.constraints, form.spans[1:], graded.candidate.multipliers, strict=True
    ):
        if rule.linear:
            room = rule.bound - rule.rows(graded.evaluation.values[span])
            doubt = abs(rule.matrix) @ errors[span, 0]
            most = np.divide(
                gap, multipliers, out=np.full(len(room), np.inf), where=multipliers > 0
            )
            low = room - np.where(rule.equal, 0.0, most) - doubt
            yield rule.matrix @ form.offset.normals[span], low, room + doubt


def _joint_norms(norms: Array, absorbed: Array) -> Array:
    """The functionals' norms under K + absorbed·absorbed', which the gap's bound is about."""
    return np.sqrt(norms**2 + (absorbed**2).sum(axis=1))[:, None]


def _rooms(graded: Graded) -> tuple[Array, Array]:
    """How far each fitted value can fall and rise; for coupled outputs, against its row's mean."""
    form, fitted, a = graded.form, graded.evaluation.fitted, graded.subgradients
    allowed = graded.certificate.gap / form.weights
    if form.loss.separable:
        fall, rise = (_room(form.loss, form.y, fitted, a, allowed, side) for side in (-1, 1))
        return fall, rise
    # Each term of the slack is Poisson's loss, of the dual point's probability against ours.
    terms = Poisson(), form.y + a, log_probabilities(fitted), np.zeros(a.shape), allowed
    fall, rise = (_room(*terms, side) for side in (-1, 1))
    return fall + rise.mean(axis=1, keepdims=True), rise + fall.mean(axis=1, keepdims=True)


def _room(loss: Loss, y: Array, fitted: Array, a: Array, allowed: Array, side: int) -> Array:
    """How far each fitted value can move to one side before its slack alone exceeds the gap."""
    size = float(np.abs(fitted).max() + np.abs(y).max()) or 1.0
    losses = loss.value(y, fitted)

    def exceeds(exponents: Array) -> Array:
        move = side * size * 2.0**exponents
        with np.errstate(over="ignore", invalid="ignore"):
            # The slack at u + move is at least this, as the slack at u is not negative.
            moved = loss.value(y, fitted + move)
            rounding = 4 * EPS * (np.abs(moved) + np.abs(losses) + np.abs(a) * (abs(move) + size))
            return (moved == np.inf) | (moved - losses - a * move > allowed + rounding)

    low, high = np.full(y.shape, -60.0), np.full(y.shape, 40.0)
    bounded = exceeds(high)
    for _ in range(30):
        middle = (low + high) / 2
        beyond = exceeds(middle)
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return np.where(bounded, size * 2.0**high, np.inf)
