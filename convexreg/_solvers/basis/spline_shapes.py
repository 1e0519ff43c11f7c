"""A shape on a spline, bracketed by a relaxation and a restriction.

The relaxation constrains only the mean slope or curvature between knots, and gives the dual point.
The restriction constrains each piece's Bernstein coefficients, and gives a model that keeps the
shape everywhere. Knots are added where the two answers differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import sparse

from convexreg._form.form import Form
from convexreg._formulas.partials import Partial
from convexreg._gram.section_sums import Cubic
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array
from convexreg._shapes.rule import Rule
from convexreg._shapes.shape_rule import Shape, ShapeRule
from convexreg._shapes.spline_regions import SplineRegion, Tap
from convexreg._solvers.basis.b_splines import Side, Splines
from convexreg._solvers.basis.coordinates import ModelBasis
from convexreg._solvers.basis.design import BorderedMatrix
from convexreg._solvers.basis.statement import Inequalities

#: Some sites, and the coefficients of the kernel's sections there.
Sections = tuple[Sites, Array]


@dataclass(frozen=True, eq=False)
class SplineShape:
    """A ``piecewise`` rule's shape, in the coordinates of its spline."""

    shape: Shape
    region: SplineRegion
    unit: float

    @classmethod
    def of(cls, rule: Rule, form: Form) -> "SplineShape | None":
        if not rule.piecewise:
            return None
        shape = cast(ShapeRule, rule).shape
        return cls(shape, cast(SplineRegion, shape.region), cast(float, rule.unit(form.gram.X)))

    @property
    def column(self) -> int:
        return self.region.partial.column

    def rule(self, basis: Splines) -> Rule:
        return self.shape.everywhere_at(self._locations(basis))

    def relaxed(self, coordinates: ModelBasis) -> Inequalities:
        """The relaxation: inequalities on the mean slope or curvature between knots."""
        locations = self._locations(coordinates.spline_on(self.column))
        return self._conditions([self.region.means(locations)], coordinates)

    def enclosed(self, coordinates: ModelBasis) -> Inequalities:
        """The restriction: inequalities on Bernstein coefficients, which imply the shape."""
        basis, space = coordinates.spline_on(self.column), coordinates.frame.bound.space
        degree = max(3, int(space.degree_along(self.column, len(self.region.anchor))))
        sums = self.region.enclosure(self._knots(basis), basis.kinks, degree)
        return self._conditions(sums or [[Tap(1.0, np.zeros(0))]], coordinates)

    def _knots(self, basis: Splines) -> Array:
        return basis.knots[(self.region.low <= basis.knots) & (basis.knots <= self.region.high)]

    def _locations(self, basis: Splines) -> Array:
        return self.region.locations_on(self._knots(basis))

    def _conditions(self, sums: list[list[Tap]], coordinates: ModelBasis) -> Inequalities:
        order, outputs = self.region.partial.order, coordinates.outputs

        def summed(taps: list[Tap]) -> BorderedMatrix:
            terms = [
                coordinates.along(
                    self.column, self.region.along(x, order + slope), cast(Side, side)
                )
                for _, x, side, slope in taps
            ]
            weights = [np.repeat(np.broadcast_to(t.weight, t.x.shape), outputs) for t in taps]
            return BorderedMatrix.stacked(terms).combined(_side_by_side(np.array(weights)))

        design = BorderedMatrix.stacked([summed(taps) for taps in sums])
        count = design.rows // outputs
        lines = sparse.kron(sparse.csr_array(self.shape.mix), sparse.eye_array(count), "csr")
        bound = np.repeat(self.shape.limits, count)
        return Inequalities.of(lines, design, outputs, bound, np.zeros(len(bound), bool), self.unit)


def _side_by_side(diagonals: Array) -> sparse.csr_array:
    """[diag(d_1), diag(d_2), ...], for the rows d_k."""
    count, size = diagonals.shape
    columns = np.arange(diagonals.size).reshape(count, size).T.ravel()
    entries = diagonals.T.ravel(), columns, count * np.arange(size + 1)
    return sparse.csr_array(entries, shape=(size, diagonals.size))


def sections(cubic: Cubic, basis: Splines, curvatures: Array, row: Array) -> list[Sections]:
    """The kernel coefficients, on values and on slopes, of the function with these f″.

    ``curvatures`` is ordered as ``Splines.curvatures``. The sites' other columns are ``row``'s.
    """
    starts, ends = np.split(curvatures / cubic.weight, 2)
    zeros = np.zeros((1, curvatures.shape[1]))
    falls = np.vstack([zeros, ends]) - np.vstack([starts, zeros])
    kinked = np.isin(basis.knots, basis.kinks)
    # Elsewhere f″ is continuous, and 0 at the ends: what differs there is rounding.
    starts, ends = starts.copy(), ends - falls[1:] * ~kinked[1:, None]
    starts[0] *= kinked[0]
    jumps = np.diff((ends - starts) / np.diff(basis.knots)[:, None], axis=0, prepend=0, append=0)
    values = _sites(row, cubic.column, basis.knots, 0), jumps
    return [values, (_sites(row, cubic.column, basis.knots[kinked], 1), falls[kinked])]


def exact_sections(
    cubic: Cubic, basis: Splines, theta: Array, present: Sequence[Sections], row: Array
) -> list[Sections]:
    """Coefficients that turn this term's part of the ``present`` ones into the spline θ.

    Rounding a large coefficient changes the whole curve, so a second set cancels that error.
    The coefficients of values add up to 0, and so leave the kernel's other terms alone.
    """
    wanted = basis.curvatures @ theta
    parts = sections(cubic, basis, wanted, row)
    rounded, widths = cubic.function(parts), np.diff(basis.knots)[:, None]
    starts = rounded.at(basis.knots[:-1], 2)
    reached = np.vstack([starts, starts + widths * rounded.at(basis.knots[:-1], 3)])
    parts += sections(cubic, basis, wanted - cubic.weight * reached, row)
    for sites, coef in present:
        order, used = cubic.order(sites), np.flatnonzero(coef.any(axis=1))
        if order is not None and len(used):
            parts.append((_sites(row, cubic.column, cubic.cells(sites)[used], order), -coef[used]))
    # The term's own section at an anchor is 0.
    total = sum(coef.sum(axis=0, keepdims=True) for sites, coef in parts if not sites.partial.order)
    return [*parts, (_sites(row, cubic.column, np.array(cubic.anchors[:1]), 0), -np.asarray(total))]


def with_sections(form: Form, coef: Array, parts: Sequence[Sections]) -> tuple[Form, Array]:
    """Add these sites to a shape that reads the same derivative. Gives the form and its coef."""
    blocks, selections = [[coef[span]] for span in form.spans], list(form.selections)
    for sites, own in parts:
        used = np.flatnonzero(own.any(axis=1))
        if len(used):
            host = next(
                index
                for index, rule in enumerate(form.constraints)
                if not rule.finite and _same_kind(rule.sites.partial, sites.partial)
                if not sparse.issparse(rule.sites.points)
            )
            unread = *selections[host].unread, sites.points[used]
            selections[host] = selections[host]._replace(unread=unread)
            blocks[1 + host].append(own[used])
    return form.selecting(tuple(selections)), np.vstack([own for each in blocks for own in each])


def onto_rows(cubic: Cubic, rows: Sites, part: Sections) -> tuple[Array, Sections]:
    """For a kernel of one term: split coefficients into those on training rows, and the rest."""
    sites, coef = part
    _, here, there = np.intersect1d(cubic.cells(rows), cubic.cells(sites), return_indices=True)
    moved, left = np.zeros((len(rows), coef.shape[1])), coef.copy()
    moved[here], left[there] = coef[there], 0.0
    return moved, (sites, left)


def _same_kind(first: Partial, second: Partial) -> bool:
    return first == second or not (first.order or second.order)


def _sites(row: Array, column: int, cells: Array, order: int) -> Sites:
    points = np.tile(row, (len(cells), 1))
    points[:, column] = cells
    return replace(Sites(points), partial=Partial(column, order)) if order else Sites(points)
