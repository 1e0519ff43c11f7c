"""The dual of every piecewise-quadratic loss, with any offset and linear constraints:

    minimize    ½ w'(K + absorbed·absorbed' + diag(ridge))w − target·w + width·|w|
    subject to  lower ≤ w ≤ upper,  normals'w = rhs

w has an entry for each row and each constraint. The equalities come from the free part of the
offset, and their multipliers β are its coefficients. ``absorbed`` is the offset's penalized part.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import get_blas_funcs

from convexreg._form.candidate import Candidate
from convexreg._form.dual_set import DualSet, lift, pack, unpack
from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.dual.operators import Entries, ScaledGram, gram_of


@dataclass(frozen=True, eq=False)
class DualProgram:
    #: K.
    matrix: Entries
    #: The rows of K that the variables stand for; None is all of them.
    index: Array | None
    norms: Array
    absorbed: Array
    ridge: Array
    target: Array
    width: Array
    feasible: DualSet

    @classmethod
    def of(cls, form: Form) -> "DualProgram":
        pieces = form.loss.dual_pieces(form.y)
        nothing = [np.zeros(len(rule.bound)) for rule in form.constraints]

        def packed(values: Array | float, rest: list[Array]) -> Array:
            return np.concatenate([np.broadcast_to(values, form.y.shape).ravel("F"), *rest])

        matrix = gram_of(form)
        return cls(
            matrix,
            None,
            matrix.norms,
            lift(form, form.offset.absorbed),
            packed(pieces.softness / form.dual_scale, nothing),
            packed(pieces.target, [rule.bound for rule in form.constraints]),
            packed(pieces.width, nothing),
            DualSet.of(form),
        )

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def keeps_sum(self) -> bool:
        """Whether the only equality is on the sum of w, as under an intercept."""
        normals = self.feasible.normals
        return normals.shape[1] == 1 and bool(np.ptp(normals) <= 1e-13 * np.abs(normals).max())

    @cached_property
    def scale(self) -> float:
        """The size of the differences that matter among the gradient's entries."""
        typical = float(np.mean(self.norms**2))
        if self.target.any():
            normals = self.feasible.normals
            if self.keeps_sum:
                centre = np.median(self.target)
            else:
                centre = normals @ np.linalg.lstsq(normals, self.target)[0]
            spread = float(np.abs(self.target - centre).mean())
            largest = float(np.abs(self.target).max())
            return spread if spread > 64 * EPS * largest else largest
        # With no targets, the gradient is K·w, whose size follows from that of the box.
        ends = np.abs([self.feasible.lower, self.feasible.upper])
        largest = float(ends[np.isfinite(ends)].max(initial=0.0))
        return 0.05 * typical * largest * len(self) ** 0.5 or 1.0

    @cached_property
    def curvature(self) -> float:
        """A typical diagonal entry of the Hessian."""
        diagonal = self.norms**2 + self.ridge
        return _median(diagonal[diagonal > 0]) if diagonal.any() else 1.0

    @cached_property
    def negligible_curvature(self) -> float:
        """The curvature below which crossing the whole box hardly changes the slopes."""
        widths = self.feasible.upper - self.feasible.lower
        total = float(widths[np.isfinite(widths)].sum())
        return self.scale / total if total > 0 else 0.0

    def equilibrated(self) -> tuple["DualProgram", Array]:
        """The program in w / units, whose Hessian has a nearly even diagonal; and those units."""
        diagonal = self.norms**2 + self.ridge + (self.absorbed**2).sum(axis=1)
        ratios = diagonal / self.curvature
        # The penalty on the equalities will add to the diagonal, in proportion to these.
        squares = (self.feasible.normals**2).sum(axis=1)
        both = (ratios > 0) & (squares > 0)
        if both.any():
            ratios = np.maximum(ratios, squares / _median(squares[both] / ratios[both]))
        ratios[ratios == 0] = 1.0
        # Powers of two leave the bounds exact.
        units = 2.0 ** np.round(-np.log2(ratios.clip(1e-30, 1e30)) / 2)
        if units.max() <= 2 * units.min():
            return self, np.ones(len(self))
        feasible, column = self.feasible, units[:, None]
        scaled = replace(
            self,
            matrix=ScaledGram(self.matrix, units),
            norms=self.norms * units,
            absorbed=self.absorbed * column,
            ridge=self.ridge * units**2,
            target=self.target * units,
            width=self.width * units,
            feasible=DualSet(
                feasible.lower / units,
                feasible.upper / units,
                feasible.normals * column,
                feasible.rhs,
            ),
        )
        return scaled, units

    def numbers(self, variables: Array | None) -> Array | None:
        """The rows of K that some variables stand for."""
        if variables is None or self.index is None:
            return self.index if variables is None else variables
        return self.index[variables]

    def block(
        self, rows: Array | None, columns: Array | None, dtype: DTypeLike = np.float64
    ) -> Array:
        """Entries of K + absorbed·absorbed'."""
        entries = self.matrix.block(self.numbers(rows), self.numbers(columns), dtype)
        if not (self.absorbed.size and entries.size):
            return entries
        # BLAS adds the product in place, where numpy would first make a second matrix.
        gemm = get_blas_funcs("gemm", dtype=entries.dtype)
        left, right = self._absorbed(rows), self._absorbed(columns)
        return gemm(1.0, right, left.T, 1.0, entries.T, overwrite_c=True).T

    def response(self, rows: Array | None, moved: Array, change: Array, dtype: DTypeLike) -> Array:
        """The change in the gradient at ``rows`` when the variables ``moved`` change.

        ``rows`` is None for all variables, or else holds none of those that moved.
        """
        columns = moved if self.index is None else self.index[moved]
        values = self.matrix.product(self.numbers(rows), columns, change, dtype)
        if self.absorbed.size:
            values += self._absorbed(rows).dot(change @ self.absorbed[moved])
        if rows is None:
            values[moved] += self.ridge[moved] * change
        return values

    def _absorbed(self, variables: Array | None) -> Array:
        return self.absorbed if variables is None else self.absorbed.take(variables, axis=0)

    def gradient(self, w: Array, dtype: DTypeLike = np.float64) -> Array:
        """The gradient of the smooth part."""
        support = np.flatnonzero(w)
        values = self.matrix.product(None, support, w[support], dtype) if support.size else 0.0
        return values + self.gradient_without_kernel(w)

    def gradient_without_kernel(self, w: Array) -> Array:
        return self.absorbed @ (w @ self.absorbed) + self.ridge * w - self.target

    def rounding(self, w: Array, beta: Array) -> Array:
        """The rounding error of each entry of gradient + normals·β."""
        sizes = self.norms + np.abs(self.absorbed).sum(axis=1)
        terms = np.abs(self.target) + np.abs(self.feasible.normals) @ np.abs(beta)
        return EPS * (sizes * (sizes @ np.abs(w)) + terms + self.ridge * np.abs(w))

    def slopes(self, w: Array, gradient: Array) -> tuple[Array, Array]:
        """The objective's slope just above and just below each variable; infinite at a bound."""
        above = below = gradient
        if self.has_width:
            above = gradient + np.where(w >= 0, self.width, -self.width)
            below = gradient + np.where(w > 0, self.width, -self.width)
        above = np.where(w < self.feasible.upper, above, np.inf)
        return above, np.where(w > self.feasible.lower, below, -np.inf)

    def violation(self, w: Array, gradient: Array) -> float:
        """The largest KKT violation, for a gradient that includes normals·β."""
        above, below = self.slopes(w, gradient)
        return float(max(-above.min(), below.max(), 0.0))

    @cached_property
    def has_width(self) -> bool:
        return bool(self.width.any())

    def is_free(self, w: Array) -> Array:
        """Which variables are away from their bounds and from the kink of |w|."""
        inside = (self.feasible.lower < w) & (w < self.feasible.upper)
        return inside & ((w != 0) | (self.width == 0))

    def count_free(self, w: Array) -> int:
        return int(np.count_nonzero(self.is_free(w)))

    def restricted(self, variables: Array, w: Array) -> "DualProgram":
        """The program in some variables, the others staying at w. Callers carry the gradient."""
        whole = self.feasible
        normals = whole.normals[variables]
        rhs = whole.residual(w) + w[variables] @ normals
        return replace(
            self,
            index=self.numbers(variables),
            norms=self.norms[variables],
            absorbed=self.absorbed[variables],
            ridge=self.ridge[variables],
            target=self.target[variables],
            width=self.width[variables],
            feasible=DualSet(whole.lower[variables], whole.upper[variables], normals, rhs),
        )


def fill_in_turn(rooms: Array, amount: float) -> Array:
    """Share out an amount in order, filling each of ``rooms`` before the next."""
    rooms = np.minimum(rooms, amount)
    return np.clip(amount - (np.cumsum(rooms) - rooms), 0.0, rooms)


def _median(values: Array) -> float:
    """The upper median, in a tenth of ``np.median``'s time on short arrays."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle])


def why_no_program(form: Form) -> str | None:
    if not form.loss.piecewise_quadratic:
        return f"SMO needs a piecewise-quadratic loss, got {form.loss!r}"
    if not all(rule.linear for rule in form.constraints):
        return "SMO needs the constraints to be linear"
    return None


def to_candidate(form: Form, w: Array, beta: Array) -> Candidate:
    dual, multipliers = unpack(form, w.copy())
    return Candidate.from_dual(form, dual, beta.reshape(form.outputs, -1).T, multipliers)


def from_candidate(start: Candidate) -> Array:
    return pack(start.dual, start.multipliers, start.lam)
