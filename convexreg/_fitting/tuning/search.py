"""Minimizing a tuning criterion over θ, the logarithms of the amplitudes and widths.

BFGS runs from several starts on a small pilot sample, and then from the best of them on a
larger one. The criterion is not convex, so the result is a local optimum.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexreg._fitting.tuning.criteria import RowSet, left_out_values
from convexreg._fitting.tuning.descent import descend
from convexreg._fitting.tuning.detail import Detail, missed_detail
from convexreg._fitting.tuning.prior import Prior
from convexreg._fitting.tuning.smoothers import Covariance, GramCovariance, LowRankCovariance
from convexreg._fitting.tuning.terms import FEW_FEATURES, Terms, TunedTerm
from convexreg._fitting.tuning.tuning_data import TuningData
from convexreg._fitting.tuning.widths import GaussianProfile, MaternProfile, WidthProfile
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import budget_bytes, require_memory
from convexreg._runtime.threads import parallel_map, serial_blas
from convexreg._solvers.base import Settings

Criterion = Callable[[RowSet, Covariance, float], tuple[float, Array]]

#: From the roughest to the smoothest.
SMOOTHNESS = MaternProfile(1.5), MaternProfile(2.5), GaussianProfile()
# Rows of the first stage and of the second, on the whole Gram matrix.
_PILOT_ROWS, _MOST_ROWS = 300, 1500
# On factors, the second stage has about this many rows × terms², within these limits of rows.
_FACTOR_WORK, _FACTOR_ROWS = 10**6, (2000, 20_000)
# The centres of a sum's one-column terms together, and the least for each.
_CENTRES, _LEAST_CENTRES = 300, 32
# A descent ends once no slope of the criterion in θ exceeds this many nats for each hundred
# rows: far less than the criterion's own sampling error.
_FLAT = 0.05
# On the pilot's rows, a criterion's second derivatives are about this large.
_CURVATURE = 10.0
# The search for missed detail is repeated at most this many times.
_MOST_DETAILS = 3


class TunedPoint(NamedTuple):
    value: float
    theta: Array
    terms: Terms
    #: The BFGS estimate of the Hessian, divided by the stage's ``curvature``.
    hessian: Array


@dataclass(frozen=True, eq=False)
class Stage:
    parts: list[RowSet]
    #: For each term, the rows that it is projected on; None for the whole Gram matrix.
    centres: list[Array] | None

    @property
    def rows(self) -> int:
        return sum(len(part.y) for part in self.parts)

    @property
    def curvature(self) -> float:
        return _CURVATURE * max(self.rows / _PILOT_ROWS, 1.0) ** 0.5

    def left_out(self, point: TunedPoint) -> list[Array]:
        """For each part, each row's value under the fit to the other rows."""
        return [
            left_out_values(part, self.covariance(point.terms, point.theta, part.X))
            for part in self.parts
        ]

    def covariance(self, terms: Terms, theta: Array, X: Array) -> Covariance:
        if self.centres is None:
            return GramCovariance(terms.terms, theta, X)
        return LowRankCovariance(terms.terms, theta, X, self.centres)


@dataclass(frozen=True, eq=False)
class TuningSearch:
    terms: Terms
    data: TuningData
    criterion: Criterion
    #: Its deadline ends the search with the best point so far.
    settings: Settings
    #: Whether Matérn kernels may be swapped for any of ``SMOOTHNESS``.
    choose_smoothness: bool = False
    #: Whether to try several starts, or one.
    thorough: bool = True

    def run(self) -> TunedPoint:
        """Search on the pilot sample and then on the main one, and give the best point."""
        pilot, main = self.stages
        points = [self._with_detail(pilot, self._first_point(pilot))]
        if self.choose_smoothness and any(_is_matern(f.profile) for f in self.terms.factors):
            _, theta, _, hessian = points[0]
            swapped = (self._with_smoothness(profile) for profile in SMOOTHNESS)
            points = [self._descend(pilot, terms, theta, hessian=hessian) for terms in swapped]
        leader = min(range(len(points)), key=lambda k: points[k].value)
        if main is pilot or self.settings.expired:
            return points[leader]
        continued = self._curved_if_better(main, self._continued(main, points[leader]))
        best = self._with_detail(main, continued)
        # More rows show finer detail, so they can favour a rougher kernel, and seldom a smoother.
        for rougher in reversed(range(leader)):
            if self.settings.expired:
                break
            theta = best.theta + points[rougher].theta - points[rougher + 1].theta
            rival = self._descend(main, points[rougher].terms, theta, hessian=best.hessian, most=2)
            if rival.value > best.value + 2:
                break
            rival = self._descend(main, rival.terms, rival.theta, hessian=rival.hessian)
            best = min(best, rival, key=_value)
        return best

    @cached_property
    def stages(self) -> tuple[Stage, Stage]:
        """The pilot stage and the main one, which are the same for a small table."""
        data = self.data
        centres = self._centres()
        if centres is None:
            pilot_rows, main_rows = self._sizes_on_gram()
        else:
            pilot_rows, main_rows = self._sizes_on_factors(centres)
        if main_rows < min(data.longest, 100):
            require_memory(math.inf, "Tuning so many terms and targets", "Give fewer")
        main = Stage(data.subsample(int(main_rows)), centres)
        if min(main_rows, data.longest) < 1.5 * pilot_rows:
            return main, main
        return Stage(data.subsample(int(pilot_rows)), centres), main

    def evaluate(
        self, stage: Stage, terms: Terms, theta: Array, tol: float = 1e-6
    ) -> tuple[float, Array]:
        """The criterion and the prior together, and their gradient."""
        # Between these short calls, idle BLAS threads would spin on the cores that ours need.
        with serial_blas():
            found = parallel_map(
                lambda part: self.criterion(part, stage.covariance(terms, theta, part.X), tol),
                stage.parts,
            )
        prior, prior_gradient = self._prior.at(theta)
        value = prior + sum(each for each, _ in found)
        return float(value), sum((gradient for _, gradient in found), prior_gradient)

    @cached_property
    def _prior(self) -> Prior:
        precisions = [part.precisions(part.null_fit.fitted).mean() for part in self.stages[0].parts]
        return Prior(self.terms, self.data, noise=-math.log(np.mean(precisions)))

    def _centres(self) -> list[Array] | None:
        """Centres for each term, if there are many rows and every term has a low rank."""
        if self.data.longest <= _PILOT_ROWS:
            return None
        curved = sum(not term.has_few_features(self.data.X.shape[1]) for term in self.terms.terms)
        most = max(_CENTRES // max(curved, 1), _LEAST_CENTRES)
        found = []
        for term in self.terms.terms:
            centres = _term_centres(term, self.data.X, most)
            if centres is None:
                return None
            found.append(centres)
        return found

    def _sizes_on_factors(self, centres: list[Array]) -> tuple[float, float]:
        tasks = len(self.data.tasks)
        rows = np.clip(_FACTOR_WORK / len(centres) ** 2, *_FACTOR_ROWS) / tasks**0.5
        rows = min(rows, budget_bytes() / (64 * tasks * sum(map(len, centres))))
        return rows / 5, rows

    def _sizes_on_gram(self) -> tuple[float, float]:
        tasks = len(self.data.tasks)
        work = tasks if self.data.likelihood.quadratic else 2 * tasks
        arrays = 6 + sum(1 + len(term.factors) for term in self.terms.terms)
        affordable = math.sqrt(budget_bytes() / (8 * arrays * tasks))
        return _PILOT_ROWS / tasks**0.25, min(_MOST_ROWS / work**0.4, affordable)

    def _first_point(self, stage: Stage) -> TunedPoint:
        """The best of a few descents from different starts.

        A smooth fit and a detailed one are separate local optima.
        """
        shared = self._descend(stage, self.terms, self._prior.origin, self._prior.shared)
        if not self.terms.factors:
            return shared
        narrower = np.arange(self.terms.size) >= self._prior.amplitudes
        starts = [shared.theta]
        if self.thorough:
            starts.append(self._prior.origin + narrower)
        # In few columns, the detail may be far finer than the columns' standard deviations.
        if any(len(set(factor.indices)) <= 2 for factor in self.terms.factors):
            starts.append(self._prior.origin + 4.0 * narrower)
        points = [self._descend(stage, self.terms, theta) for theta in starts]
        return min([shared, *points], key=_value)

    def _with_detail(self, stage: Stage, point: TunedPoint) -> TunedPoint:
        """Descends again from a short length scale, wherever the residuals show one."""
        for _ in range(_MOST_DETAILS):
            detail = None if self.settings.expired else self._missed_detail(stage, point)
            if detail is None:
                break
            starts = self._starts_for(detail, point.theta)
            start = min(starts, key=lambda theta: self._evaluated(stage, point.terms, theta)[0])
            rival = self._descend(stage, point.terms, start)
            if rival.value > point.value - 1:
                break
            point = rival
        return point

    def _missed_detail(self, stage: Stage, point: TunedPoint) -> Detail | None:
        groups = [factor.columns for factor in self.terms.factors]
        if not groups:
            return None
        with serial_blas():
            values = stage.left_out(point)
        found = []
        for part, u in zip(stage.parts, values, strict=True):
            residuals = part.likelihood.slope(part.y, u) * np.sqrt(part.weights)
            found.append(missed_detail(part.X, residuals, groups))
        return max(filter(None, found), default=None)

    def _starts_for(self, detail: Detail, theta: Array) -> list[Array]:
        """Starting points in which the detail's columns have short length scales.

        The kernel's other columns keep their length scales in some, and get long ones in the rest.
        """
        readers = [
            (term, factor)
            for term in self.terms.terms
            for factor in term.factors
            if all(column in factor.columns for column, _ in detail.lengths)
        ]
        term, factor = min(reversed(readers), key=lambda pair: len(pair[1].columns))
        starts = []
        for others in (theta[factor.indices], self._prior.origin[factor.indices] - 4):
            for stretch in (1, 3):
                start = theta.copy()
                start[term.index] = self._prior.origin[term.index]
                start[factor.indices] = others
                for column, length in detail.lengths:
                    position = factor.columns.index(column)
                    sigma = factor.profile.sigmas_for(stretch * length, len(factor.columns))[
                        position
                    ]
                    start[factor.indices[position]] = math.log(sigma / factor.units[position])
                starts.append(start.clip(*self._prior.bounds))
        return starts

    def _continued(self, stage: Stage, point: TunedPoint) -> TunedPoint:
        """Continue the descent on more rows, restarting the terms that the pilot switched off.

        A term that has become negligible or straight has too little gradient left to come back.
        """
        value, gradient = self._evaluated(stage, point.terms, point.theta)
        revived, origin = point.theta.copy(), self._prior.origin
        for term in self.terms.terms:
            widths = [index for factor in term.factors for index in factor.indices]
            is_straight = widths and (revived - origin)[widths].max() < -1.5
            shortfall = origin[term.index] - 3 - revived[term.index]
            # With no width to search, the slope in the amplitude tells whether a term is wanted.
            is_wanted = widths or gradient[term.index] * math.exp(shortfall) < -1
            if is_straight or (shortfall > 3 and is_wanted):
                revived[widths] = origin[widths] + 1
                revived[term.index] = origin[term.index] - 3
        if (revived != point.theta).any():
            found = self._descend(stage, point.terms, revived)
            if found.value <= value:
                return found
        return self._descend(stage, point.terms, point.theta, hessian=point.hessian)

    def _curved_if_better(self, stage: Stage, point: TunedPoint) -> TunedPoint:
        """If the fit has become linear, descend again from a curved one, and keep the better.

        The pilot's few rows favour a linear fit, which stays a local optimum on more rows.
        """
        origin = self._prior.origin
        curved = [term.index for term in self.terms.terms if term.factors]
        straight = [term.index for term in self.terms.terms if not term.factors]
        is_linear = curved and straight and (point.theta - origin)[curved].max() < -3
        if not is_linear or self.settings.expired:
            return point
        start = origin.copy()
        start[straight] -= 3
        rival = self._descend(stage, point.terms, start)
        return rival if rival.value < point.value - 1 else point

    def _evaluated(self, stage: Stage, terms: Terms, theta: Array) -> tuple[float, Array]:
        """``evaluate``, remembered, since a descent often starts where another ended."""
        key = stage, tuple(factor.profile for factor in terms.factors), theta.tobytes()
        if key not in self._memory:
            self._memory[key] = self.evaluate(stage, terms, theta)
        return self._memory[key]

    @cached_property
    def _memory(self) -> dict[Hashable, tuple[float, Array]]:
        return {}

    def _descend(
        self,
        stage: Stage,
        terms: Terms,
        start: Array,
        ties: Array | None = None,
        hessian: Array | None = None,
        most: int = 60,
    ) -> TunedPoint:
        """Minimize by BFGS. Each column of ``ties`` marks entries of θ that move as one."""
        low, high = self._prior.bounds
        start = start.clip(low, high)
        identity = np.eye(len(start))
        moves = identity if ties is None else ties
        members = moves.T > 0
        box = (
            np.array([(low - start)[each].max() for each in members]),
            np.array([(high - start)[each].min() for each in members]),
        )

        def at(steps: Array) -> tuple[float, Array]:
            value, gradient = self._evaluated(stage, terms, start + moves @ steps)
            return value, gradient @ moves

        def stop(evaluations: int) -> bool:
            self.settings.tell(f"tuning on {stage.rows:,} rows: step {evaluations}")
            return evaluations >= most or self.settings.expired

        first = np.eye(len(members)) if hessian is None else moves.T @ hessian @ moves
        flat = _FLAT * min(stage.rows, _MOST_ROWS) / 100
        found = descend(at, stage.curvature * first, box, flat, stop)
        learned = found.hessian / stage.curvature if ties is None else identity
        return TunedPoint(found.value, start + moves @ found.point, terms, learned)

    def _with_smoothness(self, profile: WidthProfile) -> Terms:
        return self.terms.with_profiles(lambda own: profile if _is_matern(own) else own)


def _value(point: TunedPoint) -> float:
    return point.value


def _is_matern(profile: WidthProfile) -> bool:
    return isinstance(profile, MaternProfile)


def _term_centres(term: TunedTerm, X: Array, most: int) -> Array | None:
    """Rows on which to build a low-rank factor of the term; None if it would need too many."""
    columns = term.columns(X.shape[1])
    few_features = term.has_few_features(X.shape[1])
    if len(columns) == 1 and not few_features:
        values, firsts, counts = np.unique(X[:, columns[0]], return_index=True, return_counts=True)
        # Spaced by rank and by value together, to cover the bulk and the tails.
        spacing = np.cumsum(counts) / len(X) + (values - values[0]) / (np.ptp(values) or 1.0)
        picks = np.searchsorted(spacing, np.linspace(spacing[0], spacing[-1], most))
        return X[firsts if len(values) <= most else firsts[np.unique(picks)]]
    pool = X[:: 1 + len(X) // 20_000]
    firsts = np.unique(pool[:, columns], axis=0, return_index=True)[1]
    if len(firsts) > FEW_FEATURES and not few_features:
        return None
    return pool[firsts[:: 1 + len(firsts) // (2 * FEW_FEATURES + 1)]]
