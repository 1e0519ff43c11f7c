"""The square loss on explicit features, by preconditioned conjugate gradients.

The system is the normal equations of ``design``. As in Falkon (pypi.org/project/falkon), the rows
are streamed and the preconditioner is of the features' size; here it is the Hessian of a sample of
rows. Products are in float32 where that is safe, with iterative refinement in float64.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from convexreg._form.form import Form
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg._solvers.low_rank.conjugate import (
    inverse,
    normal_solve,
    sample_size,
    sampled,
    uniform_draws,
)
from convexreg._solvers.low_rank.design import DesignBlock, FeatureDesign

_MOST_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """A block of rows, with its weighted slopes q·a at the current point."""

    block: DesignBlock
    weights: Array
    uniforms: Array
    target: Array
    weighted_slopes: Array | None = None
    #: The loss's gradient in the block's coordinates, above a last row with the loss itself.
    totals: Array | None = None

    @classmethod
    def of(cls, block: DesignBlock, own: tuple[Array, Array, Array]) -> "ResidualBlock":
        return cls(block, *own)

    def __sizeof__(self) -> int:
        return self.block.X.__sizeof__()

    def at(self, raw: Array, dtype: DTypeLike) -> "ResidualBlock":
        gradient, weighted_slopes = self.block.normal(self.weights, raw, dtype, self.target)
        loss = (weighted_slopes**2 / self.weights[:, None]).sum(axis=0) / 2
        return replace(self, weighted_slopes=weighted_slopes, totals=np.vstack([gradient, loss]))

    def product(self, raw: Array, dtype: DTypeLike) -> Array:
        return self.block.normal(self.weights, raw, dtype)[0]

    def hessian(self, rate: float, dtype: DTypeLike) -> Array | float:
        return self.block.hessian(sampled(self.weights, self.uniforms, rate), dtype)

    def own_totals(self) -> Array | None:
        return self.totals

    def own_weighted_slopes(self) -> Array | None:
        return self.weighted_slopes


def least_squares(
    design: FeatureDesign, form: Form, settings: Settings, start: Array, accuracy: float
) -> Iterator[tuple[Array, Array]]:
    """Yield z and the weighted slopes q·a each time the estimated gap is within ``accuracy``.

    The accuracy is then tightened, in case the judge refuses that point.
    """
    weights, target = 2 * form.weights[:, 0], form.y
    own = zip(*map(design.X.split, (weights, uniform_draws(form.rows), target)), strict=True)
    rows = design.blocks.map(ResidualBlock.of, each=list(own))
    rate = np.inf if form.rows <= sample_size(design) else sample_size(design) / weights.sum()
    dtype = design.precision(weights.sum())
    # The sample may miss a small group, so β is damped by the weight of one sampled row.
    factor = design.factored(rows.sum(ResidualBlock.hessian, rate, dtype), 1 / rate)

    def product(raw: Array) -> Array:
        return rows.sum(ResidualBlock.product, raw, dtype)

    z, before = start, np.inf
    for round_ in range(_MOST_ROUNDS):
        # Far from the solution, single precision is enough for the gradient too.
        exact = round_ > 0 or dtype == np.float64
        here = rows.map(ResidualBlock.at, design.to_raw(z), np.float64 if exact else dtype)
        totals = here.sum(ResidualBlock.own_totals)
        gradient = (
            design.from_raw_gradient(totals[:-1])
            + design.ridge[:, None] * z
            + design.linear[:, None]
        )
        gap = design.gap(gradient)
        objective = abs(float((totals[-1] + design.penalty(z)).sum()))
        stuck = not gap.sum() < before / 4
        last = (stuck and dtype == np.float64) or settings.expired or round_ == _MOST_ROUNDS - 1
        if (exact and gap.sum() <= accuracy * objective) or last:
            yield z, np.concatenate(here.gather(ResidualBlock.own_weighted_slopes))
            if last:
                return
            accuracy /= 1e3
        if stuck or not gap.sum() < before / 1e3:
            dtype = np.float64
        before = gap.sum()
        if rate == np.inf and round_ == 0:  # The factor is of the exact Hessian.
            z = z - inverse(factor, gradient)
            continue
        # In the first round the objective is far above its minimum, so aim much lower.
        enough = accuracy * objective / (1.5 if round_ else 64) / form.outputs
        goal = np.maximum(enough, gap * (1e-9 if dtype == np.float32 else 1e-20))
        z = z - normal_solve(design, product, factor, gradient, goal, settings)
