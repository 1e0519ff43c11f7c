"""The set of feasible dual points, a box cut by the offset's equalities, and projection on it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg

from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.memory import require_memory
from convexreg._runtime.spans import split_into


@dataclass(frozen=True, eq=False)
class DualSet:
    """The vectors w with lower ≤ w ≤ upper and normals' w = rhs."""

    lower: Array
    upper: Array
    normals: Array
    rhs: Array
    #: Entries to move only as a last resort: the dual objective is very sensitive to them.
    delicate: Array | bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, form: Form) -> "DualSet":
        """The feasible set of a form's dual, for vectors laid out as by ``pack``."""
        lowest, highest = form.loss.slopes(form.y)
        signs = [np.where(rule.equal, np.inf, 0.0) for rule in form.constraints]
        lower = [
            (-form.dual_scale * highest).ravel("F"),
            *(np.full(len(s), -np.inf) for s in signs),
        ]
        upper = [(-form.dual_scale * lowest).ravel("F"), *signs]
        normals, rhs = lift(form, form.offset.normals), np.tile(form.offset.rhs, form.outputs)
        parts = np.concatenate(lower) + 0.0, np.concatenate(upper) + 0.0, normals, rhs
        if not form.loss.separable:
            return SimplexSet(*parts, form.y.shape)
        bends = [
            np.full(len(r.bound), r.piecewise and r.partial.order == 2) for r in form.constraints
        ]
        return cls(*parts, delicate=np.concatenate([np.zeros(form.y.size, bool), *bends]))

    @cached_property
    def _sizes(self) -> Array:
        sizes = np.abs(self.normals)
        return sizes[:, 0] if sizes.shape[1] == 1 else sizes.max(axis=1, initial=0.0)

    def residual(self, w: Array) -> Array:
        """rhs − normals' w, or exactly 0 in the entries where that is only rounding."""
        # A pairwise sum: in BLAS's, the errors of many equal terms all lean the same way.
        missing = self.rhs - np.multiply(self.normals.T, w, order="C").sum(axis=1)
        rounding = 8 * EPS * (np.abs(w) @ self._sizes)
        return np.where(np.abs(missing) <= rounding, 0.0, missing)

    def repair(self, w: Array) -> Array | None:
        """A point of the set near w, or None if none is found.

        Entries at a bound or at zero stay there if the others can make up the difference.
        """
        w = self.clip(w)
        if not self.residual(w).any():
            return w
        for box in self._faces(w):
            # The second projection removes the rounding errors of a long first one.
            point = box._project(box._project(w))
            if not self.residual(point).any():
                return point
        return None

    def clip(self, w: Array) -> Array:
        """The nearest point that meets all but the offset's equalities."""
        return np.clip(w, self.lower, self.upper)

    def _faces(self, w: Array) -> list["DualSet"]:
        pinned = (w == self.lower) | (w == self.upper) | (w == 0) | self.delicate
        lower, upper = np.where(pinned, w, self.lower), np.where(pinned, w, self.upper)
        return [DualSet(lower, upper, self.normals, self.rhs), self]

    def _moving(self, unclipped: Array) -> Array:
        """The Jacobian of ``clip`` times the normals, without its rows of 0."""
        return self.normals[(self.lower < unclipped) & (unclipped < self.upper)]

    def _project(self, w: Array) -> Array:
        """clip(w + normals·μ) with the μ that meets the equalities, by Newton's method."""
        point, unclipped = w, w
        size = (self.normals**2).sum(axis=0).max() or 1.0
        # Several classes make the system singular, so the floor must stay above rounding.
        floor = max(1e-10 / len(w), 64 * EPS) * size * np.eye(len(self.rhs))
        for _ in range(30):
            missing = self.residual(point)
            if not missing.any():
                break
            moving = self._moving(unclipped)
            step = np.linalg.solve(moving.T @ moving + floor, missing)
            direction = self.normals @ step
            length = self._line_search(unclipped, direction, float(self.rhs @ step))
            if length is None:
                return self.clip(unclipped + 2.0**40 * direction)
            unclipped = unclipped + length * direction
            point = self.clip(unclipped)
        return point

    def _line_search(self, start: Array, direction: Array, goal: float) -> float | None:
        """The t at which direction·clip(start + t·direction) reaches ``goal``; None if never."""
        from scipy.optimize import brentq

        def shortfall(t: float) -> float:
            return goal - float(direction @ self.clip(start + t * direction))

        at_start = shortfall(0.0)
        # An overflow can make the shortfall NaN, which brentq refuses.
        if not 0 < at_start < np.inf or abs(shortfall(1.0)) <= 1e-6 * at_start:
            return 1.0
        for end in 16.0 ** np.arange(11):
            if -np.inf < shortfall(end) <= 0:
                return float(brentq(shortfall, 0.0, end, xtol=1e-300, rtol=1e-13, disp=False))
        return None


@dataclass(frozen=True, eq=False)
class SimplexSet(DualSet):
    """The dual set of the multinomial loss, in which each row's entries also sum to 0."""

    #: The rows and outputs that the vector begins with.
    shape: tuple[int, ...]

    def clip(self, w: Array) -> Array:
        own = _zero_sum_below(self._rows(w), self._rows(self.upper))
        return np.concatenate([own.ravel("F"), super().clip(w)[own.size :]])

    def _faces(self, w: Array) -> list[DualSet]:
        return [self]

    def _moving(self, unclipped: Array) -> Array:
        free = self.clip(unclipped) < self.upper
        moving, count = self.normals * free[:, None], self.shape[0] * self.shape[1]
        own, shares = moving[:count].reshape(*self.shape[::-1], -1), self._rows(free).T[:, :, None]
        own -= shares * own.sum(axis=0) / np.maximum(shares.sum(axis=0), 1)
        return moving

    def _rows(self, w: Array) -> Array:
        return w[: self.shape[0] * self.shape[1]].reshape(self.shape, order="F")


def _zero_sum_below(values: Array, upper: Array) -> Array:
    """Project each row on the simplex {x : Σx = 0, x ≤ upper}."""
    held = np.zeros(values.shape, bool)
    while True:
        count = np.maximum((~held).sum(axis=1, keepdims=True), 1)
        point = values - np.where(held, upper, values).sum(axis=1, keepdims=True) / count
        beyond = (point > upper) & ~held
        if not beyond.any():
            return np.where(held, upper, point)
        held |= beyond


def pack(dual: Array, multipliers: tuple[Array, ...], lam: float) -> Array:
    """A dual point as one vector: v, an output at a time, then −multipliers / (2·lam)."""
    return np.concatenate([dual.ravel("F"), *(each / (-2 * lam) for each in multipliers)])


def unpack(form: Form, w: Array) -> tuple[Array, tuple[Array, ...]]:
    if not form.constraints:
        return w.reshape(form.y.shape, order="F"), ()
    dual, *rest = split_into(w, [form.y.size, *(len(rule.bound) for rule in form.constraints)])
    multipliers = tuple(-2 * form.lam * each + 0.0 for each in rest)
    return dual.reshape(form.y.shape, order="F"), multipliers


def lift(form: Form, columns: Array) -> Array:
    """Turn functions' values at the sites into a row for each entry of a packed dual vector.

    Each output gets its own copy of the columns.
    """
    if form.outputs == 1 and not form.constraints:
        return columns
    what = f"An offset for each of {form.outputs:,} outputs that are solved together"
    require_memory(16.0 * columns.size * form.outputs**2, what, "Use a smaller offset")
    rows = [linalg.block_diag(*[columns[span]] * form.outputs) for span in form.spans]
    seen = [rule.read(block) for rule, block in zip(form.constraints, rows[1:], strict=True)]
    return np.vstack([rows[0], *seen])


def feasible_dual(
    form: Form, dual: Array, multipliers: tuple[Array, ...]
) -> tuple[Array, tuple[Array, ...]] | None:
    """A feasible dual point near the given one, or None if none is found."""
    if not (form.loss.separable or form.constraints):
        # Most points need no more, and the equalities of all the outputs at once take much memory.
        upper, frame = -form.dual_scale * form.loss.slopes(form.y)[0], form.offset
        dual = _zero_sum_below(dual, upper)
        equalities = DualSet(upper, upper, frame.normals, frame.rhs)
        if not any(equalities.residual(column).any() for column in dual.T):
            return dual + 0.0, ()
    parts = form.parts()
    repaired = []
    for part, columns in zip(parts, np.hsplit(dual, len(parts)), strict=True):
        w = DualSet.of(part).repair(pack(columns, multipliers, form.lam))
        if w is None:
            return None
        repaired.append(unpack(part, w))
    return np.hstack([columns for columns, _ in repaired]), repaired[0][1]
