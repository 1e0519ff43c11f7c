"""What tuning assumes of θ before it sees the targets: a start, bounds, and a prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._fitting.tuning.terms import Terms
from convexreg._fitting.tuning.tuning_data import TuningData
from convexreg._runtime.arrays import Array

# The logarithms of the widths stay within these limits of their starts.
_WIDTH_RANGE = -12.0, 12.0
# The prior's standard deviation for the logarithms of one kernel's widths about their mean: with
# few rows for each width and with many. Labels tell less than numbers, and always get the first.
_DEVIATIONS, _ROWS_PER_WIDTH = (1.0, 2.0), (4.0, 20.0)


@dataclass(frozen=True, eq=False)
class Prior:
    terms: Terms
    data: TuningData
    #: The logarithm of the amplitude at which signal and noise are equal.
    noise: float

    def at(self, theta: Array) -> tuple[float, Array]:
        """−ln of the prior's density, and its gradient.

        With few rows, a narrow kernel of large amplitude can fit the noise exactly and lose
        nothing by the criterion. So amplitudes above the noise's then have a half-normal prior.
        """
        gradient = self._width_precision @ (theta - self.origin)
        value = gradient @ (theta - self.origin) / 2
        excess = np.maximum(theta[: self.amplitudes] - self.noise, 0.0)
        gradient[: self.amplitudes] += self._scarcity * excess
        return value + self._scarcity * (excess @ excess) / 2, gradient

    @property
    def amplitudes(self) -> int:
        return len(self.terms.terms)

    @cached_property
    def origin(self) -> Array:
        origin = np.zeros(self.terms.size)
        origin[: self.amplitudes] = self.noise + math.log(5)
        columns = [factor.columns for factor in self.terms.factors]
        for number, factor in enumerate(self.terms.factors):
            # Two kernels on the same columns would move as one if they started alike.
            origin[factor.indices] = 3.0 * columns[:number].count(factor.columns)
        return origin

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = (self.origin + end for end in _WIDTH_RANGE)
        has_labels = self.data.likelihood.loss.targets == "labels"
        for term in self.terms.terms:
            # A spline or a linear kernel has no width to set its scale, so it needs more room.
            # Classes that a plane separates would use up any room, and become overconfident.
            is_tight = term.factors or (has_labels and term.has_few_features(self.data.X.shape[1]))
            most = self.data.likelihood.most_signal * (1 if is_tight else 1e4)
            low[term.index], high[term.index] = self.noise + np.log([1e-6, most])
        return low, high

    @cached_property
    def shared(self) -> Array:
        """Directions in θ, as columns: each amplitude, and each kernel's widths together."""
        unit = np.eye(self.terms.size)
        widths = [unit[factor.indices].max(axis=0) for factor in self.terms.factors]
        return np.array([*unit[: self.amplitudes], *widths]).T

    @cached_property
    def _scarcity(self) -> float:
        """How scarce the rows are: from 0 with many rows for each width, to 1 with few."""
        widths = max(self.terms.size - self.amplitudes, 1)
        rows_per_width = math.log(self.data.longest / widths)
        return float(np.interp(rows_per_width, np.log(_ROWS_PER_WIDTH), [1.0, 0.0]))

    @cached_property
    def _width_precision(self) -> Array:
        """The precision matrix of the normal prior that draws each kernel's log widths together.

        It is tighter when rows are few.
        """
        scarcity = self._scarcity
        tight, loose = _DEVIATIONS
        deviation = scarcity * tight + (1 - scarcity) * loose
        if self.data.likelihood.loss.targets == "labels":
            deviation = tight
        # In a sum or on few rows, a kernel that the data hardly see would drift to extreme widths.
        on_mean = (1.0 if self.amplitudes > 1 else scarcity) / loose**2

        precision = np.zeros((self.terms.size,) * 2)
        for member in self.shared.T[self.amplitudes :]:
            mean = member / member.sum()
            precision += (np.diag(member) - np.outer(member, mean)) / deviation**2
            precision += on_mean * np.outer(mean, mean)
        return precision
