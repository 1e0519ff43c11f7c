"""Losses whose parameters differ from row to row, as those of a compiled program do.

They hold a column of parameters for one form's rows, so they take all those rows at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import spans_of
from convexreg.losses.base import Loss, Pieces
from convexreg.losses.piecewise import PiecewiseQuadratic


class Curve(IntEnum):
    """The smooth function that a row applies, if any."""

    NONE = 0
    LOGISTIC = 1
    EXPONENTIAL = 2


class _OfCompiledRows:
    has_expression: ClassVar[bool] = False

    @property
    def is_uniform(self) -> bool:
        return False

    def expression(self, y: Array, u: Any) -> Any:
        raise NotImplementedError("CVXPY's solvers take the program as the user wrote it")

    def __repr__(self) -> str:
        return "the program's losses"


@dataclass(frozen=True, eq=False, repr=False)
class PiecewiseRows(_OfCompiledRows, PiecewiseQuadratic):
    """A piecewise-quadratic loss whose coefficients differ by row; see ``Pieces``."""

    lower: Array
    upper: Array
    width: Array | float
    softness: Array | float

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, self.lower, self.upper, self.width, self.softness)

    @cached_property
    def is_uniform(self) -> bool:
        shared = np.ndim(self.width) == np.ndim(self.softness) == 0
        return shared and bool((self.lower < self.upper).all())

    @cached_property
    def smooth(self) -> bool:
        return bool(np.all((self.softness > 0) | (self.lower == self.upper)))

    @property
    def targets(self) -> str:  # type: ignore[override]
        """ "real", as for regression, if no row's loss is flat on one side; else "none".

        The solvers then expect nearly every row to be a support vector.
        """
        return "real" if ((self.lower < 0) & (self.upper > 0)).all() else "none"


@dataclass(frozen=True, eq=False, repr=False)
class SmoothRows(_OfCompiledRows, Loss):
    """base(labels, t) + tilt·t, where t = scale·(u − y)."""

    base: Loss
    labels: Array
    scale: Array
    tilt: Array
    strictly_convex = True
    link = "log"

    def value(self, y: Array, u: Array) -> Array:
        t = self.scale * (u - y)
        return self.base.value(self.labels, t) + self.tilt * t

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        own = self.base.subdifferential(self.labels, self.scale * (u - y))[0]
        slope = self.scale * (own + self.tilt)
        return slope, slope

    def curvature(self, y: Array, u: Array) -> Array:
        return self.scale**2 * self.base.curvature(self.labels, self.scale * (u - y))

    def slopes(self, y: Array) -> tuple[Array, Array]:
        first, second = (self.scale * (end + self.tilt) for end in self.base.slopes(self.labels))
        return np.minimum(first, second), np.maximum(first, second)

    def conjugate(self, y: Array, a: Array) -> Array:
        return a * y + self.base.conjugate(self.labels, self._base_slope(a))

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        import cvxpy as cp

        labels, scale, tilt = (
            each.reshape(a.shape) for each in (self.labels, self.scale, self.tilt)
        )
        return cp.multiply(y, a) + self.base.conjugate_expression(labels, a / scale - tilt)

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        return self.base.fenchel_young_gap(self.labels, self.scale * (u - y), self._base_slope(a))

    def _base_slope(self, a: Array) -> Array:
        # A slope at the end of its range may land a rounding error outside the base's.
        return np.clip(a / self.scale - self.tilt, *self.base.slopes(self.labels))


@dataclass(frozen=True, eq=False, repr=False)
class BlockLoss(_OfCompiledRows, Loss):
    """A loss for each block of rows, one block after another."""

    losses: tuple[Loss, ...]
    sizes: tuple[int, ...]
    link = "log"

    @cached_property
    def blocks(self) -> list[tuple[Loss, slice]]:
        return list(zip(self.losses, spans_of(self.sizes), strict=True))

    @property
    def smooth(self) -> bool:
        return all(loss.smooth for loss in self.losses)

    @property
    def has_level_ranges(self) -> bool:
        return all(loss.has_level_ranges for loss in self.losses)

    @property
    def has_quadratic_model(self) -> bool:
        return all(loss.has_quadratic_model for loss in self.losses)

    def piecewise_quadratic_rows(self, y: Array) -> Array:
        return np.vstack(self._each("piecewise_quadratic_rows", y))

    def strictly_convex_rows(self, y: Array) -> Array:
        return np.vstack(self._each("strictly_convex_rows", y))

    def quadratic_model(self, y: Array, u: Array) -> Pieces:
        models = self._each("quadratic_model", y, u)
        columns = [np.broadcast_arrays(*model) for model in models]
        return Pieces(*map(np.vstack, zip(*columns, strict=True)))

    def level_range(self, y: Array, u: Array, a: Array) -> tuple[Array, Array]:
        return _joined_pairs(self._each("level_range", y, u, a))

    def value(self, y: Array, u: Array) -> Array:
        return np.vstack(self._each("value", y, u))

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        return _joined_pairs(self._each("subdifferential", y, u))

    def curvature(self, y: Array, u: Array) -> Array:
        return np.vstack(self._each("curvature", y, u))

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return _joined_pairs(self._each("slopes", y))

    def conjugate(self, y: Array, a: Array) -> Array:
        return np.vstack(self._each("conjugate", y, a))

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        import cvxpy as cp

        # CVXPY warns of its backend when it solves a problem with ``concatenate``.
        stack = cp.hstack if a.ndim == 1 else cp.vstack
        return stack(self._each("conjugate_expression", y, a))

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        return np.vstack(self._each("fenchel_young_gap", y, u, a))

    def _each(self, name: str, *columns: Any) -> list[Any]:
        """What each block's method of this name gives for its rows of the columns."""
        results = []
        for loss, span in self.blocks:
            method: Callable[..., Any] = getattr(loss, name)
            results.append(method(*(column[span] for column in columns)))
        return results


def _joined_pairs(pairs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    firsts, seconds = zip(*pairs, strict=True)
    return np.vstack(firsts), np.vstack(seconds)
