"""From a declared problem to the data that tuning reads, and back to a kernel and lam."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg import losses
from convexreg._analysis.likelihoods import Bernoulli, Likelihood, Normal, likelihood_of
from convexreg._data.copies import Merged, merge_copies
from convexreg._data.schema import Sample
from convexreg._fitting.tuning import criteria, tuning_data
from convexreg._fitting.tuning.held_out import cross_validated_lam
from convexreg._fitting.tuning.overdispersed import point_for_amounts, point_for_counts
from convexreg._fitting.tuning.resistant import (
    Resistant,
    quantile_levels,
    resistant_point,
    winsorized,
)
from convexreg._fitting.tuning.search import Criterion, TunedPoint, TuningSearch
from convexreg._fitting.tuning.terms import Terms
from convexreg._form.binding import Layout
from convexreg._form.form import Form
from convexreg._gram.operator import Gram
from convexreg._runtime.arrays import Array, dense
from convexreg._runtime.memory import require_memory
from convexreg._solvers.base import Settings
from convexreg.kernels import Kernel
from convexreg.losses import Loss

# Tuning reads no more rows than this, nor more entries of X, unless that leaves too few rows.
_MOST_ROWS, _MOST_ENTRIES, _LEAST_ROWS = 100_000, 10**7, 1500
_CROSS_VALIDATED_ROWS = 1500
# Between these levels, a quantile is taken to move with the mean alone.
_CENTRAL = 0.35, 0.65
_RUNS: dict[type, Callable[[TuningSearch], TunedPoint]] = {
    losses.Poisson: point_for_counts,
    losses.Gamma: point_for_amounts,
}


@dataclass(frozen=True, eq=False)
class Tuner:
    """Tunes ``kernel``, the declaration that the form's kernel was bound from."""

    form: Form
    layout: Layout
    kernel: Kernel
    settings: Settings
    criterion: Criterion = criteria.laplace
    per_column: bool = True
    #: For each column, a number that it has in common with those that share its width.
    groups: Array | None = None
    choose_smoothness: bool = False
    #: Whether to try several starts, and to cross-validate the lam of a loss with no likelihood.
    thorough: bool = True

    @property
    def tuned_kernel(self) -> Kernel:
        return self._best.terms.declaration(self._best.theta)[0]

    @property
    def rows_used(self) -> int:
        return min(self._search.stages[1].rows, len(self._merged.rows))

    @property
    def parameters(self) -> int:
        """How many amplitudes and widths are tuned."""
        return self._search.terms.size

    @property
    def criterion_lam(self) -> float:
        """The lam that the criterion chose. It belongs to the likelihood that was tuned."""
        lam = self._best.terms.declaration(self._best.theta)[1] / self._total
        return lam * len(self._pool) / self.form.rows

    def lam(self, loss: Loss) -> float:
        """A loss's lam: the criterion's if that loss was tuned, and else by cross-validation."""
        lam = self.criterion_lam
        if self._is_multinomial:  # The difference of two scores has twice the prior's variance.
            return 2 * lam
        if self._likelihood.loss == loss:
            return lam
        if loss.targets == "real":  # Scale by the ratio of the two losses at a typical residual.
            residuals = np.array([[-self.noise], [self.noise]])
            sizes = loss.value(np.zeros((2, self.form.outputs)), residuals)
            lam *= float(sizes.mean()) / self.noise**2 or 1 / self.noise
        if not self.thorough:
            return lam
        return cross_validated_lam(self._subsample(loss), lam, self.settings)

    @property
    def noise(self) -> float:
        """A robust standard deviation of the noise, for a loss tuned through the square loss."""
        return self._resistant.noise * self._standardized[1]

    @cached_property
    def _best(self) -> TunedPoint:
        if self._likelihood.quadratic and self._likelihood.loss != self.form.loss:
            return self._resistant.point
        return _RUNS.get(type(self.form.loss), TuningSearch.run)(self._search)

    @cached_property
    def _resistant(self) -> Resistant:
        levels = quantile_levels(self.form.loss)
        outermost = sorted({float(levels.min()), float(levels.max())})
        low, high = _CENTRAL
        return resistant_point(self._search, [q for q in outermost if not low < q < high])

    @cached_property
    def _search(self) -> TuningSearch:
        merged, form = self._merged, self.form
        X = self._inputs[merged.rows]
        rows = self._pool[merged.rows]
        if self._is_multinomial:
            tasks = tuning_data.pair_tasks(X, form.y[rows].argmax(axis=1))
        elif form.loss.targets == "labels":
            tasks = [tuning_data.label_task(np.arange(len(rows)), y) for y in form.y[rows].T]
        else:
            y = self._standardized[0] if self._likelihood.quadratic else form.y[rows]
            tasks = tuning_data.target_tasks(y)
        weights = merged.weights * (self._total / merged.weights.sum())
        offsets = form.offset.normals[rows]
        data = tuning_data.TuningData(X, weights, offsets, self._likelihood, tasks)
        groups = np.arange(X.shape[1]) if self.groups is None else self.groups
        sample = Sample(self.layout.sample.schema, X, weights)
        terms = Terms.read(self.kernel, sample, self.per_column, groups)
        return TuningSearch(
            terms, data, self.criterion, self.settings, self.choose_smoothness, self.thorough
        )

    @property
    def _is_multinomial(self) -> bool:
        return type(self.form.loss) is losses.Multinomial

    @cached_property
    def _likelihood(self) -> Likelihood:
        """The likelihood to tune: the loss's own, or else the logistic or the normal."""
        labels = self._is_multinomial or self.form.loss.targets == "labels"
        stand_in = Bernoulli(losses.Logistic()) if labels else Normal(losses.Square())
        return likelihood_of(self.form.loss) or stand_in

    @cached_property
    def _pool(self) -> Array:
        rows, width = self.form.rows, self.layout.sample.schema.width
        size = min(rows, _MOST_ROWS, max(_MOST_ENTRIES // width, _LEAST_ROWS))
        what = f"Tuning on {size:,} rows of {width:,} columns"
        require_memory(64.0 * size * width, what, "Use fewer columns, or KernelRegressorCV")
        return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))

    @cached_property
    def _inputs(self) -> Array:
        return dense(self.layout.sample.X[self._pool])

    @cached_property
    def _merged(self) -> Merged:
        form, width = self.form, self._inputs.shape[1]
        read = form.kernel.columns_read(width) | form.offset.bound.space.columns_read(width)
        weights = self.layout.sample.weights[self._pool]
        return merge_copies(self._inputs[:, sorted(read)], form.y[self._pool], weights)

    @cached_property
    def _total(self) -> float:
        merged = self._merged
        return self._likelihood.total_weight(merged.weights, merged.observations)

    @cached_property
    def _standardized(self) -> tuple[Array, float]:
        """The targets less the offset's fit, scaled to a mean size of 1; and that scale."""
        rows = self._pool[self._merged.rows]
        y, basis = self.form.y[rows], self.form.offset.normals[rows]
        y = y[:, :1] if self.form.loss.outputs_per_target() else y
        left = y - basis @ np.linalg.lstsq(basis, winsorized(y))[0]
        left[np.abs(left) < 1e-14 * np.abs(y).max(axis=0)] = 0.0
        size = float(np.abs(left).mean()) or 1.0
        return left / size, size

    def _subsample(self, loss: Loss) -> Form:
        """The form on some of the merged rows, whose weights keep their share of the whole."""
        merged = self._merged
        chosen = np.random.default_rng(0).permutation(len(merged.rows))[:_CROSS_VALIDATED_ROWS]
        chosen = chosen[np.argsort(merged.rows[chosen])]
        rows = self._pool[merged.rows[chosen]]
        X = self._inputs[merged.rows[chosen]]
        weights = self.form.weights.copy()
        weights[rows, 0] = merged.weights[chosen] / self.layout.sample.weights.sum()
        sample = Sample(self.layout.sample.schema, X, weights[rows, 0])
        gram = Gram.of(self.tuned_kernel.bound_to(sample), X)
        form = replace(self.form.observing(weights=weights), loss=loss)
        return form.on_rows(rows, form.y[rows], gram)
