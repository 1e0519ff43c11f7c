"""All the offsets that are optimal with the optimal f, and the one that ``solve`` returns.

Any optimal dual point a is a subgradient at every optimal model. That confines each fitted value
to an interval, and so the offsets to a polyhedron.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from convexreg._analysis.polyhedron import Polyhedron
from convexreg._certify.judge import Graded, grade
from convexreg._certify.tolerances import usual_size
from convexreg._form.dual_set import lift
from convexreg._form.form import Form
from convexreg._runtime.arrays import Array
from convexreg.losses.piecewise import TIE

_NOISE = 1e-13


@dataclass(frozen=True, eq=False)
class OptimalOffsets:
    """The offset of some outputs may move by ``directions`` @ x, for each x of ``moves``.

    Rows of ``directions`` follow the offset's coefficients, one output after another.
    """

    directions: Array
    moves: Polyhedron


def decidable(form: Form) -> bool:
    """Whether the optimal offsets can be computed exactly."""
    known = form.declared_loss.has_level_ranges
    return known and all(rule.linear and rule.finite for rule in form.constraints)


def optimal_offsets(graded: Graded) -> list[OptimalOffsets]:
    """One set for each of the form's ``parts``. The idle directions are left out."""
    form, found = graded.form, []
    parts, noise = form.parts(), _noise_in_slopes(graded)
    slopes = np.where(np.abs(form.weights * graded.subgradients) > noise, graded.subgradients, 0.0)
    columns = zip(
        *(np.hsplit(a, len(parts)) for a in (graded.evaluation.fitted, slopes)),
        strict=True,
    )
    for part, (fitted, subgradients) in zip(parts, columns, strict=True):
        low, high = (
            ends.ravel("F") for ends in part.loss.level_range(part.y, fitted, subgradients)
        )
        for rule, span, multipliers in zip(
            form.constraints, form.spans[1:], graded.candidate.multipliers, strict=True
        ):
            # The loss may have no slope at all, so the rule's own multipliers set a scale too.
            scaled = multipliers * rule.unit(form.gram.X)
            positive = multipliers > TIE * np.abs(subgradients * form.weights).max()
            least = max(noise, TIE * np.abs(scaled).max(initial=0.0))
            binding = rule.equal | (positive & (scaled > least))
            room = rule.bound - rule.rows(graded.evaluation.values[span])
            low = np.append(low, np.where(binding, 0.0, -np.inf))
            high = np.append(high, np.where(binding, 0.0, room))
        normals, pinned = lift(part, form.offset.normals), low == high
        loose = np.eye(normals.shape[1])
        if normals.size and pinned.any():
            _, sizes, vectors = np.linalg.svd(np.linalg.qr(normals[pinned], mode="r"))
            loose = vectors[np.count_nonzero(sizes > 1e-10 * np.abs(normals).max()) :].T
        directions = np.kron(np.eye(part.outputs), form.offset.free) @ loose
        moves = Polyhedron(normals[~pinned], low[~pinned], high[~pinned]).within(loose)
        found.append(OptimalOffsets(directions, moves))
    return found


def _noise_in_slopes(graded: Graded) -> float:
    """Under constraints, the weighted slope or multiplier that is only a solver's rounding.

    All the slopes may be noise, or all the multipliers, so neither can set its own scale.
    """
    form = graded.form
    if not form.constraints:
        return 0.0
    pairs = zip(form.constraints, graded.candidate.multipliers, strict=True)
    sizes = [np.abs(own * rule.unit(form.gram.X)).max(initial=0.0) for rule, own in pairs]
    limits = form.weights * np.array(form.loss.slopes(form.y))
    return _NOISE * max(*sizes, usual_size(limits[np.isfinite(limits)]))


def settled(graded: Graded) -> Graded:
    """The solution with the offset that does not depend on the solver.

    Each declared coefficient in turn goes to the middle of the range that is left to it: to the
    finite end of a half-line, and to 0 on a whole line. Coupled outputs get a sum of 0.
    """
    form, offset = graded.form, graded.candidate.offset
    if not (form.loss.separable or form.constraints):
        return _centred(graded)
    if not (graded.certificate.optimal and decidable(form) and form.offset.rhs.size):
        return graded
    if form.offset.is_intercept and form.outputs == 1:
        low, high = form.loss.level_range(form.y, graded.evaluation.fitted, graded.subgradients)
        if (low == high).any():  # One row on its kink pins an intercept.
            return graded
    sets = optimal_offsets(graded)
    if not any(each.directions.size for each in sets):
        return graded
    declared = np.kron(np.eye(form.outputs // len(sets)), form.offset.bound.space.to_declared())
    moved = []
    for each, start in zip(sets, np.hsplit(offset, len(sets)), strict=True):
        point, directions, moves = start.ravel("F"), each.directions, each.moves
        for row in declared:
            goal = row @ directions
            negligible = 1e-10 * np.abs(row).max() * np.abs(directions).max(initial=0.0)
            if np.abs(goal).max(initial=0.0) <= negligible:
                continue
            extremes = moves.extreme(goal), moves.extreme(-goal)
            ends = [each.point for each in extremes if each.point is not None]
            step = np.mean(ends, axis=0) if ends else _reach(moves, goal, -float(row @ point))
            rest = linalg.null_space(goal[None])
            point = point + directions @ step
            directions = directions @ rest
            moves = moves.moved(step).within(rest)
        moved.append(point.reshape(start.shape, order="F"))
    # Rounding can put the end of a half-line just outside the set; then stop just short of it.
    middle = np.hstack(moved)
    for share in (0, 1e-13):
        chosen = middle + share * (offset - middle)
        result = grade(form, replace(graded.candidate, offset=chosen), graded.certificate.tol)
        if result.certificate.optimal:
            return result
    return graded


def _centred(graded: Graded) -> Graded:
    frame, offset = graded.form.offset, graded.candidate.offset
    common = frame.free @ frame.free_part(offset).mean(axis=1, keepdims=True)
    if np.abs(common).max(initial=0.0) <= 1e-10 * np.abs(offset).max(initial=0.0):
        return graded
    moved = replace(graded.candidate, offset=offset - common)
    result = grade(graded.form, moved, graded.certificate.tol)
    return result if result.certificate.optimal >= graded.certificate.optimal else graded


def _reach(moves: Polyhedron, goal: Array, value: float) -> Array:
    """A point at which goal·x has a given value, in a polyhedron that is unbounded that way."""
    capped = Polyhedron(
        np.vstack([moves.matrix, goal]),
        np.append(moves.low, -abs(value)),
        np.append(moves.high, abs(value)),
    )
    point = capped.extreme(np.sign(value) * goal).point
    return np.zeros(len(goal)) if point is None else point
