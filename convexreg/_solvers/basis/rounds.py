"""Adaptive refinement: solve in a finite basis, then add knots and constraint points, and repeat.

The duality gap is split over the splines' pieces, and each piece is cut in proportion to its part.
Shapes that are not on a spline are kept by an exchange method, as in ``_reductions.shapes``. They
are refined in this same loop, so that a round costs one solve and reuses the kernel's factors.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.nystrom import through_centres
from convexreg._gram.section_sums import Cubic, split_cubics
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array, dense
from convexreg._shapes.rule import Fitted, Rule
from convexreg._shapes.shape_rule import ShapeRule
from convexreg._solvers.base import Settings, SolverFailure
from convexreg._solvers.basis import spline_shapes
from convexreg._solvers.basis.b_splines import BSplines, Splines, finer_knots
from convexreg._solvers.basis.coordinates import FactorBasis, ModelBasis
from convexreg._solvers.basis.spline_shapes import SplineShape
from convexreg._solvers.basis.state_space import StateSpace
from convexreg._solvers.basis.statement import BasisProblem, BasisSolution, Inequalities

_MOST_ROUNDS, _MOST_CANDIDATES = 60, 3
# After so many rounds with no progress, the margin is widened until the shape holds.
_PATIENCE = 3
_FIRST_KNOTS = 48
# With this many more knots than rows, a gap that does not fall is rounding error.
_SPARE_KNOTS = 2000
# With a shape, one round aims no lower than this share of the gap: the active set will still move.
_LEAST_GAP_SHARE = 1e-3
# The shares of the tolerance that go to the shapes' margins, the knots and the interior point.
_MARGIN_SHARE, _KNOT_SHARE, _SOLVE_SHARE = 0.4, 0.3, 0.02
# The interior-point method is at least this accurate, so that its dual point locates the gap.
_COARSEST_SOLVE = 1e-8


@dataclass(frozen=True, eq=False)
class RefinementRound:
    """One solve. Where a spline has a shape, ``inner`` restricts it and ``outer`` relaxes it."""

    form: Form
    coordinates: ModelBasis
    shapes: list[SplineShape | None]
    conditions: list[Inequalities]
    outer: BasisSolution
    inner: BasisSolution
    margins: list[float]

    @cached_property
    def candidate(self) -> Candidate:
        """The inner solution as kernel coefficients, with the outer one's dual point.

        A spline with a shape is converted exactly, since the shape must hold to rounding.
        """
        form, inner, splines = self.form, self.inner, self.coordinates.splines
        shaped = {shape.column for shape in self.shapes if shape}
        exact = [k for k, (cubic, _) in enumerate(splines) if cubic.column in shaped]
        coef = form.expand(inner.dual, inner.multipliers)
        if form.constraints and len(self.coordinates.features) == 1 and not splines:
            values = self.coordinates.features[0].values[0] @ self.coordinates.split(inner.theta)[0]
            coef = through_centres(form, values, coef)
        if exact and not self.coordinates.features:
            exact, coef = list(range(len(splines))), np.zeros(coef.shape)
        present = [(sites, coef[span]) for sites, span in zip(form.sites, form.spans, strict=True)]
        thetas, parts = self.coordinates.split(inner.theta), []
        for k in exact:
            parts += spline_shapes.exact_sections(*splines[k], thetas[k], present, self._row)
        if exact and len(splines) + len(self.coordinates.features) == 1:
            coef[: form.rows], parts[0] = spline_shapes.onto_rows(
                splines[0][0], form.sites[0], parts[0]
            )
        form, coef = spline_shapes.with_sections(form, coef, parts)
        offset = self.coordinates.offset(inner.theta)
        return Candidate.of(form, coef, offset, self.outer.dual, self.outer.multipliers)

    def knot_gaps(self) -> list[Array]:
        """For each spline, the part of the duality gap that arises on each piece."""
        form, outer, found = self.form, self.outer, []
        coef = -form.expand(outer.dual, outer.multipliers)
        dual = [(sites, coef[span]) for sites, span in zip(form.sites, form.spans, strict=True)]
        thetas = self.coordinates.split(self.inner.theta)
        for (cubic, basis), theta in zip(self.coordinates.splines, thetas, strict=False):
            own = spline_shapes.sections(cubic, basis, basis.curvatures @ theta, self._row)
            difference = cubic.function(dual + own)
            positions = [difference.knots[:-1]]
            gaps = [form.lam * cubic.weight * difference.energies()]
            for index, shape in enumerate(self.shapes):
                if shape and shape.column == cubic.column:
                    slack = self.conditions[index].slack(self.inner.theta) - self.margins[index]
                    # Half of each constraint's gap goes to its first piece, and half to its last.
                    ends = np.sort(form.selections[index].locations)
                    positions += [ends[:, 0], np.nextafter(ends[:, -1], -np.inf)]
                    gaps += [outer.multipliers[index] * np.abs(slack) / 2] * 2
            piece = np.searchsorted(basis.knots[1:-1], np.concatenate(positions), "right")
            found.append(np.bincount(piece, np.concatenate(gaps), len(basis.knots) - 1))
        return found

    def margin_cost(self) -> float:
        """What the margins add to the objective, to first order."""
        pairs = zip(self.margins, self.outer.multipliers, strict=True)
        return float(sum(margin * multipliers.sum() for margin, multipliers in pairs))

    def model(self) -> Fitted:
        candidate = self.candidate
        form = candidate.completed(self.form)
        root = self.coordinates.penalty_root(0.5) @ self.inner.theta
        function = form.function(candidate.coef, candidate.offset)
        return Fitted(function, form.kernel, float(np.linalg.norm(root)))

    @cached_property
    def _row(self) -> Array:
        """A training row, moved to where every spline's section is 0."""
        row = dense(self.form.gram.X[[0]])[0].copy()
        for cubic, _ in self.coordinates.splines:
            row[cubic.column] = cubic.anchors[0]
        return row


class Refinement:
    """The state of one solve: the knots, the factors, the shapes' points and their margins."""

    def __init__(self, form: Form, settings: Settings, most_rank: int) -> None:
        self.settings, self.most_rank = settings, most_rank
        self.shapes = [SplineShape.of(rule, form) for rule in form.constraints]
        cubics, others = split_cubics(form.kernel, form.gram.X.shape[1])
        # Only the first spline is banded, and a shape on f″ has the most need of that.
        orders = sorted((s.region.partial.order, s.column) for s in self.shapes if s)
        ranks = {column: -1 - order for order, column in orders}
        self.cubics = sorted(cubics, key=lambda cubic: ranks.get(cubic.column, 0))
        self.cells = [np.unique(cubic.cells(form.sites[0])) for cubic in self.cubics]
        self.bases = [self._first_basis(form, k) for k in range(len(cubics))]
        rules = [
            rule.on_grid(form.kernel) if isinstance(rule, ShapeRule) else rule
            for rule in form.constraints
        ]
        self.form = self._aligned(form, rules)
        self.features: list[FactorBasis] = []
        for term in others:
            if self.features and settings.expired:
                raise SolverFailure("the time ran out while it factored the kernel")
            self.features.append(FactorBasis.of(term.kernel, self._groups(), most_rank))
        self.units = [rule.unit(form.gram.X) for rule in form.constraints]
        self.margins = [0.0] * len(form.constraints)
        #: The tolerance to aim for, and the margins' share of it, which is 0 if there is no room.
        self.tol, self.share = settings.tol, _MARGIN_SHARE

    def candidates(self) -> Iterator[Candidate]:
        offered = stalls = 0
        least = math.inf
        # The least gap of a round whose shapes hold, and that round unless it has been offered.
        best: tuple[float, RefinementRound | None] | None = None
        for number in range(_MOST_ROUNDS):
            self.settings.tell(f"basis: round {number}, {self.form.size - self.form.rows:,} points")
            solved = self._solved()
            if not solved:
                break
            size, gaps = abs(solved.inner.value), solved.knot_gaps()
            gap = sum(each.sum() for each in gaps) + solved.margin_cost()
            rules, violations = self._violated(solved)
            holds = not any(violations)
            if holds and (best is None or gap < best[0]):
                best = gap, solved
            if holds and gap <= (_MARGIN_SHARE + 1.5 * _KNOT_SHARE) * self.tol * size:
                yield solved.candidate
                best = 0.0, None
                offered += 1
                self.tol /= 8
            # Progress is measured by the gap plus the violations, both in the objective's units.
            pairs = zip(violations, self.units, strict=True)
            depth = sum(violation / np.max(unit) for violation, unit in pairs)
            cost = gap + depth * size / solved.inner.scale
            stalls = 0 if cost < 0.8 * least else stalls + 1
            least = min(least, cost)
            stalled = stalls > (_PATIENCE if holds else 3 * _PATIENCE)
            stalled = stalled or (stalls > 0 and self._spare_knots() > _SPARE_KNOTS)
            if offered == _MOST_CANDIDATES or self.settings.expired or stalled:
                break
            self.margins = self._affordable_margins(solved.outer)
            # Feasibility comes first. The certificate will show what the margin has cost.
            if stalls >= _PATIENCE and self.share:
                wider = np.add(solved.margins, 1.5 * np.array(violations))
                self.margins = np.maximum(self.margins, wider).tolist()
            self._refine(gaps, _KNOT_SHARE * self.tol * size, rules)
        if best is None:
            yield solved.candidate if solved else Candidate.zero(self.form)
        elif best[1]:
            yield best[1].candidate

    def _spare_knots(self) -> int:
        pairs = zip(self.bases, self.cells, strict=True)
        return max((len(basis.knots) - len(cells) for basis, cells in pairs), default=0)

    def _solved(self) -> RefinementRound | None:
        """The next round, or None if the conditions seem to leave no model."""
        form, splines = self.form, list(zip(self.cubics, self.bases, strict=True))
        coordinates = ModelBasis(splines, self.features, form.offset, form.outputs)
        coordinates.require_memory(form)
        problem, shapes = BasisProblem.of(form, coordinates), self.shapes
        conditions = [
            shape.relaxed(coordinates) if shape else self._stated(index, coordinates)
            for index, shape in enumerate(shapes)
        ]
        margins = [0.0 if s else m for s, m in zip(shapes, self.margins, strict=True)]
        outer = inner = self._attempt(problem, conditions, margins)
        if outer and any(shapes):
            affordable = self._affordable_margins(outer)
            margins = [a if s else m for s, a, m in zip(shapes, affordable, margins, strict=True)]
            pairs = zip(shapes, conditions, strict=True)
            enclosed = [shape.enclosed(coordinates) if shape else own for shape, own in pairs]
            inner = self._attempt(problem, enclosed, margins)
            if inner:
                # The enclosures' multipliers act on the splines alone, which are written exactly.
                triples = zip(shapes, inner.multipliers, outer.multipliers, strict=True)
                inner = inner._replace(multipliers=tuple(0 * b if s else a for s, a, b in triples))
        if not (outer and inner):
            return None
        margins = margins if self.share else [0.0] * len(margins)
        return RefinementRound(form, coordinates, shapes, conditions, outer, inner, margins)

    def _stated(self, index: int, coordinates: ModelBasis) -> Inequalities:
        form, rule = self.form, self.form.constraints[index]
        design = coordinates.at(rule.sites, 1 + index, form.offset.basis[form.spans[1 + index]])
        rest = rule.bound, rule.equal, self.units[index]
        return Inequalities.of(rule.matrix, design, form.outputs, *rest)

    def _attempt(
        self, problem: BasisProblem, conditions: list[Inequalities], margins: list[float]
    ) -> BasisSolution | None:
        """Solve with the margins or, failing that, without. None if neither converges."""
        accuracy = min(_SOLVE_SHARE * self.tol, _COARSEST_SOLVE)
        margins = margins if self.share else [0.0] * len(margins)
        tightened = [each.tightened(m) for each, m in zip(conditions, margins, strict=True)]
        solved = problem.solve(tightened, accuracy, self.settings)
        cut_short = self.settings.expired and solved.error < math.inf
        if solved.error <= math.sqrt(accuracy) or cut_short:
            return solved
        if not any(margins):
            return None
        self.share = 0.0  # There may be no room, as when a model must both rise and fall.
        return self._attempt(problem, conditions, margins)

    def _affordable_margins(self, solved: BasisSolution) -> list[float]:
        """For each shape, the margin that costs its part of the margins' share."""
        shapes = sum(not rule.finite for rule in self.form.constraints)
        margins = []
        for rule, unit, multipliers in zip(
            self.form.constraints, self.units, solved.multipliers, strict=True
        ):
            if rule.finite:
                margins.append(0.0)
                continue
            # Multipliers price a margin only to first order, so it is capped.
            most = 100 * self.share * self.tol * solved.scale * float(np.max(unit))
            budget = self.share * self.tol * abs(solved.value) / shapes
            margins.append(
                min(budget / max(multipliers.sum(), EPS * budget / most), most) if budget else 0.0
            )
        return margins

    def _violated(self, solved: RefinementRound) -> tuple[list[Rule], list[float]]:
        """The rules with more points wherever a shape fails, and by how much each does."""
        rules, violations, model = [], [], None
        for rule in self.form.constraints:
            violation = 0.0
            if isinstance(rule, ShapeRule) and not rule.piecewise:
                model = model or solved.model()
                rule, violation = rule.zoomed(model)
            rules.append(rule)
            violations.append(violation)
        return rules, violations

    def _refine(self, gaps: list[Array], goal: float, rules: list[Rule]) -> None:
        """Add the knots that should bring the pieces' ``gaps`` to the goal, and take the rules."""
        # Cutting a piece into p parts divides its gap by p³, so p ∝ gap^¼ needs the fewest knots.
        total = sum(each.sum() for each in gaps)
        if total > goal:
            if any(self.shapes):
                goal = max(goal, total * _LEAST_GAP_SHARE)
            factor = (2 * sum((each**0.25).sum() for each in gaps) / (goal or math.inf)) ** (1 / 3)
            for k, (basis, own) in enumerate(zip(self.bases, gaps, strict=True)):
                parts = np.ceil(factor * own**0.25).clip(1, 1e9)
                knots = finer_knots(basis.knots, parts, self.cells[k], bool(rules))
                self.bases[k] = replace(basis, knots=knots)
        for k, (cubic, basis) in enumerate(zip(self.cubics, self.bases, strict=True)):
            required, kinks = _required_knots(cubic, [r for r in rules if not r.piecewise])
            beyond = required[(required < basis.knots[0]) | (required > basis.knots[-1])]
            knots = np.unique(np.concatenate([basis.knots, kinks, beyond]))
            self.bases[k] = replace(basis, knots=knots, kinks=np.union1d(basis.kinks, kinks))
        self.form = self._aligned(self.form, rules)
        self.features = [each.moved(self._groups(), self.most_rank) for each in self.features]

    def _aligned(self, form: Form, rules: list[Rule]) -> Form:
        """The form with these rules, and with the splines' shapes lined up with the knots."""
        bases = {cubic.column: basis for cubic, basis in zip(self.cubics, self.bases, strict=True)}
        pairs = zip(self.shapes, rules, strict=True)
        aligned = tuple(shape.rule(bases[shape.column]) if shape else rule for shape, rule in pairs)
        return form.with_constraints(aligned) if rules else form

    def _groups(self) -> list[Sites]:
        """The sites at which the factors are needed."""
        rules = self.form.constraints
        added = (rule.sites.take(slice(0)) if rule.piecewise else rule.sites for rule in rules)
        return [self.form.sites[0], *added]

    def _first_basis(self, form: Form, k: int) -> Splines:
        cubic, cells = self.cubics[k], self.cells[k]
        required, kinks = _required_knots(cubic, form.constraints)
        knots = np.unique(np.concatenate([cubic.anchors, required, cells[[0, -1]]]))
        parts = np.ceil(_FIRST_KNOTS * np.diff(knots) / np.ptp(knots))
        kind = BSplines if k else StateSpace
        return kind(finer_knots(knots, parts, cells, True), kinks, np.array(cubic.anchors))


def _required_knots(cubic: Cubic, rules: Sequence[Rule]) -> tuple[Array, Array]:
    """The knots that some rules need, and those among them at which f″ may jump."""
    knots, kinks = [np.zeros(0)], [np.zeros(0)]
    for rule in rules:
        order = cubic.order(rule.sites)
        if order is not None:
            cells = cubic.cells(rule.sites)
            ends = np.array([cells.min(), cells.max()])
            knots.append(ends)
            if order == 1:
                kinks.append(ends if rule.piecewise else cells)
    return np.unique(np.concatenate(knots + kinks)), np.unique(np.concatenate(kinks))
