"""Whether a solution is the only one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexreg._analysis import hull_weights
from convexreg._analysis.existence import existence
from convexreg._analysis.optimal_offsets import decidable, optimal_offsets
from convexreg._certify.judge import Graded
from convexreg._certify.tolerances import usual_spread
from convexreg._form.form import Form
from convexreg._gram.definite import are_distinct, is_definite
from convexreg._runtime.arrays import EPS, Array, usual_size
from convexreg._runtime.memory import fits
from convexreg._runtime.report import report
from convexreg.losses import Hinge

# The rank of a larger Gram matrix is not computed.
_MOST_ROWS_RANKED = 3000
# Eigenvalues that drop by this factor to the level of rounding are 0; others may just be small.
_CLIFF = 1e6


@dataclass(frozen=True, eq=False, repr=False)
class Uniqueness:
    """The answer of ``solution.uniqueness()``. None means undecided."""

    #: Whether f, the offset's coefficients and a hull's weights are all unique.
    unique: bool | None
    #: The result that the verdict rests on.
    reason: str
    #: The least and the greatest optimal value of each offset coefficient: shape (k, 2), with a
    #: trailing axis for several outputs. Infinite where unbounded, and NaN where undecided.
    offset_range: Array
    function_unique: bool | None
    offset_unique: bool | None
    #: Whether only one vector ``coef`` gives f: whether the exact K is nonsingular.
    coef_unique: bool | None
    #: Whether K is singular to rounding, so that ``coef`` is poorly determined even if unique.
    ill_conditioned: bool | None

    def __repr__(self) -> str:
        words = {True: "unique", False: "not unique", None: "undecided"}
        doubtful = bool(self.ill_conditioned) and self.coef_unique is not False
        fields = [
            ("reason", self.reason),
            ("function f", words[self.function_unique]),
            ("offset", words[self.offset_unique]),
            ("coefficients", words[self.coef_unique] + ", but ill-conditioned" * doubtful),
        ]
        if self.offset_unique is False:
            ranges = np.moveaxis(self.offset_range, 1, -1).reshape(-1, 2)
            fields.append(
                ("offset range", ", ".join(f"[{a:.6g}, {b:.6g}]" for a, b in ranges[:12]))
            )
        return report(f"Uniqueness: {words[self.unique]}", fields)


class FunctionVerdict(NamedTuple):
    """What is known of a solution apart from its offset. None means undecided."""

    function_unique: bool | None
    #: Of a hull's weights; True for a fixed kernel.
    weights_unique: bool | None
    #: Whether ``optimal_moves`` gives all the optimal offsets.
    ranges_hold: bool
    reason: str


def function_verdict(graded: Graded, *, exists: bool = False) -> FunctionVerdict:
    """Whether f is unique. ``exists`` says that the caller knows of a minimizer."""
    form = graded.form
    pinned = form.regularizer.strongly_convex or graded.certificate.error_bound < np.inf
    if not (pinned or hull_weights.is_decidable(form)):
        reason = (
            "Only the objective is certified: f is unique for a fixed kernel and lam > 0, and a "
            "finite hull is decided under a strictly convex loss, lam > 0 and no constraints."
        )
        return FunctionVerdict(None, True, False, reason)
    if not (exists or existence(form).exists):
        return FunctionVerdict(None, True, False, "There may be no minimizer: see existence().")
    if form.regularizer.learns_kernel:
        hull = hull_weights.hull_verdict(graded)
        return FunctionVerdict(hull.function, hull.weights, hull.same_offsets, hull.reason)
    return FunctionVerdict(True, True, True, _reason(graded))


def uniqueness(graded: Graded, several: bool) -> Uniqueness:
    """The verdict, from a solution that is exact to rounding."""
    verdict, ranges = function_verdict(graded), offset_ranges(graded)
    if not verdict.ranges_hold:
        ranges = np.full(ranges.shape, np.nan)
    offset_unique = are_points(ranges)
    nonsingular, ill_conditioned = _rank(graded.form)
    return Uniqueness(
        verdict.weights_unique and verdict.function_unique and offset_unique,
        verdict.reason,
        ranges if several else ranges[:, :, 0],
        verdict.function_unique,
        offset_unique,
        verdict.function_unique and nonsingular,
        ill_conditioned,
    )


def are_points(ranges: Array) -> bool | None:
    """Whether each range, along the second axis, is one point. None if any is undecided."""
    return None if np.isnan(ranges).any() else bool((ranges[:, 0] == ranges[:, 1]).all())


def offset_ranges(graded: Graded) -> Array:
    """The declared coefficients' ranges, of shape (k, 2, outputs); NaN where undecided."""
    declared = graded.form.offset.bound.space.to_declared()
    return (declared @ graded.candidate.offset)[:, None] + optimal_moves(graded, declared)


def optimal_moves(graded: Graded, declared: Array) -> Array:
    """How far each row of ``declared`` @ offset can fall and rise among the optimal offsets."""
    form, frame = graded.form, graded.form.offset
    spread = np.zeros((len(declared) * form.outputs, 2))
    if _shifts_freely(form):
        spread[:] = -np.inf, np.inf
        spread[np.tile(~_moved_by(declared, frame.free), form.outputs)] = 0.0
    elif frame.rhs.size and not (decidable(form) and graded.certificate.optimal):
        spread[:] = 0.0 if pinned_by_rows(form) else np.nan
    elif frame.rhs.size:
        spread = _extents(graded, declared)
    moves = spread.reshape(form.outputs, len(declared), 2).transpose(1, 2, 0)
    moves[_moved_by(declared, frame.idle)] = np.array([[-np.inf], [np.inf]])
    return moves


def _extents(graded: Graded, declared: Array) -> Array:
    """How far each coefficient can move among the optimal offsets; NaN where that is not proved."""
    form, at, sets = graded.form, graded.evaluation, optimal_offsets(graded)
    rows = np.kron(np.eye(form.outputs // len(sets)), declared)
    # A range that moves no fitted value beyond its rounding error is a point. One that passes the
    # usual row's error but not the largest is undecided.
    usual = 1e3 * usual_size(at.rounding) + 1e-10 * min(usual_spread(at.fitted), np.ptp(at.fitted))
    largest = 1e3 * float(at.rounding.max()) + 1e-10 * np.ptp(at.fitted)
    # Beside a row this far out, the others are all alike to a linear program.
    flattened = form.offset.remoteness.max() > 1e7
    extents = []
    for each in sets:
        for row in rows:
            size = np.abs(row).max() * np.abs(each.directions).max(initial=0.0)
            goal = row @ each.directions
            reached, bounds = each.moves.extent(np.where(np.abs(goal) > 1e-10 * size, goal, 0.0))
            is_proved = np.allclose(reached, bounds, rtol=1e-8, atol=usual * size)
            if flattened and size:
                extents.append((np.nan, np.nan))
            elif np.ptp(bounds) <= usual * size:
                extents.append((0.0, 0.0))
            elif is_proved and np.ptp(reached) > largest * size:
                extents.append(tuple(reached))
            else:
                extents.append((np.nan, np.nan))
    return np.reshape(extents, (-1, 2))


def _moved_by(declared: Array, directions: Array) -> Array:
    """Which of the declared coefficients change along some of these directions."""
    moves = np.abs(declared @ (directions / np.linalg.norm(directions, axis=0)))
    return moves.max(axis=1, initial=0.0) > 1e-9 * np.abs(declared).max(axis=1, initial=0.0)


def _shifts_freely(form: Form) -> bool:
    """Whether a free offset can be added to all the outputs, of a loss that cannot see it."""
    return bool(form.offset.rhs.size) and not (form.loss.separable or form.constraints)


def pinned_by_rows(form: Form) -> bool:
    """Whether the loss is strictly convex and the training rows alone determine the offset."""
    normals = form.offset.normals[: form.rows]
    return form.loss.strictly_convex and np.linalg.matrix_rank(normals) == normals.shape[1]


def _reason(graded: Graded) -> str:
    form, frame = graded.form, graded.form.offset
    if frame.idle.size:
        return "Proposition 8: the offset's functions are linearly dependent on these rows."
    if not frame.rhs.size:
        return "Proposition 5: with no free offset, the objective is strictly convex."
    if _shifts_freely(form):
        return (
            "Proposition 8 makes f and the probabilities unique. An offset added to every class "
            "changes neither, so the free offsets are returned with a sum of 0 over the classes."
        )
    if pinned_by_rows(form):
        return "Proposition 8: the loss is strictly convex, and the offset's basis has full rank."
    if not graded.certificate.optimal:
        return "Proposition 8 makes f unique; the offset's range needs a certified solution."
    if not decidable(form):
        return (
            "Proposition 8 makes f unique; the offset's range needs a built-in loss and no shape."
        )
    constant = len(frame.rhs) == 1 and np.ptp(frame.normals) == 0 and not frame.rhs.any()
    if form.loss == Hinge() and constant and form.outputs == 1 and not form.constraints:
        return _proposition_9(graded)
    return (
        "Proposition 8 makes f unique. The optimal offsets are those that keep every subgradient "
        "of Theorem 16 valid."
    )


def _proposition_9(graded: Graded) -> str:
    form = graded.form
    shortfall = 1 - form.y * graded.evaluation.fitted
    on_margin = np.abs(shortfall) <= 1e-9 + 8 * graded.evaluation.rounding
    inside = (shortfall > 0) & ~on_margin
    i_plus, i_minus, b_plus, b_minus = (
        form.rows * float(form.weights[rows & (form.y == label)].sum())
        for rows in (inside, on_margin)
        for label in (1, -1)
    )
    return (
        "Proposition 9: b is unique iff I₊ ≠ I₋ + B₋ and I₋ ≠ I₊ + B₊. The weights inside the "
        f"margin are I₊ = {i_plus:g} and I₋ = {i_minus:g}, and on it B₊ = {b_plus:g} and "
        f"B₋ = {b_minus:g}."
    )


def _rank(form: Form) -> tuple[bool | None, bool | None]:
    """Whether the exact K is nonsingular, and whether it is singular to rounding."""
    X, kernel = form.gram.X, form.kernel
    if form.gram.rank < form.rows or not are_distinct(X, kernel.columns_read(X.shape[1])):
        return False, True
    known = is_definite(kernel, X) or None
    if form.rows > _MOST_ROWS_RANKED or not fits(16.0 * form.rows**2):
        return known, None
    values = np.linalg.eigvalsh(form.gram.block(None, None))
    rounding = max(form.observations.noise, EPS) * form.rows * values[-1]
    if values[0] > rounding:
        return True, False
    cliff = values[values > rounding].min(initial=np.inf) > _CLIFF * rounding
    return known or (False if cliff else None), True
