"""Sequential minimal optimization (SMO) of a ``DualProgram``, by decomposition with shrinking.

Each round takes a working set of variables that violate the KKT conditions, computes its block of K
in float32, runs ``pair_steps`` on it, and updates the whole gradient by one product. Pair steps can
keep one equality, the sum of w. Any others are left to the method of multipliers.

This driver takes any offset and constraints, and any number of rows. ``cached`` is the other.
"""

import math
from functools import cached_property

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import budget_bytes
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.loops import survey
from convexreg._solvers.dual.multipliers import AugmentedLagrangian
from convexreg._solvers.dual.pair_steps import INDEX_MASK, dense_descent, step_loop
from convexreg._solvers.dual.program import DualProgram, fill_in_turn

# Updates of the multipliers. About eight are usual.
_MOST_UPDATES = 40


class Smo:
    """One run, which counts its pair steps and stops when they or the time are used up."""

    def __init__(self, most_steps: int, settings: Settings, setup_steps: float = 0.25) -> None:
        """A working set counts as ``setup_steps`` steps for each variable, so every run ends."""
        self.steps_left = most_steps
        self.steps_taken = 0
        self.setup_steps = setup_steps
        self.settings = settings
        #: The share by which each block's diagonal is raised, as in a proximal point method.
        self.damping = 0.0
        self._whole: tuple[DualProgram, WorkingSet] | None = None

    @property
    def stopped(self) -> bool:
        return self.steps_left <= 0 or self.settings.expired

    def descend(self, program: DualProgram, w: Array, gradient: Array, accuracy: float) -> Array:
        """Improve w and its gradient in place, and return β.

        The KKT violation falls to ``accuracy`` times the program's scale.
        """
        if program.keeps_sum:
            gradient += _restore_sum(program, w)
            self._decompose(program, w, gradient, accuracy * program.scale)
            return multiplier_of_sum(program, w, gradient)
        scaled, units = program.equilibrated()
        w /= units
        gradient *= units
        if program.feasible.rhs.size:
            beta = self._with_multipliers(scaled, w, gradient, accuracy)
        else:
            self._decompose(scaled, w, gradient, accuracy * scaled.scale)
            beta = np.zeros(0)
        w *= units
        gradient /= units
        return beta

    def _with_multipliers(
        self, program: DualProgram, w: Array, gradient: Array, accuracy: float
    ) -> Array:
        # The equalities' residual adds to the error, and the scale here is the larger of two.
        accuracy /= 4
        lagrangian = AugmentedLagrangian(program, w, gradient)
        goal = max(lagrangian.relaxed.violation(w, gradient) / 16, accuracy * lagrangian.scale())
        for _ in range(_MOST_UPDATES):
            self._decompose(lagrangian.relaxed, w, gradient, goal)
            if self.stopped:
                break
            change = lagrangian.update(goal)
            tolerance = accuracy * lagrangian.scale()
            if max(goal, change) <= 1.5 * tolerance or lagrangian.is_hopeless:
                break
            # A minimization need be no more exact than the multipliers are.
            goal = max(min(goal, change / 4), goal / 8, tolerance)
        return lagrangian.finish()

    def _decompose(self, program: DualProgram, w: Array, gradient: Array, tolerance: float) -> None:
        """Under no equality but the sum, bring the KKT violation down to ``tolerance``."""
        box = program.feasible
        limits = box.lower, box.upper, program.width
        violations = np.empty((2, len(w)))
        marks = np.empty((2, len(w)), bool)
        while not self.stopped:
            violation = survey(gradient, w, *limits, bool(box.rhs.size), violations, marks)
            if not violation > tolerance:
                return
            self.settings.tell(f"SMO: violation {violation:.1e} among {len(w):,} rows")
            free = np.flatnonzero(marks[0])
            active = marks[1]
            size = _working_set_size(len(w), len(free))
            if len(w) <= size:
                self._solve_on(
                    self._everything(program), program, w, gradient, violation, tolerance
                )
            elif np.count_nonzero(active) < max(len(w) // 2, size):
                # The more free variables, the more each new working set costs, and must achieve.
                goal = max(tolerance, violation / (32 + len(free) ** 2 / 1e5))
                self._shrink(program, active, w, gradient, goal)
            else:
                chosen = WorkingSet(program, _choose(violations, free, size, self._draws))
                goal = max(tolerance / 2, violation / 6)
                self._solve_on(chosen, program, w, gradient, violation, goal)

    def _shrink(
        self, program: DualProgram, active: Array, w: Array, gradient: Array, tolerance: float
    ) -> None:
        """Solve for the active variables alone, and then update the others' gradient."""
        inside = np.flatnonzero(active)
        outside = np.flatnonzero(~active)
        part = w[inside]
        part_gradient = gradient[inside]
        self._decompose(program.restricted(inside, w), part, part_gradient, tolerance)
        change = part - w[inside]
        moved = np.flatnonzero(change)
        w[inside] = part
        gradient[inside] = part_gradient
        gradient[outside] += program.response(outside, inside[moved], change[moved], np.float32)
        self.steps_left -= 1

    def _solve_on(
        self,
        chosen: "WorkingSet",
        program: DualProgram,
        w: Array,
        gradient: Array,
        violation: float,
        tolerance: float,
    ) -> None:
        most_steps = min(self.steps_left, 64 * len(chosen))
        steps = chosen.solve(program, w, gradient, violation, tolerance, most_steps, self.damping)
        setup_steps = 0.25 if chosen.chosen is None else self.setup_steps
        self.steps_taken += steps
        self.steps_left -= steps + int(setup_steps * len(chosen)) + 1

    def _everything(self, program: DualProgram) -> "WorkingSet":
        """The working set of all variables, which is kept while the program stays the same."""
        if self._whole is None or self._whole[0] is not program:
            self._whole = None  # Frees the last block before the next is made.
            self._whole = program, WorkingSet(program)
        return self._whole[1]

    @cached_property
    def _draws(self) -> np.random.Generator:
        return np.random.default_rng(0)


def multiplier_of_sum(program: DualProgram, w: Array, gradient: Array) -> Array:
    """β of the one equality, midway between the extreme slopes."""
    above, below = program.slopes(w, gradient)
    ends = [end for end in (above.min(), below.max()) if np.isfinite(end)]
    return np.array([-sum(ends) / max(len(ends), 1) / program.feasible.normals[0, 0]])


def _restore_sum(program: DualProgram, w: Array) -> Array | float:
    """Meet the one equality by moving few variables; returns the change in the gradient."""
    feasible = program.feasible
    missing = feasible.residual(w)[0] / feasible.normals[0, 0]
    if not missing:
        return 0.0
    order = np.argsort(~program.is_free(w), kind="stable")
    ends = (feasible.upper if missing > 0 else feasible.lower)[order]
    distances = np.abs(ends - w[order])
    taken = fill_in_turn(distances, abs(missing))
    moving = taken > 0
    moved = order[moving]
    change = np.sign(missing) * taken[moving]
    w[moved] = np.where((taken == distances)[moving], ends[moving], w[moved] + change)
    return program.response(None, moved, change, np.float32)


def _working_set_size(variables: int, free: int) -> int:
    """Room for the free variables and many more; or for all, if that is not much larger."""
    most = min(max(int((budget_bytes() / 16) ** 0.5), 32), INDEX_MASK)
    size = max(512 + 3 * free // 2, min(variables // 16, 1536))
    return min(variables if variables <= 2 * size - free else size, most)


def _choose(violations: Array, free: Array, size: int, draws: np.random.Generator) -> Array:
    """A working set: KKT violators in both directions, and the free variables, against zigzags.

    The worst violators tend to be neighbours, which a few steps satisfy together. Scaling each
    violation by a random factor spreads the set over the data.
    """
    carried = draws.permutation(free)[: size // 2]
    count = (size - len(carried)) // 2 - 1
    chosen = np.zeros(violations.shape[1], bool)
    chosen[carried] = True
    for violation in violations:
        best = np.flatnonzero(violation > 0)
        if len(best) > count:
            factors = np.exp(-16 * np.minimum(draws.standard_exponential(len(best)), 4))
            scores = violation[best] * factors
        else:
            best = np.flatnonzero(violation > -np.inf)
            scores = violation[best]
        if len(best) > count:
            best = best[scores.argpartition(-count)[-count:]]
        chosen[best] = True
        chosen[violation.argmax()] = True
    return np.flatnonzero(chosen)


class WorkingSet:
    """Some variables, or all, with their block of K in float32. It serves any lam."""

    def __init__(self, program: DualProgram, chosen: Array | None = None) -> None:
        self.chosen = chosen
        self.taken = slice(None) if chosen is None else chosen
        self.matrix = program.block(chosen, chosen, np.float32)
        # Scaling by powers of two keeps float32 in range, and bounds exact.
        self.curvature = _power_of_two((self.matrix.diagonal() + program.ridge[self.taken]).max())
        if 2**-8 <= self.curvature <= 2**8:
            self.curvature = 1.0
        else:
            self.matrix /= self.curvature
        self.diagonal = self.matrix.diagonal().copy()

    def __len__(self) -> int:
        return len(self.diagonal)

    def solve(
        self,
        program: DualProgram,
        w: Array,
        gradient: Array,
        violation: float,
        tolerance: float,
        most_steps: int,
        damping: float = 0.0,
    ) -> int:
        """Lower the KKT violation to ``tolerance``; update w and its gradient, and count steps."""
        box, taken = program.feasible, self.taken
        ridge = program.ridge[taken] / self.curvature
        np.fill_diagonal(self.matrix, (1 + damping) * self.diagonal + ridge)
        slope_unit = _power_of_two(violation)
        unit = slope_unit / self.curvature
        slopes = gradient[taken] / slope_unit
        point = w[taken] / unit
        limits = box.lower[taken] / unit, box.upper[taken] / unit, program.width[taken] / slope_unit
        goal = max(tolerance / slope_unit, 1e-6)
        keeps_sum = bool(box.rhs.size)
        loop = step_loop(keeps_sum)
        steps = dense_descent(
            self.matrix, slopes, point, *limits, goal, most_steps, keeps_sum, len(self), loop
        )
        change = point * unit - w[taken]
        w[taken] = point * unit
        moved = np.flatnonzero(change)
        if self.chosen is None:
            gradient[:] = slopes * slope_unit
        elif 8 * len(self) > len(w):
            # The block has given a good share of the gradient already.
            others = np.delete(np.arange(len(w)), self.chosen)
            gradient[taken] = slopes * slope_unit
            gradient[others] += program.response(
                others, self.chosen[moved], change[moved], np.float32
            )
        else:
            gradient += program.response(None, self.chosen[moved], change[moved], np.float32)
        return int(steps)


def _power_of_two(value: float) -> float:
    return math.ldexp(1.0, math.frexp(value)[1])
