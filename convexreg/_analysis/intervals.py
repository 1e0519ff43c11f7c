"""Prediction intervals, calibrated on the errors at rows that a fit did not see.

Each held-out error is divided by the size that its row leads one to expect, and an interval is
made of the quantiles of those ratios. This is normalized conformal prediction, with a quantile
for each end. Only the quantiles are kept, and no row's error.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special, stats

from convexreg._runtime.arrays import Array

#: Quantiles are kept at the probabilities that have these normal scores.
NORMAL_SCORES = np.linspace(-4, 4, 81)
# A standard error above this quantile of the training rows' marks a row as far from the data.
_USUAL = 0.95
# The noise's variance is proportional to one of these powers of 1/weight.
_WEIGHT_POWERS = 1.0, 0.5, 0.0
# exp of this is still far from overflowing when it is squared.
LARGEST_LOG = 300.0
_LARGEST_COUNT = 1e15
# At most this many features get a size profile, each if chance would show as much this seldom.
_MOST_PROFILES, _SIGNIFICANCE = 3, 0.001


class Predicted(NamedTuple):
    """What a model says of some rows. Values and variances are on the scale of its link."""

    features: Array
    values: Array
    #: The posterior's variance of each value.
    variances: Array
    weights: Array
    #: A further variance, for cells that are unlike any in training.
    ignorance: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Intervals(ABC):
    #: The quantiles of the held-out rows' scores at ``NORMAL_SCORES``, and the number of rows.
    quantiles: Array
    rows: int
    #: The median weight, and the largest posterior variance that is usual among the rows.
    usual_weight: float
    usual_variance: float

    @abstractmethod
    def ends(self, new: Predicted, level: float) -> tuple[Array, Array]: ...

    def _score_range(self, level: float) -> tuple[float, float]:
        """The range of scaled errors that covers ``level``; infinite if the rows were too few."""
        if (self.rows + 1) * (1 - level) < 1 - 1e-9:
            return -math.inf, math.inf
        normal = special.ndtri((1 + level) / 2)
        # Past the most extreme row, the tails are continued as a normal law's.
        last = min(normal, special.ndtri(self.rows / (self.rows + 1)), NORMAL_SCORES[-1])
        low, middle, high = np.interp([-last, 0, last], NORMAL_SCORES, self.quantiles)
        stretch = normal / last if last > 0 else 1.0
        return middle + stretch * (low - middle), middle + stretch * (high - middle)

    def _novelty(self, new: Predicted, level: float) -> Array:
        """The half-width that a row needs for being unlike the training rows."""
        variances = (new.variances - self.usual_variance).clip(0) + new.ignorance
        return special.ndtri((1 + level) / 2) * np.sqrt(variances)


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """A factor on the errors' size that is linear in one feature, between knots."""

    feature: int
    knots: Array
    sizes: Array

    def at(self, features: Array) -> Array:
        return np.interp(features[:, self.feature], self.knots, self.sizes)


@dataclass(frozen=True, eq=False)
class ResidualIntervals(Intervals):
    """For an identity link. An error's expected size is s(prediction)·√(noise/w^power + variance).

    The profile s is linear between knots, and is learned from the errors. So are further factors,
    for any features with which the noise varies.
    """

    noise: float
    weight_power: float
    knots: Array
    sizes: Array
    #: 1 if no target was negative, −1 if none was positive, and else 0.
    sign: int
    #: Whether the targets were counts.
    whole: bool
    profiles: tuple[FeatureProfile, ...]

    @classmethod
    def calibrated(cls, y: Array, held_out: Predicted, fitted: Array, noise: float) -> Self:
        """Calibrate the intervals on the targets y and their held-out predictions.

        ``fitted`` holds the values of the fit that saw the rows, and ``noise`` is the noise's
        variance at a weight of 1.
        """
        usual_weight = float(np.median(held_out.weights))
        noise = max(noise / usual_weight, 1e-300)
        errors = cls._scaled(y) - cls._centres(held_out.values)

        def deviations(power: float) -> Array:
            noises = noise * (usual_weight / held_out.weights) ** power
            return cls._deviations(held_out.values, noises, held_out.variances)

        def misfit(power: float) -> float:
            """−ln of the errors' likelihood under Laplace laws of these relative sizes."""
            sizes = deviations(power)
            return math.log(np.mean(np.abs(errors) / sizes) + 1e-300) + np.log(sizes).mean()

        power = min(_WEIGHT_POWERS, key=misfit)
        ratios = errors / deviations(power)
        # Among rows with equal predictions, held-out values are sorted by the rows' own errors.
        # Jitter of that size keeps the profile from learning this order.
        jitter = 3 * np.median(np.abs(fitted - held_out.values))
        blurred = held_out.values + jitter * np.random.default_rng(0).normal(size=len(y))
        knots, sizes = _size_profile(blurred, np.abs(ratios - np.median(ratios)))
        scores = ratios / np.interp(held_out.values, knots, sizes)
        profiles: list[FeatureProfile] = []
        for _ in range(_MOST_PROFILES):
            profile = _feature_profile(held_out.features, np.abs(scores - np.median(scores)))
            if profile is None:
                break
            profiles.append(profile)
            scores = scores / profile.at(held_out.features)
        return cls(
            _quantiles(scores),
            len(y),
            usual_weight,
            float(np.quantile(held_out.variances, _USUAL)),
            noise,
            power,
            knots,
            sizes,
            sign=0,
            whole=False,
            profiles=tuple(profiles),
        )

    def ends(self, new: Predicted, level: float) -> tuple[Array, Array]:
        noises = self.noise * (self.usual_weight / new.weights) ** self.weight_power
        sizes = np.interp(new.values, self.knots, self.sizes)
        sizes *= self._deviations(new.values, noises, new.variances)
        for profile in self.profiles:
            sizes *= profile.at(new.features)
        novelty = self._novelty(new, level) * self._deviations(new.values, 0.0, 1.0)
        centres = self._signed(self._centres(new.values))
        low, high = self._score_range(level)
        middle = np.interp(0, NORMAL_SCORES, self.quantiles)
        centres = centres + middle * sizes
        lower = self._unscaled(centres - np.hypot((middle - low) * sizes, novelty))
        upper = self._unscaled(centres + np.hypot((high - middle) * sizes, novelty))
        lower, upper = self._signed(lower), self._signed(upper)
        if not self.whole:
            return lower, upper
        first, last = np.ceil(lower - 1e-9), np.floor(upper + 1e-9)
        return np.minimum(first, last).clip(0), np.maximum(first, last)

    def _signed(self, values: Array) -> Array:
        return values.clip(0.0 if self.sign > 0 else -math.inf, 0.0 if self.sign < 0 else math.inf)

    @staticmethod
    def _scaled(y: Array) -> Array:
        """The targets, on the scale on which errors are measured."""
        return y

    @staticmethod
    def _unscaled(values: Array) -> Array:
        return values

    @staticmethod
    def _centres(values: Array) -> Array:
        return values

    @staticmethod
    def _deviations(values: Array, noises: Array | float, variances: Array | float) -> Array:
        return np.sqrt(noises + variances)


class AmountIntervals(ResidualIntervals):
    """For the Gamma loss, whose errors are measured in logarithms."""

    @staticmethod
    def _scaled(y: Array) -> Array:
        return np.log(y)

    @staticmethod
    def _unscaled(values: Array) -> Array:
        return np.exp(values.clip(max=LARGEST_LOG))


class RateIntervals(ResidualIntervals):
    """For the Poisson loss on amounts that are not counts: the noise grows with the mean."""

    @staticmethod
    def _centres(values: Array) -> Array:
        return np.exp(values.clip(-LARGEST_LOG, LARGEST_LOG))

    @staticmethod
    def _deviations(values: Array, noises: Array | float, variances: Array | float) -> Array:
        means = RateIntervals._centres(values)
        return np.sqrt(noises * means + variances * means**2)


@dataclass(frozen=True, eq=False)
class CountIntervals(Intervals):
    """Quantiles of a negative binomial law for the count, which is y times the exposure.

    For a mean m its variance is m + linear·m + (quadratic + posterior variance)·m². A row's score
    is its randomized quantile residual, which corrects the law where it does not fit.
    """

    linear: float
    quadratic: float

    @classmethod
    def calibrated(cls, y: Array, held_out: Predicted) -> Self:
        counts = np.rint(y * held_out.weights)

        def law(logs: Array) -> tuple[Array, Array]:
            return _negative_binomial(held_out, 0.0, *np.exp(logs))

        best = optimize.minimize(
            lambda logs: -stats.nbinom.logpmf(counts, *law(logs)).mean(),
            np.log([0.1, 0.1]),
            bounds=[(-12, 12), (-12, 3)],
        ).x
        below = stats.nbinom.cdf(counts - 1, *law(best))
        within = stats.nbinom.pmf(counts, *law(best)) * np.random.default_rng(0).random(len(y))
        scores = special.ndtri(below + within.clip(max=1 - below)).clip(-6, 6)
        usual = float(np.median(held_out.weights)), float(np.quantile(held_out.variances, _USUAL))
        return cls(_quantiles(scores), len(y), *usual, *np.exp(best).tolist())

    def ends(self, new: Predicted, level: float) -> tuple[Array, Array]:
        low, high = special.ndtr(self._score_range(level))
        novelty = self._novelty(new, level)
        lower = stats.nbinom.ppf(
            low, *_negative_binomial(new, -novelty, self.linear, self.quadratic)
        )
        upper = stats.nbinom.ppf(
            high, *_negative_binomial(new, novelty, self.linear, self.quadratic)
        )
        return lower.clip(0) / new.weights, upper / new.weights


def _negative_binomial(
    rows: Predicted, shifts: Array | float, linear: float, quadratic: float
) -> tuple[Array, Array]:
    """SciPy's parameters n and p, with the logarithms of the means shifted."""
    logs = (rows.values + shifts).clip(-LARGEST_LOG, LARGEST_LOG)
    means = (rows.weights * np.exp(logs)).clip(1e-12, _LARGEST_COUNT)
    # A larger variance would pile the law up at 0, and make its upper quantiles fall.
    excess = linear + (quadratic + rows.variances.clip(max=1.0)) * means
    return means / excess, 1 / (1 + excess)


def _quantiles(scores: Array) -> Array:
    """The scores' quantiles at the ranks p·(N + 1), which a new score is below with chance p."""
    return np.quantile(scores, special.ndtr(NORMAL_SCORES), method="weibull")


def _bins(values: Array) -> Array:
    """Each value's number among bins of about equal counts. Equal values share a bin."""
    count = min(max(round(math.sqrt(len(values)) / 3), 1), 15)
    shares = (stats.rankdata(values) - 0.5) / len(values)
    return np.unique((count * shares).astype(int), return_inverse=True)[1]


def _feature_profile(features: Array, sizes: Array) -> FeatureProfile | None:
    """The profile of the feature with which the sizes vary most surely, by Kruskal and Wallis."""
    ranks = stats.rankdata(sizes)
    ranks = (ranks - ranks.mean()) / (ranks.std() or 1.0)
    log_chances = []
    for column in features.T:
        labels = _bins(column)
        statistic = (np.bincount(labels, ranks) ** 2 / np.bincount(labels)).sum()
        log_chances.append(stats.chi2.logsf(statistic, labels.max() or 1))
    if not log_chances or min(log_chances) > math.log(_SIGNIFICANCE / len(log_chances)):
        return None
    feature = int(np.argmin(log_chances))
    return FeatureProfile(feature, *_size_profile(features[:, feature], sizes))


def _size_profile(predictions: Array, sizes: Array) -> tuple[Array, Array]:
    """Knots, and the mean size of an error at each: bin means, shrunk toward a trend."""
    overall = float(sizes.mean())
    labels = _bins(predictions)
    counts = np.bincount(labels)
    if len(counts) < 2 or not overall:
        return np.zeros(1), np.ones(1)
    knots = np.array([np.median(predictions[labels == k]) for k in range(len(counts))])
    means = np.bincount(labels, sizes) / counts + 1e-3 * overall
    variance = np.var(sizes / means[labels]) / counts.mean()

    logs = np.log(means)
    ranks = np.arange(len(logs)) - (len(logs) - 1) / 2
    slope = ranks * (ranks @ logs) / (ranks @ ranks)
    bends = logs - logs.mean() - slope
    means = np.exp(
        logs.mean() + _shrunk(slope, variance) + _shrunk(bends, (len(logs) - 2) * variance)
    )

    # The outer bins are wide, so the profile goes on to the least and the greatest prediction.
    low, high = predictions.min(), predictions.max()
    first = _extended(knots[1::-1], means[1::-1], low)
    last = _extended(knots[-2:], means[-2:], high)
    return np.concatenate([[low], knots, [high]]), np.concatenate([[first], means, [last]])


def _shrunk(deviations: Array, expected: float) -> Array:
    """James–Stein shrinkage, where noise alone would give the ``expected`` sum of squares."""
    squares = float(deviations @ deviations)
    return deviations * (1 - expected / squares) if squares > expected else 0 * deviations


def _extended(knots: Array, sizes: Array, end: float) -> float:
    """Extrapolate the error size linearly from two knots to ``end``, within limits."""
    slope = (sizes[1] - sizes[0]) / (knots[1] - knots[0])
    return float(np.clip(sizes[1] + slope * (end - knots[1]), sizes[1] / 1.5, 4 * sizes[1]))
