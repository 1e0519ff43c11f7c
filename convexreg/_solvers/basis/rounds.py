"""Solving in finite bases, with finer knots and places in each round until the gap is small."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._runtime.arrays import EPS, Array, dense
from convexreg._solvers.base import Settings
from convexreg._solvers.basis import spline_shapes
from convexreg._solvers.basis.b_splines import BSplines, finer_knots
from convexreg._solvers.basis.coordinates import Coordinates, Features
from convexreg._solvers.basis.spline_shapes import inside, spline_region
from convexreg._solvers.basis.statement import Conditions, Solved, Statement
from convexreg.constraints.base import Fitted, Rule
from convexreg.constraints.shape_rule import ShapeRule
from convexreg.kernels.section_sums import Cubic, split_cubics

_MOST_ROUNDS, _MOST_OFFERS = 60, 3
# Rounds that may pass with no progress before the shape is bought with a wider margin.
_PATIENCE = 3
_FIRST_KNOTS = 48
# The shares of the tolerance that go to the shapes' margins, the knots and the interior point.
_MARGIN_SHARE, _KNOT_SHARE, _SOLVE_SHARE = 0.4, 0.3, 0.02
# The interior point's own accuracy is kept within this range, so that its dual point is sharp.
_ROUGHEST_SOLVE = 1e-8


@dataclass(frozen=True, eq=False)
class Round:
    """One solve. Where a spline has a shape, ``inner`` keeps it and ``outer`` relaxes it."""

    form: Form
    coordinates: Coordinates
    conditions: list[Conditions]
    outer: Solved
    inner: Solved
    margins: list[float]

    @cached_property
    def candidate(self) -> Candidate:
        form, inner, splines = self.form, self.inner, self.coordinates.splines
        shaped = {r.partial.column for r in map(spline_region, form.constraints) if r}
        exact = [k for k, (cubic, _) in enumerate(splines) if cubic.column in shaped]
        coef = form.expand(inner.dual, inner.multipliers)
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
            places, gaps = (
                [difference.knots[:-1]],
                [form.lam * cubic.weight * difference.energies()],
            )
            for rule, rows, forces, margin in zip(
                form.constraints, self.conditions, outer.multipliers, self.margins, strict=True
            ):
                if (region := spline_region(rule)) and region.partial.column == cubic.column:
                    ends = rule.selection.places
                    shares = forces * np.abs(rows.slack(self.inner.theta) - margin) / 2
                    places += [
                        np.nextafter(ends[:, 0], ends[:, -1] - (ends.shape[1] == 1) * np.inf)
                    ]
                    places += [
                        np.nextafter(ends[:, -1], ends[:, 0] + (ends.shape[1] == 1) * np.inf)
                    ]
                    gaps += [shares, shares]
            piece = np.searchsorted(basis.knots[1:-1], np.concatenate(places), "right")
            found.append(np.bincount(piece, np.concatenate(gaps), len(basis.knots) - 1))
        return found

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


class Rounds:
    """The state of one solve: the knots, the factors, the shapes' places and their margins."""

    def __init__(self, form: Form, settings: Settings, most_rank: int) -> None:
        self.settings, self.most_rank = settings, most_rank
        self.cubics, others = split_cubics(form.kernel, form.gram.X.shape[1])
        self.cells = [np.unique(cubic.cells(form.sites[0])) for cubic in self.cubics]
        self.bases = [
            _first_basis(form, *pair) for pair in zip(self.cubics, self.cells, strict=True)
        ]
        self.form = self._placed(form, [_on_grid(rule, form) for rule in form.constraints])
        self.features = [Features.of(t.kernel, self._groups(), most_rank) for t in others]
        self.units = [_unit(form, rule) for rule in form.constraints]
        self.margins = [0.0] * len(form.constraints)
        #: The tolerance to aim for, and the margins' share of it, which is 0 if there is no room.
        self.tol, self.share = settings.tol, _MARGIN_SHARE

    def candidates(self) -> Iterator[Candidate]:
        offers, least, idle, best = 0, math.inf, 0, None
        for number in range(_MOST_ROUNDS):
            self.settings.tell(f"basis: round {number}, {self.form.size - self.form.rows:,} places")
            if not (solved := self._solved()):
                break
            size, gaps = abs(solved.inner.value), solved.knot_gaps()
            pairs = zip(solved.margins, solved.outer.multipliers, strict=True)
            gap = sum(each.sum() for each in gaps) + sum(m * forces.sum() for m, forces in pairs)
            rules, dips = self._searched(solved)
            if not any(dips) and (best is None or gap < best[0]):
                best = gap, solved
            if not any(dips) and gap <= (_MARGIN_SHARE + 1.5 * _KNOT_SHARE) * self.tol * size:
                yield solved.candidate
                best, offers, self.tol = (0.0, None), offers + 1, self.tol / 8
            cost = (
                gap
                + sum(dip / unit for dip, unit in zip(dips, map(np.max, self.units), strict=True))
                * size
                / solved.inner.scale
            )
            least, idle = min(least, cost), 0 if cost < 0.8 * least else idle + 1
            if (
                offers == _MOST_OFFERS
                or self.settings.expired
                or idle > _PATIENCE * (1 + 2 * any(dips))
            ):
                break
            self.margins = self._affordable(solved.outer)
            if (
                idle >= _PATIENCE and self.share
            ):  # The shape comes first; the gap says what it cost.
                wider = np.add(solved.margins, 1.5 * np.array(dips))
                self.margins = np.maximum(self.margins, wider).tolist()
            self._refine(gaps, _KNOT_SHARE * self.tol * size, rules)
        if best is None:
            yield solved.candidate if solved else Candidate.zero(self.form)
        elif best[1]:
            yield best[1].candidate

    def _solved(self) -> Round | None:
        """The next round, or None if the conditions seem to leave no model."""
        form, splines = self.form, list(zip(self.cubics, self.bases, strict=True))
        coordinates = Coordinates(splines, self.features, form.offset, form.outputs)
        coordinates.require_room(form)
        statement, conditions = Statement.of(form, coordinates), []
        regions = [spline_region(rule) for rule in form.constraints]
        for index, (rule, region) in enumerate(zip(form.constraints, regions, strict=True)):
            if region:
                design = coordinates.along(region.partial.column, rule.sites)
            else:
                design = coordinates.at(
                    rule.sites, 1 + index, form.offset.basis[form.spans[1 + index]]
                )
            rest = rule.bound, rule.equal, self.units[index]
            conditions.append(Conditions.of(rule.matrix, design, form.outputs, *rest))
        margins = [0.0 if r else m for r, m in zip(regions, self.margins, strict=True)]
        outer = inner = self._attempt(statement, conditions, margins)
        if outer and any(regions):
            affordable = self._affordable(outer)
            margins = [a if r else m for r, a, m in zip(regions, affordable, margins, strict=True)]
            enclosed = [self._enclosed(i, coordinates, each) for i, each in enumerate(conditions)]
            if inner := self._attempt(statement, enclosed, margins):
                # The enclosures' multipliers act on the splines alone, which are written exactly.
                triples = zip(regions, inner.multipliers, outer.multipliers, strict=True)
                inner = inner._replace(multipliers=tuple(0 * b if r else a for r, a, b in triples))
        if not (outer and inner):
            return None
        margins = margins if self.share else [0.0] * len(margins)
        return Round(form, coordinates, conditions, outer, inner, margins)

    def _attempt(
        self, statement: Statement, conditions: list[Conditions], margins: list[float]
    ) -> Solved | None:
        accuracy = min(_SOLVE_SHARE * self.tol, _ROUGHEST_SOLVE)
        margins = margins if self.share else [0.0] * len(margins)
        tightened = [each.tightened(m) for each, m in zip(conditions, margins, strict=True)]
        solved = statement.solve(tightened, accuracy, self.settings)
        if solved.error <= math.sqrt(accuracy) or (
            self.settings.expired and solved.error < math.inf
        ):
            return solved
        if not any(margins):
            return None
        self.share = 0.0  # There may be no room, as when a model must both rise and fall.
        return self._attempt(statement, conditions, margins)

    def _enclosed(self, index: int, coordinates: Coordinates, relaxed: Conditions) -> Conditions:
        rule = self.form.constraints[index]
        if not (region := spline_region(rule)):
            return relaxed
        assert isinstance(rule, ShapeRule)
        if region.unreached() or not region.partial.order:
            return spline_shapes.enclosure(
                rule.shape, self._basis(rule), coordinates, self.units[index]
            )
        return relaxed.none()

    def _affordable(self, solved: Solved) -> list[float]:
        """For each shape, the margin that costs its part of the margins' share."""
        shapes = sum(not rule.finite for rule in self.form.constraints)
        margins = []
        for rule, unit, forces in zip(
            self.form.constraints, self.units, solved.multipliers, strict=True
        ):
            if rule.finite:
                margins.append(0.0)
                continue
            # A small force holds only for a small margin: a larger one meets new resistance.
            most = 100 * self.share * self.tol * solved.scale * float(np.max(unit))
            spend = self.share * self.tol * abs(solved.value) / shapes
            margins.append(
                min(spend / max(forces.sum(), EPS * spend / most), most) if spend else 0.0
            )
        return margins

    def _searched(self, solved: Round) -> tuple[list[Rule], list[float]]:
        """The rules with more places wherever a shape fails, and by how much each does."""
        rules, dips, model = [], [], None
        for rule in self.form.constraints:
            dip = 0.0
            if isinstance(rule, ShapeRule) and not spline_region(rule):
                model = model or solved.model()
                rule, dip = rule.zoomed(model)
            rules.append(rule)
            dips.append(dip)
        return rules, dips

    def _refine(self, gaps: list[Array], goal: float, rules: list[Rule]) -> None:
        # Cutting a piece into p parts divides its gap by p³. These cuts need the fewest knots.
        if sum(each.sum() for each in gaps) > goal:
            factor = (2 * sum((each**0.25).sum() for each in gaps) / (goal or math.inf)) ** (1 / 3)
            for k, (basis, own) in enumerate(zip(self.bases, gaps, strict=True)):
                parts = np.ceil(factor * own**0.25).clip(1, 1e9)
                knots = finer_knots(basis.knots, parts, self.cells[k], bool(rules))
                self.bases[k] = replace(basis, knots=knots)
        self.form = self._placed(self.form, rules)
        for k, (cubic, basis) in enumerate(zip(self.cubics, self.bases, strict=True)):
            if len(required := np.setdiff1d(_kinks(self.form, cubic), basis.kinks)):
                kinks = np.union1d(basis.kinks, required)
                self.bases[k] = replace(basis, knots=np.union1d(basis.knots, kinks), kinks=kinks)
        self.features = [each.moved(self._groups(), self.most_rank) for each in self.features]

    def _placed(self, form: Form, rules: list[Rule]) -> Form:
        """The form with these rules, and with the splines' shapes lined up with the knots."""
        for index, rule in enumerate(rules):
            if (region := spline_region(rule)) and isinstance(rule, ShapeRule):
                places = region.places_on(inside(region, self._basis(rule).knots))
                rules[index] = rule.shape.everywhere_at(places)
        return form.with_constraints(tuple(rules)) if rules else form

    def _basis(self, rule: Rule) -> BSplines:
        region = spline_region(rule)
        assert region
        return self.bases[[cubic.column for cubic in self.cubics].index(region.partial.column)]

    def _groups(self) -> list:
        """The sites at which the factors are needed."""
        rules = self.form.constraints
        added = (rule.sites.take(slice(0)) if spline_region(rule) else rule.sites for rule in rules)
        return [self.form.sites[0], *added]


def _on_grid(rule: Rule, form: Form) -> Rule:
    if isinstance(rule, ShapeRule) and not spline_region(rule):
        return rule.shape.everywhere_at(rule.shape.region.grid(form.kernel))
    return rule


def _unit(form: Form, rule: Rule) -> Array | float:
    """The size of a rule's rows for a function of size 1."""
    if not isinstance(rule, ShapeRule):
        return np.maximum(abs(rule.matrix).sum(axis=1), EPS)
    column, order = rule.shape.region.at(rule.selection.places[:1]).partial
    return float(np.ptp(dense(form.gram.X[:, [column]])) or 1.0) ** -order


def _kinks(form: Form, cubic: Cubic) -> Array:
    """Where f″ may jump: at the ends of a shape's interval, and where a slope is stated."""
    found = [np.zeros(0)]
    for rule in form.constraints:
        if cubic.order(rule.sites) == 1:
            region = spline_region(rule)
            found.append(np.array([region.low, region.high]) if region else cubic.cells(rule.sites))
    return np.unique(np.concatenate(found))


def _first_basis(form: Form, cubic: Cubic, cells: Array) -> BSplines:
    regions = [r for r in map(spline_region, form.constraints) if r]
    ends = [(r.low, r.high) for r in regions if r.partial.column == cubic.column]
    reached = [cubic.cells(s) for s in form.sites if cubic.order(s) is not None]
    extremes = [(each.min(), each.max()) for each in reached]
    kinks = _kinks(form, cubic)
    knots = np.unique(np.concatenate([cubic.anchors, kinks, *ends, *extremes], axis=None))
    parts = np.ceil(_FIRST_KNOTS * np.diff(knots) / np.ptp(knots))
    return BSplines(finer_knots(knots, parts, cells, True), kinks, np.array(cubic.anchors))
