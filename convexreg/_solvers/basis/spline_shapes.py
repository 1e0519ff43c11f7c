"""A shape on a spline, from both sides.

The mean slopes or curvatures between knots relax the shape, and give the dual point. The Bernstein
coefficients of each piece enclose it, and give a model that keeps it everywhere. Knots are added
where the two answers differ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._solvers.basis.b_splines import BSplines
from convexreg._solvers.basis.coordinates import Coordinates
from convexreg._solvers.basis.design import Design
from convexreg._solvers.basis.statement import Conditions
from convexreg.constraints.base import Rule
from convexreg.constraints.shape_rule import Shape, ShapeRule
from convexreg.constraints.spline_regions import SplineRegion
from convexreg.kernels.base import Partial
from convexreg.kernels.section_sums import Cubic
from convexreg.kernels.sites import Sites

#: Coefficients on some sites.
Part = tuple[Sites, Array]


def spline_region(rule: Rule) -> SplineRegion | None:
    region = rule.shape.region if isinstance(rule, ShapeRule) else None
    return region if isinstance(region, SplineRegion) else None


def inside(region: SplineRegion, knots: Array) -> Array:
    return knots[(region.low <= knots) & (knots <= region.high)]


def enclosure(shape: Shape, basis: BSplines, coordinates: Coordinates, unit: float) -> Conditions:
    """The shape's lines on the Bernstein coefficients of each piece."""
    region = shape.region
    assert isinstance(region, SplineRegion)
    column, order = region.partial
    knots = inside(region, basis.knots)
    degree = max(3, int(coordinates.frame.bound.space.degree_along(column, len(region.anchor))))
    degree -= order
    breaks = np.isin(knots, basis.kinks)
    breaks[[0, -1]] = True

    def derivative(x: Array, beyond: int, side: str) -> Design:
        return coordinates.along(column, region.along(x, order + beyond), side)

    def stepped(x: Array, steps: Array, side: str) -> Design:
        both = Design.stacked([derivative(x, 0, side), derivative(x, 1, side)])
        diagonals = [np.ones(both.rows // 2), np.repeat(steps / degree, coordinates.outputs)]
        shape = both.rows // 2, both.rows
        return both.combined(sparse.diags_array(diagonals, offsets=[0, shape[0]], shape=shape))

    # Where φ is smooth, its value at a knot lies between the coefficients on the two sides.
    starts = knots[:-1][breaks[:-1] | (order == 2)]
    parts = [derivative(starts, 0, "right"), derivative(knots[1:][breaks[1:]], 0, "left")]
    if degree > 1:
        parts.append(stepped(knots[:-1], np.diff(knots), "right"))
    if degree > 2:
        parts.append(stepped(knots[1:], -np.diff(knots), "left"))
    design = Design.stacked(parts)
    count = design.rows // coordinates.outputs
    if shape.mix.shape == (1, 1):
        lines = sparse.eye_array(count, format="csr") * shape.mix[0, 0]
    else:
        lines = sparse.kron(sparse.eye_array(count), sparse.csr_array(shape.mix), "csr")
    bound = np.tile(shape.limits, count)
    return Conditions(design.combined(lines), bound, np.zeros(len(bound), bool), unit)


def sections(cubic: Cubic, basis: BSplines, curvatures: Array, row: Array) -> list[Part]:
    """The kernel coefficients, on values and on slopes, of the function with these f″.

    ``curvatures`` is ordered as ``BSplines.curvatures``. The sites' other columns are ``row``'s.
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
    cubic: Cubic, basis: BSplines, theta: Array, present: Sequence[Part], row: Array
) -> list[Part]:
    """Coefficients that turn this term's part of the ``present`` ones into the spline θ.

    Rounding a large coefficient would bend the whole curve, so a second set takes that out again.
    The coefficients of values add up to 0, and so leave the kernel's other terms alone.
    """
    wanted = basis.curvatures @ theta
    parts = sections(cubic, basis, wanted, row)
    rounded, widths = cubic.function(parts), np.diff(basis.knots)[:, None]
    starts = rounded.at(basis.knots[:-1], 2)
    reached = np.vstack([starts, starts + widths * rounded.at(basis.knots[:-1], 3)])
    parts += sections(cubic, basis, wanted - cubic.weight * reached, row)
    for sites, coef in present:
        if (order := cubic.order(sites)) is not None and len(used := np.flatnonzero(coef.any(1))):
            parts.append((_sites(row, cubic.column, cubic.cells(sites)[used], order), -coef[used]))
    # The term's own section at an anchor is 0.
    total = sum(coef.sum(axis=0, keepdims=True) for sites, coef in parts if not sites.partial.order)
    return [*parts, (_sites(row, cubic.column, np.array(cubic.anchors[:1]), 0), -np.asarray(total))]


def with_sections(form: Form, coef: Array, parts: Sequence[Part]) -> tuple[Form, Array]:
    """The form whose shapes also carry these sites, and the coefficients on all its sites."""
    blocks, selections = [[coef[span]] for span in form.spans], list(form.selections)
    for sites, own in parts:
        if len(used := np.flatnonzero(own.any(axis=1))):
            host = next(
                index
                for index, rule in enumerate(form.constraints)
                if isinstance(rule, ShapeRule) and _same_kind(rule.sites.partial, sites.partial)
                if isinstance(rule.sites.points, np.ndarray)
            )
            unread = *selections[host].unread, sites.points[used]
            selections[host] = selections[host]._replace(unread=unread)
            blocks[1 + host].append(own[used])
    return form.selecting(tuple(selections)), np.vstack([own for each in blocks for own in each])


def onto_rows(cubic: Cubic, rows: Sites, part: Part) -> tuple[Array, Part]:
    """For a kernel of one term: the part's coefficients at the training rows, and the others."""
    (sites, coef), cells = part, cubic.cells(rows)
    _, here, there = np.intersect1d(cells, cubic.cells(sites), return_indices=True)
    moved, left = np.zeros((len(rows), coef.shape[1])), coef.copy()
    moved[here], left[there] = coef[there], 0.0
    return moved, (sites, left)


def _same_kind(first: Partial, second: Partial) -> bool:
    return first == second or not (first.order or second.order)


def _sites(row: Array, column: int, cells: Array, order: int) -> Sites:
    points = np.tile(row, (len(cells), 1))
    points[:, column] = cells
    return replace(Sites(points), partial=Partial(column, order)) if order else Sites(points)
