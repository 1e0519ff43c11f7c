"""Whether a minimizer exists.

The penalty holds f and the penalized part of the offset, so the objective can only escape along
the free offset. Far along a direction δ it changes at the rate

    Σ q_i·max(lowest_i·t_i, highest_i·t_i) + lam·linear·δ,    t = Ψδ,

where lowest and highest are the loss's limiting slopes. Each verdict rests on a theorem whose
conditions are exact, or on a checked witness: a direction of escape, or an interior dual point.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from convexreg._certify.caveats import BASIS_NOISE
from convexreg._certify.judge import Graded
from convexreg._cones.witnesses.linear import Direction, Recession, without_rounding
from convexreg._form.form import Form
from convexreg._runtime.arrays import RESOLUTION, Array
from convexreg._runtime.memory import require_memory
from convexreg._runtime.report import report
from convexreg._shapes.rule import Fitted

_ATTAINED = (
    "Recession test: the objective is bounded below, and a piecewise-quadratic one attains "
    "its infimum."
)
_LEVELS_OFF = (
    "Recession test: the directions along which the objective never rises move piecewise-quadratic "
    "terms only, and those level off."
)
# A slope this near to an end of its interval, relative to the largest slope, is held where it is.
_AT_END = 1e-6
_IN_DOUBT = "Recession test: rounding errors hide whether the objective rises along every offset."


@dataclass(frozen=True, eq=False, repr=False)
class Existence:
    """The answer of ``problem.existence()``."""

    #: True, False, or None for undecided.
    exists: bool | None
    #: The result that the verdict rests on.
    reason: str
    #: Offset coefficients along which the objective keeps falling or, if undecided, never rises.
    direction: Array | None = None

    def __repr__(self) -> str:
        verdict = {True: "a minimizer exists", False: "there is no minimizer", None: "undecided"}
        fields = [("reason", self.reason), *self._direction_fields()]
        return report(f"Existence: {verdict[self.exists]}", fields)

    def _direction_fields(self) -> list[tuple[str, str]]:
        if self.direction is None:
            return []
        return [("direction", np.array2string(self.direction, precision=4))]


def existence(form: Form) -> Existence:
    """The verdict for a form whose rules can be met. A direction is in the space's own basis."""
    verdict = _by_theorem(form)
    if verdict:
        return verdict
    if form.constraints:
        form = form.with_constraints(tuple(rule.for_offset() for rule in form.constraints))
    parts, proved = form.parts(), True
    for output, part in enumerate(parts):
        found = _recession_test(part)
        if found is not True and len(parts) == 1 and _smooth_rows_hold_themselves(part, found):
            return Existence(True, _LEVELS_OFF)
        if isinstance(found, Direction):
            direction = np.zeros((len(form.offset.free), form.outputs))
            direction[:, output : output + part.outputs] = found.vector.reshape(part.outputs, -1).T
            return _verdict(form, direction, found)
        proved = proved and found
    own = form.offset.normals[: form.rows]
    curved = not all(rule.linear for rule in form.constraints)
    if curved and own.size and np.linalg.matrix_rank(own) < own.shape[1]:
        return Existence(None, "Only the constraints see some offset, which may escape along them.")
    if not proved:
        return Existence(None, _IN_DOUBT)
    if _is_attained(form):
        return Existence(True, _ATTAINED)
    allowed = " that the constraints allow" if form.constraints else ""
    reason = f"Recession test: the objective rises along every offset direction{allowed}."
    return Existence(True, reason)


def existence_by_dual_point(graded: Graded) -> Existence | None:
    """The verdict from a compiled program's certificate, where it gives one.

    A level direction leaves the dual with no interior point. But Fenchel's theorem asks for one
    only on the smooth rows: the others may stay at the ends of their slopes.
    """
    form, candidate = graded.form, graded.candidate
    if form.loss.piecewise_quadratic and graded.feasible and graded.certificate.dual > -math.inf:
        return Existence(True, _ATTAINED)
    if not graded.certificate.optimal:
        return None
    rate = _recession(form)
    of_penalty = 2 * form.lam * form.offset.bound.root @ candidate.offset
    slopes = [(form.weights * graded.subgradients)[:, 0], of_penalty[:, 0], *candidate.multipliers]
    slopes = np.clip(np.concatenate(slopes), rate.lower, rate.upper)
    room = np.minimum(slopes - rate.lower, rate.upper - slopes)
    held = ~_smooth_rows(form, rate) & (room <= _AT_END * np.abs(slopes).max())
    if rate.is_interior_on_face(slopes, held, form.offset.bound.noise):
        return Existence(True, _LEVELS_OFF)
    return None


def is_coercive(form: Form) -> bool:
    """Whether the objective is proved to rise without bound in f and in the whole offset."""
    frame = form.offset
    if frame.idle.size or not form.regularizer.strongly_convex:
        return False
    return not frame.free.size or _recession(form).interior_or_falling(frame.bound.noise) is True


def escaping_direction(graded: Graded) -> Array | None:
    """Where existence is undecided: a declared direction in which the loss still falls, if any."""
    form = graded.form
    if form.loss.piecewise_quadratic or not form.offset.rhs.size:
        return None
    verdict = existence(form)
    if verdict.exists is not None or verdict.direction is None:
        return None
    move = form.offset.basis[: form.rows] @ verdict.direction
    move[np.abs(move) < 1e-9 * np.abs(move).max()] = 0.0
    step = move / (np.abs(move).max() or 1.0)
    # A loss that attains its infimum is level a step beyond the solution.
    near, far = (form.loss.value(form.y, graded.evaluation.fitted + k * step) for k in (1, 2))
    if not (far < near).any():
        return None
    declared = form.offset.bound.space.to_declared() @ verdict.direction
    return declared / np.abs(declared).max() + 0.0


def _by_theorem(form: Form) -> Existence | None:
    """The verdict in the cases that need no search."""
    frame, loss = form.offset, form.declared_loss
    if not (frame.rhs.size or (frame.idle.T @ frame.bound.linear).any()):
        return _coercive(form, "Proposition 5", "with no free offset, the penalty bounds the model")
    if frame.bound.linear.any():
        return None
    lowest, highest = loss.slopes(form.y)
    own = frame.normals[: form.rows]
    constant = _frees_only_a_constant(form)
    # The loss cannot hold an offset function that vanishes on all the training rows.
    held = not form.constraints or np.linalg.matrix_rank(own) == own.shape[1]
    if held and (lowest < 0).all() and (highest > 0).all():
        source = "Proposition 7" if constant else "Proposition 7, for a finite offset space"
        return _coercive(form, source, "the loss is coercive")
    if constant and not frame.residue:
        both = (form.y > 0).any(axis=0) & (form.y < 0).any(axis=0)
        if loss.targets == "labels" and both.all():
            return _coercive(form, "Proposition 6", "a margin loss, and both classes occur")
        if not loss.separable and form.y.any(axis=0).all():
            return _coercive(form, "Proposition 6, for several classes", "every class occurs")
    if _is_attained(form) and (lowest <= 0).all() and (highest >= 0).all():
        return Existence(True, _ATTAINED)
    return None


def _frees_only_a_constant(form: Form) -> bool:
    own = form.offset.normals[: form.rows]
    return own.shape[1] == 1 and np.ptp(own) == 0 and bool(own.any())


def _is_attained(form: Form) -> bool:
    """Whether a finite infimum must be attained, since loss and constraints are polyhedral."""
    constant = _frees_only_a_constant(form)
    flat = all(rule.linear and (rule.finite or constant) for rule in form.constraints)
    return form.declared_loss.piecewise_quadratic and flat


def _coercive(form: Form, source: str, reason: str) -> Existence:
    """The verdict "exists", citing a proposition that proves the objective coercive."""
    if not form.constraints:
        return Existence(True, f"{source}: {reason}.")
    closed = "The constraints leave a closed set of models, on which the objective is coercive"
    return Existence(True, f"{closed}: {reason} (as in {source}).")


def _recession_test(form: Form) -> Direction | bool:
    """An offset direction in which P keeps falling; else whether none is proved to exist."""
    rate = _recession(form)
    if len(rate.linear) == 1:
        return _recession_test_on_a_line(form, rate)
    kept = _independent_columns(form, rate)
    independent = replace(rate, matrix=rate.matrix[:, kept], linear=rate.linear[kept])
    found = independent.interior_or_falling(form.offset.bound.noise)
    if found is True:
        # The classes' slopes lie in a simplex, which has this box's directions but not its size.
        return form.loss.separable or not rate.linear.any()
    if found:
        return found._replace(vector=np.eye(len(kept))[:, kept] @ found.vector)
    level = None if _is_attained(form) else rate.level_direction(_smooth_rows(form, rate))
    if level and form.offset.bound.noise > BASIS_NOISE:
        # With so few correct digits in the offset's functions, a move near 0 has no known sign.
        errors = form.offset.bound.noise * np.abs(rate.matrix) @ np.abs(level.vector)
        if (np.abs(level.moves) < errors).any():
            return level._replace(moves=0 * level.moves)
    return level or False


def _smooth_rows(form: Form, rate: Recession) -> Array:
    """Which rows of the rate are not piecewise quadratic."""
    smooth = ~form.loss.piecewise_quadratic_rows(form.y).ravel("F")
    return np.pad(smooth, (0, len(rate.lower) - len(smooth)))


def _smooth_rows_hold_themselves(form: Form, found: Direction | bool) -> bool:
    """Whether a dual point is interior on the rows that are not piecewise quadratic.

    Then no level direction moves those rows, and the infimum is attained. The point is sought with
    a slope of exactly 0 on other rows: on those that ``found`` moves, or else on all that allow it.
    """
    is_polyhedral = all(rule.linear and rule.finite for rule in form.constraints)
    if form.outputs > 1 or not is_polyhedral or form.loss is not form.declared_loss:
        return False
    rate = _recession(form)
    may_be_zero = ~_smooth_rows(form, rate) & (rate.lower <= 0) & (rate.upper >= 0)
    one_sided = may_be_zero & ((rate.lower == 0) | (rate.upper == 0))
    choices = [one_sided & (found.moves != 0)] if isinstance(found, Direction) else []
    for zero in filter(np.any, [*choices, one_sided, may_be_zero]):
        rest = Recession(rate.matrix[~zero], rate.lower[~zero], rate.upper[~zero], rate.linear)
        if not zero.all() and rest.interior_or_falling(form.offset.bound.noise) is True:
            return True
    return False


def _independent_columns(form: Form, rate: Recession) -> Array:
    """All but one column of each combination that is known to move no row at all."""
    frame = form.offset
    kept = np.ones((form.outputs, len(frame.free)), bool)
    if frame.idle.size and not (frame.residue or rate.linear.any()):
        pivots = linalg.qr(frame.idle.T, mode="r", pivoting=True)[1]
        kept[:, pivots[: frame.idle.shape[1]]] = False
    if not form.loss.separable:  # A shift of all the classes changes no loss.
        shifts = rate.matrix.reshape(len(rate.matrix), *kept.shape).sum(axis=1)
        kept[-1] &= shifts.any(axis=0) | (frame.bound.linear != 0)
    return kept.ravel()


def _recession_test_on_a_line(form: Form, rate: Recession) -> Direction | bool:
    """``_recession_test`` for an offset of one coefficient: the rates along ±1 decide."""
    attained, proved = _is_attained(form), True
    for sign in (1.0, -1.0):
        moves = sign * rate.matrix[:, 0]
        terms = np.where(moves > 0, rate.upper, rate.lower)[moves != 0] * moves[moves != 0]
        linear = sign * float(rate.linear[0])
        total = terms.sum() + linear
        doubt = 8 * RESOLUTION * (np.abs(terms).sum() + abs(linear))
        if total == np.inf or total > doubt or not (moves.any() or linear):
            continue
        falling = bool(total < -doubt)
        # The weights stand for shares of exactly 1, which is what lam = 1 balances.
        level = math.fsum(terms) == -linear * math.fsum(form.weights[:, 0])
        if falling or (level and not attained):
            return Direction(np.array([sign]), moves, falling)
        proved = proved and level
    return proved


def _recession(form: Form) -> Recession:
    """The objective's recession function in the offset's coefficients.

    Its rows are the loss's, one output after another, then the penalty's and the linear rules'.
    """
    frame, outputs = form.offset, form.outputs
    what = f"An offset for each of {outputs:,} outputs that are solved together"
    require_memory(16.0 * frame.basis.size * outputs**2, what, "Use a smaller offset")

    def for_each_output(matrix: Array) -> Array:
        return matrix if outputs == 1 else np.kron(np.eye(outputs), matrix)

    rows = for_each_output(frame.basis[: form.rows])
    lower, upper = ((form.weights * end).ravel("F") for end in form.loss.slopes(form.y))
    if not form.loss.separable:  # Only each output's lead over the row's own class counts.
        own = rows[form.y.argmax(axis=1) * form.rows + np.arange(form.rows)]
        rows = rows - np.tile(own, (outputs, 1))
    # Each of the further rows must not rise, and some must not fall either.
    walls = [for_each_output(frame.bound.root)]
    equal = [np.ones(len(walls[0]), bool)]
    for rule, span in zip(form.constraints, form.spans[1:], strict=True):
        if rule.linear:
            walls.append(without_rounding(rule.matrix, for_each_output(frame.basis[span])))
            equal.append(rule.equal)
    below = np.where(np.concatenate(equal), -np.inf, 0.0)
    return Recession(
        np.vstack([rows, *walls]),
        np.append(lower, below),
        np.append(upper, np.full(len(below), np.inf)),
        form.lam * np.tile(frame.bound.linear, outputs),
    )


def _verdict(form: Form, direction: Array, found: Direction) -> Existence:
    function = form.function(np.zeros((form.size, form.outputs)), direction)
    if not all(r.surely_recedes(Fitted(function, form.kernel, 0.0)) for r in form.constraints):
        return Existence(None, "The loss allows an escape, and the constraints may or may not.")
    if found.falling:
        reason = "the objective falls without bound along an offset direction"
        if form.offset.bound.linear.any():
            reason += "; with a linear penalty, lam must not exceed the weight that resists it"
        return Existence(False, f"Recession test: {reason}.", direction)
    y = form.parts()[0].y
    never_level = form.loss.strictly_convex_rows(y).ravel("F") | (not form.loss.separable)
    if found.moves[: y.size][never_level].any():
        reason = f"{form.loss.escape}, so the loss falls forever"
        return Existence(False, f"Recession test: {reason}.", direction)
    reason = "the objective never rises along an offset direction, and may or may not level off"
    return Existence(None, f"Recession test: {reason}.", direction)
