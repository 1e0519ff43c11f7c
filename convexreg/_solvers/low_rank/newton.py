"""Other losses on explicit features, by Newton's method; with kinks, in an augmented Lagrangian.

A smooth loss is minimized directly. For a loss with kinks, each round of the method of multipliers
minimizes its Moreau envelope, centred at the last subgradients (see ``rows``), by semismooth Newton
steps. It then takes the new slopes as the centre, and lowers the smoothing.

Only rows on a curved part of the loss enter the Hessian, and only those whose slope has changed
enter the gradient's update. Once few rows are near a kink, a step is found by minimizing over those
rows alone, with the others' slopes frozen, and one full pass then checks it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.blocks import Blocks
from convexreg._solvers.base import Settings
from convexreg._solvers.low_rank.conjugate import inverse, normal_solve, sample_size, uniform_draws
from convexreg._solvers.low_rank.design import FeatureDesign
from convexreg._solvers.low_rank.rows import DISTANCES, LossBlock

_MOST_ROUNDS, _MOST_STEPS, _MOST_NEARBY_STEPS = 60, 100, 30
_MOST_CANDIDATES = 3
# The factor by which the smoothing falls in a round.
_SHARPENING = 5.0
# Below this many entries of A, a pass costs less than choosing rows to leave out of it.
_SMALL = 10**6


@dataclass(frozen=True, eq=False)
class NewtonPoint:
    z: Array
    rows: Blocks
    count: int
    #: The loss's gradient and Hessian, which are updated and not recomputed.
    gradient: Array
    hessian: Array | float = 0.0
    #: Sums over the rows of the loss, of its Fenchel-Young gap, and of the proximal term.
    loss: float = 0.0
    slack: float = 0.0
    proximal: float = 0.0
    #: The number of rows on a curved part of the loss, and the sum of their curvatures.
    curved: float = 0.0
    curvature: float = 0.0


class PrimalNewton:
    """The state of one output's solve."""

    def __init__(self, design: FeatureDesign, form: Form, settings: Settings) -> None:
        self.design, self.form, self.settings = design, form, settings
        self.pieces = form.loss.dual_pieces(form.y) if form.loss.piecewise_quadratic else None
        self.softness = self.pieces.softness if self.pieces else 4.0
        #: The present smoothing, and the gap at which the present round would be the last.
        self.smoothing, self.goal = 0.0, 0.0
        #: An objective below this is 0 to rounding, and no relative gap can be reached.
        self.negligible = 0.0

    def run(
        self, start: Array, centre: Array | None, accuracy: float
    ) -> Iterator[tuple[Array, Array]]:
        """Yield z and the weighted slopes q·a each time the estimated gap is within ``accuracy``.

        The accuracy is then tightened, in case the judge refuses that point.
        """
        point = self._first(start, centre)
        self.negligible = EPS * self._size(point)
        least, stalls, offered = np.inf, 0, 0
        for round_ in range(_MOST_ROUNDS):
            self.goal = accuracy * self._size(point)
            point = self._minimized(point, _MOST_STEPS, nested=False)
            objective = self._size(point)
            gap = point.slack + float(self.design.gap(self._gradient(point)))
            self.settings.tell(f"Newton: round {round_}, objective {objective:.8g}, gap {gap:.1e}")
            # While the smoothing is coarse, the gradient is left large on purpose.
            progress = point.slack if point.slack > accuracy * objective else gap
            stalls = 0 if progress < least / 1.5 else stalls + 1
            least = min(least, progress)
            last = stalls >= (6 if self.smoothing else 2) or round_ == _MOST_ROUNDS - 1
            last = last or objective < self.negligible or self.settings.expired
            if gap <= accuracy * objective or last:
                slopes = np.concatenate(point.rows.gather(LossBlock.weighted_slopes))
                yield point.z[:, None], slopes[:, None]
                offered += 1
                if last or offered == _MOST_CANDIDATES:
                    return
                accuracy /= 1e3
            if self.smoothing:
                if point.slack > accuracy * objective / 4:
                    sharper = self.smoothing / _SHARPENING
                    self.smoothing = sharper if sharper > self.softness else 0.0
                rows = point.rows.map(LossBlock.recentred, self.smoothing)
                point = self._evaluated(replace(point, rows=rows))

    def _first(self, z: Array, centre: Array | None) -> NewtonPoint:
        """The point at z. ``centre`` holds the subgradients of a warm start."""
        design, form, pieces = self.design, self.form, self.pieces
        lower, upper = (ends[:, 0] for ends in form.loss.slopes(form.y))
        errors = (np.zeros(form.y.shape) - (pieces.target if pieces else 0.0))[:, 0]
        weights = form.weights[:, 0]
        slopes = np.zeros(form.rows) if centre is None else centre
        per_row = form.y[:, 0], weights, uniform_draws(form.rows), lower, upper, errors, slopes
        per_block = list(zip(*map(design.X.split, per_row), strict=True))
        shape = (pieces.width, pieces.softness) if pieces else None
        rows = design.blocks.map(LossBlock.of, form.loss, shape, each=per_block)
        if pieces:
            smoothing = self._first_smoothing(errors) / (upper - lower).max()
            if centre is not None:
                smoothing /= _SHARPENING**2
            self.smoothing = float(smoothing) if smoothing > pieces.softness else 0.0
            rows = rows.map(LossBlock.smoothed, self.smoothing)
        if z.any():
            rows = rows.map(LossBlock.with_direction, design.to_raw(z)).map(LossBlock.moved, 1.0)
        return self._evaluated(NewtonPoint(z, rows, form.rows, np.zeros(design.size)))

    def _first_smoothing(self, errors: Array) -> float:
        """The first smoothing parameter: wide enough that most rows are on the curved part."""
        form, weights = self.form, self.form.weights[:, 0]
        if form.loss.targets == "real":  # The start has fitted the offset.
            normals = form.offset.normals
            errors = errors - normals @ (normals.T @ (weights * errors))
        spread = np.average(np.abs(errors), weights=weights)
        return float(2 * (spread or self.design.largest_norm**2 / 4 or 1.0))

    def _evaluated(self, point: NewtonPoint) -> NewtonPoint:
        """The point with its gradient and its sums brought up to date, in one pass."""
        change, sums = np.split(point.rows.sum(LossBlock.report), [-5])
        gradient = point.gradient + self.design.from_raw_gradient(change)
        rows = point.rows.map(LossBlock.with_current_slopes)
        return NewtonPoint(point.z, rows, point.count, gradient, point.hessian, *sums.tolist())

    def _size(self, point: NewtonPoint) -> float:
        """The absolute value of the objective."""
        return abs(point.loss + float(self.design.penalty(point.z)))

    def _gradient(self, point: NewtonPoint) -> Array:
        return point.gradient + self.design.ridge * point.z + self.design.linear

    def _minimized(self, point: NewtonPoint, steps: int, nested: bool) -> NewtonPoint:
        """The smoothed objective's minimizer, as closely as this round needs it."""
        gradient, gap = self._gradient(point), np.inf
        for _ in range(steps):
            before, gap = gap, float(self.design.gap(gradient))
            if gap <= self.goal / 2 or (self.settings.expired and before < np.inf):
                break
            nearby = None if nested else self._nearby_step(point)
            point, step = nearby or self._step(point, gradient)
            descent = -float(gradient @ step)
            if not descent > 0:
                break
            rows = point.rows.map(LossBlock.with_direction, self.design.to_raw(step))
            length = self._length(rows, step, descent)
            moved = replace(
                point, z=point.z + length * step, rows=rows.map(LossBlock.moved, length)
            )
            point = self._evaluated(moved)
            gradient = self._gradient(point)
            # The inner problem is solved well enough once steps gain less than recentring would.
            if point.slack > self.goal / 2 and length > 0.5 and descent <= 0.2 * point.proximal:
                break
            scale = self._size(point)
            stalled = descent <= EPS * scale and gap / 2 < self.design.gap(gradient) < 2 * gap
            if stalled or descent <= 1e3 * EPS**2 * scale or scale < self.negligible:
                break
        return point

    def _step(self, point: NewtonPoint, gradient: Array) -> tuple[NewtonPoint, Array]:
        """Newton's step, and the point with its Hessian brought up to date."""
        design, rows, rate = self.design, point.rows, np.inf
        if point.curved > 2 * sample_size(design):
            # A power of two keeps the sample, and so most of the Hessian, from step to step.
            rate = 2.0 ** np.ceil(np.log2(sample_size(design) / point.curvature))
        anew, changed = rows.sum(LossBlock.hessian_costs, rate)
        hessian = _updated_hessian(point, rate) if changed < anew else None
        if hessian is None:
            hessian = rows.sum(LossBlock.hessian, rate, False)
        point = replace(point, rows=rows.map(LossBlock.with_hessian_weights, rate), hessian=hessian)
        softness = float(self.softness + self.smoothing)
        damping = min(1e-6 / (self.form.rows * softness), design.lam)
        factor = design.factored(hessian, max(damping, 1 / rate))
        if rate == np.inf:
            return point, -inverse(factor, gradient)
        dtype = design.precision(point.curvature)

        def product(raw: Array) -> Array:
            return rows.sum(LossBlock.product, raw, dtype)

        right = -gradient[:, None]
        goal = np.maximum(1e-3 * design.gap(right), self.goal / 8)
        return point, normal_solve(design, product, factor, right, goal, self.settings)[:, 0]

    def _nearby_step(self, point: NewtonPoint) -> tuple[NewtonPoint, Array] | None:
        """The step to the minimizer with the far rows' slopes frozen, if few rows are near."""
        design = self.design
        wanted = max(3 * point.curved, 8 * design.size, point.count / 64)
        if not self.pieces or point.count * design.size < _SMALL or wanted > point.count / 3:
            return None
        counts = point.rows.sum(LossBlock.distances)
        index = min(int(np.searchsorted(counts, wanted)), len(counts) - 1)
        count = int(counts[index])
        if not 0 < count <= point.count / 2:
            return None
        rows = point.rows.map(LossBlock.within, DISTANCES[index], design.can_hold(count))
        near = replace(point, rows=rows, count=count, hessian=0.0)
        step = self._minimized(near, _MOST_NEARBY_STEPS, nested=True).z - point.z
        return (point, step) if self._gradient(point) @ step < 0 else None

    def _length(self, rows: Blocks, step: Array, descent: float) -> float:
        """A length up to 1 at which the objective's slope along the step has nearly vanished."""
        penalty_curvature = float(self.design.ridge @ step**2)
        # Regula falsi, between a length where the objective falls and one where it rises.
        low, falling = 0.0, -descent
        high, rising = 1.0, np.inf
        length = 1.0
        for trial in range(50):
            slope = (
                float(rows.sum(LossBlock.slope_change, length))
                + length * penalty_curvature
                - descent
            )
            if abs(slope) <= 0.1 * descent or (slope < 0 and length == 1):
                return length
            if slope < 0:
                low, falling = length, slope
            else:
                high, rising = length, slope
            length = low + (high - low) * falling / (falling - rising)
            if not rising < 1e3 * descent:  # An exponential can be too steep by any factor.
                length = np.sqrt(low * high) if low else high / 16
            elif trial % 2:  # The slope may be flat and then steep, which stalls the secant.
                length = np.sqrt(low * high) if low else min(length, high / 16)
        return low


def _updated_hessian(point: NewtonPoint, rate: float) -> Array | None:
    """The last Hessian plus the rows' changes; None if a far row's leaving cancels its digits."""
    hessian = point.hessian + point.rows.sum(LossBlock.hessian, rate, True)
    if np.ndim(point.hessian) and (hessian.diagonal() < 1e-8 * np.diagonal(point.hessian)).any():
        return None
    return hessian
