"""A form in a finite basis, stated as the objective of ``interior_point``."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.spans import split_into
from convexreg._solvers.base import Settings
from convexreg._solvers.basis.coordinates import ModelBasis
from convexreg._solvers.basis.design import BorderedMatrix
from convexreg._solvers.basis.interior_point import Hinges, PathObjective, SmoothTerm, minimize

_NO_HINGES = Hinges(*np.zeros((5, 0)))


class Inequalities(NamedTuple):
    """design @ θ ≤ bound, with equality in the ``equal`` rows."""

    design: BorderedMatrix
    bound: Array
    equal: Array
    #: The size of a row for a function of size 1.
    unit: Array | float

    @classmethod
    def of(
        cls,
        matrix: sparse.csr_array,
        design: BorderedMatrix,
        outputs: int,
        bound: Array,
        equal: Array,
        unit: Array | float,
    ) -> "Inequalities":
        """matrix @ design @ θ ≤ bound. ``matrix`` is ordered by output, and ``design`` by site."""
        if outputs > 1:
            matrix = matrix[:, np.arange(design.rows).reshape(outputs, -1).T.ravel()]
        return cls(design.combined(matrix), bound, equal, unit)

    def slack(self, theta: Array) -> Array:
        return self.bound - self.design @ theta

    def tightened(self, margin: float) -> "Inequalities":
        """With the bound lowered by the margin, in the rows that a model can change."""
        if not margin:
            return self
        size = self.design.banded + self.design.border.shape[1]
        changeable = self.design.squared() @ np.ones(size) > 0
        return Inequalities(self.design, self.bound - margin * changeable, self.equal, self.unit)


class BasisSolution(NamedTuple):
    theta: Array
    dual: Array
    multipliers: tuple[Array, ...]
    #: The objective, an estimate of its relative excess, and the size of the model's variation.
    value: float
    error: float
    scale: float


@dataclass(frozen=True, eq=False)
class BasisProblem:
    """A form's loss and penalty in a finite basis. Constraints are given to each ``solve``."""

    form: Form
    coordinates: ModelBasis
    root: BorderedMatrix
    rows: BorderedMatrix
    links: sparse.csr_array | None

    @classmethod
    def of(cls, form: Form, coordinates: ModelBasis) -> "BasisProblem":
        rows = coordinates.at(form.sites[0], 0, form.offset.basis[: form.rows])
        return cls(form, coordinates, coordinates.penalty_root(form.lam), rows, coordinates.links())

    def solve(
        self, conditions: list[Inequalities], accuracy: float, settings: Settings
    ) -> BasisSolution:
        form, rows = self.form, self.rows
        beta, scale = _offset_fit(form, settings)
        theta = self.coordinates.of_offset(beta)
        scale = max([scale, *((-c.slack(theta) / c.unit).max(initial=0.0) for c in conditions)])
        scale = float(scale or np.abs(form.y).max() or 1.0)
        u = (rows @ theta).reshape(form.y.shape)
        # How much the loss varies over that scale, as a guess at the start's excess objective.
        around = form.loss.value(form.y, u + scale) + form.loss.value(form.y, u - scale)
        excess = float((form.weights * around).sum()) / 2

        # The rows of G: the loss's hinges, and then the constraints.
        signs = _hinge_signs(form)
        parts = [(rows if sign > 0 else -rows, _hinges(form, sign, scale)) for sign in signs]
        for each in conditions:
            ones = np.ones(len(each.bound))
            lower = np.where(each.equal, -np.inf, 0.0)
            hinges = Hinges(each.bound, lower, np.inf * ones, 0 * ones, scale * each.unit * ones)
            parts.append((each.design, hinges))
        nothing = rows.empty()
        designs, tables = zip(*parts or [(nothing, _NO_HINGES)], strict=True)
        objective = PathObjective(
            self.root,
            self.coordinates.linear_penalty(form.lam),
            SmoothTerm(nothing, lambda u: 0.0, lambda u: (u, u)) if signs else _smooth(form, rows),
            BorderedMatrix.stacked(designs),
            Hinges(*map(np.concatenate, zip(*tables, strict=True))),
            # Pivoting compares the equalities with the loss, so they take its units.
            None if self.links is None else self.links * ((excess or 1.0) / scale**2),
        )
        result = minimize(objective, theta, excess, accuracy, lambda: settings.expired)
        by_part = split_into(result.multipliers, [each.rows for each in designs])
        slopes = sum(map(np.multiply, signs, by_part)) if signs else result.slopes
        dual = np.reshape(slopes, form.y.shape) / (-2 * form.lam) + 0.0
        multipliers = tuple(by_part[len(signs) : len(parts)])
        return BasisSolution(result.theta, dual, multipliers, result.value, result.error, scale)


def _hinge_signs(form: Form) -> list[float]:
    """The signs s for which the loss has a hinge in s·u: one, or both if it has a flat tube."""
    if form.loss.quadratic or not form.loss.piecewise_quadratic:
        return []
    return [1.0, -1.0] if form.loss.dual_pieces(form.y).width else [1.0]


def _hinges(form: Form, sign: float, scale: float) -> Hinges:
    target, lower, upper, width, softness = form.loss.dual_pieces(form.y)
    if width:
        lower, upper = 0.0, upper if sign > 0 else -lower
    q = form.weights
    table = sign * target + width, q * lower, q * upper, softness / q, scale
    return Hinges(*(np.broadcast_to(each, form.y.shape).ravel() for each in table))


def _smooth(form: Form, design: BorderedMatrix) -> SmoothTerm:
    loss, y, q = form.loss, form.y, form.weights

    if loss.quadratic:
        target, weights = y.ravel(), np.repeat(q, form.outputs)
        twice = 2 * weights
        return SmoothTerm(
            design,
            lambda u: float(weights @ (u - target) ** 2),
            lambda u: (twice * (u - target), twice),
        )

    def value(u: Array) -> float:
        return float((q * loss.value(y, u.reshape(y.shape))).sum())

    def derivatives(u: Array) -> tuple[Array, Array]:
        u = u.reshape(y.shape)
        return (q * loss.subdifferential(y, u)[0]).ravel(), (q * loss.curvature(y, u)).ravel()

    return SmoothTerm(design, value, derivatives)


def _offset_fit(form: Form, settings: Settings) -> tuple[Array, float]:
    """An approximate fit β of the free offset alone, and the typical size of its residuals."""
    normals, q = form.offset.normals[: form.rows], form.weights
    if form.loss.piecewise_quadratic:
        pieces = form.loss.dual_pieces(form.y)
        wanted, roots = pieces.target, np.sqrt(q)
        beta = np.linalg.lstsq(roots * normals, roots * wanted)[0]
        spread = math.sqrt((q * (wanted - normals @ beta) ** 2).sum() / q.sum() / form.outputs)
        return beta, max(spread, 2 * float(np.max(pieces.width)))
    smooth = _smooth(form, BorderedMatrix(None, np.kron(normals, np.eye(form.outputs))))
    beta = np.zeros(smooth.design.border.shape[1])
    if len(beta):
        nothing = BorderedMatrix(None, np.zeros((0, len(beta))))
        alone = PathObjective(nothing, 0 * beta, smooth, nothing, _NO_HINGES)
        excess = smooth.value(smooth.design @ beta)
        beta = minimize(alone, beta, excess, 1e-2, lambda: settings.expired).theta
    u = smooth.design @ beta
    return beta, math.sqrt(abs(smooth.value(u)) / max(smooth.derivatives(u)[1].sum(), EPS**4))
