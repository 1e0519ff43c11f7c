"""Whether a model meets its constraints, each scalar condition by the rule of ``tolerances``.

A condition passes two tests. As computed, it holds to the accuracy that its kind promises. With
its rounding error added, it still holds to ``FEASIBILITY``.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from convexreg._certify.evaluation import Evaluation
from convexreg._certify.tolerances import (
    CEILING,
    FEASIBILITY,
    STRICT,
    allowed_breach,
    usual_spread,
    varies,
)
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._runtime.arrays import RESOLUTION, Array
from convexreg._shapes.rule import Fitted, Rule

# A breach of this many times its estimated error is no rounding error.
_EXPLAINED = 16


class Breaches(NamedTuple):
    """Some scalar conditions at a model."""

    #: By how much each is broken as computed; negative where an inequality has room.
    breach: Array
    error: Array
    #: The largest computed breach that passes. It is negative if the error asks for room.
    limit: Array

    @property
    def met(self) -> bool:
        return bool(np.all(self.breach <= self.limit))

    @property
    def broken(self) -> bool:
        """Whether some condition fails by more than rounding can explain."""
        return not np.all(self.breach <= np.maximum(self.limit, 0.0) + _EXPLAINED * self.error)

    @property
    def largest(self) -> float:
        """The largest breach. Where a condition is not met, its error counts too."""
        counted = np.where(self.breach <= self.limit, self.breach, self.breach + self.error)
        return float(counted.max(initial=0.0))


def of_the_rows(form: Form, at: Evaluation) -> Iterator[Breaches]:
    """The conditions of lam = 0, under which no row may have any loss."""
    if form.hard:
        low, high = form.hard.interval(form.y)
        breach = np.maximum(low - at.fitted, at.fitted - high)
        error = at.rounding[: form.rows]
        magnitude = np.abs(form.y)
        unit = _own_units(form.y, form.y, target_spreads(form))
        in_all = allowed_breach(unit, magnitude)
        # A miss r can spare r'K⁻¹r of ‖f‖², which no multiplier prices. So even a small one fails
        # if rounding cannot explain it.
        computed = allowed_breach(unit, magnitude, STRICT) + _EXPLAINED * error
        yield Breaches(breach, error, np.minimum(computed, in_all - error))


def of_the_norm(form: Form, coef: Array, at: Evaluation) -> Iterator[Breaches]:
    """The condition ‖f‖ ≤ max_norm."""
    radius = form.regularizer.radius
    if radius < math.inf:
        error = max(math.sqrt(form.joint.square(coef)) - at.norm, 0.0)
        limit = min(allowed_breach(radius, 2 * radius, 0.0), allowed_breach(radius) - error)
        yield Breaches(np.array([at.norm - radius]), np.array([error]), np.array([limit]))


def of_the_rules(form: Form, model: Candidate, at: Evaluation, tol: float) -> Iterator[Breaches]:
    """The conditions of each of the form's constraints."""
    if not form.constraints:
        return
    function = Fitted(form.function(model.coef, model.offset), form.kernel, at.norm)
    # The offset's functions may themselves have few correct digits.
    errors = at.rounding + form.offset.bound.noise * (abs(form.offset.basis) @ np.abs(model.offset))
    for index, rule in enumerate(form.constraints, start=1):
        values = at.values[form.spans[index]]
        error = rule.error(values, errors[form.spans[index]])
        limit = _limit(rule, values, error, _site_units(form, at, index), tol)
        floor = min(float(limit.min(initial=0.0)), 0.0)
        yield Breaches(rule.breaches(function, values, floor), error, limit)


def _limit(rule: Rule, values: Array, error: Array, units: Array, tol: float) -> Array:
    """The largest computed breach of each condition that passes both tests."""
    # Over a tiny range, a derivative's unit is huge. It must not swallow a stated rate.
    ceiling = np.where(rule.least_rates > 0, CEILING * rule.least_rates, np.inf)

    @cache
    def allowed(share: float) -> Array:
        of_values = allowed_breach(units, np.abs(values), share)
        return np.minimum(rule.allowance(values, of_values), ceiling)

    computed = allowed(min(tol, FEASIBILITY) if rule.finite else STRICT)
    if rule.finite and rule.linear:
        # A bound far smaller than the values' spread is still a term of its own condition.
        stated, strict = np.abs(rule.bound), allowed(STRICT)
        own = np.where(stated > strict, np.maximum(CEILING * stated, strict), np.inf)
        computed = np.minimum(computed, own)
    return np.minimum(computed, allowed(FEASIBILITY) - error)


def _targets_have_units(form: Form) -> bool:
    return form.loss.targets == "real" and form.loss.link == "identity"


def target_spreads(form: Form) -> Array:
    """How much each output's targets vary. Scores and logarithms are pure numbers."""
    if not _targets_have_units(form):
        return np.ones(form.outputs)
    return np.array([usual_spread(column) for column in form.y.T])


def _own_units(values: Array, typical: Array, spreads: Array) -> Array:
    """The unit for each value's tolerance: its output's spread, or more for an outlier."""
    far = np.minimum(np.abs(values), np.abs(values - np.median(typical, axis=0)))
    return np.maximum(spreads, far)


def _site_units(form: Form, at: Evaluation, index: int) -> Array:
    """How much the model ordinarily varies at each of ``form.sites[index]``, for each output."""
    span, partial = form.spans[index], form.sites[index].partial
    spreads = target_spreads(form)
    # The largest value for a unit of section norm: what the constraints make of targets of 0.
    reach = np.abs(at.kernel_values) / np.where(form.norms > 0, form.norms, np.inf)[:, None]
    without_targets = np.outer(form.norms[span], reach.max(axis=0))
    # Targets that are all alike have a size but no spread, and their size says nothing of a slope.
    alike = np.array([not varies(column) for column in form.y.T]) & _targets_have_units(form)
    if partial.order > 0:
        spreads = np.where(alike, 0.0, spreads)
        units = spreads * _rate_of_change(form, index)
    else:
        spreads = np.where(alike, np.minimum(spreads, 1.0), spreads)
        units = _own_units(at.values[span], at.fitted, spreads)
    units = np.where(spreads > 0, units, np.maximum(units, without_targets))
    return np.minimum(units, np.maximum(spreads, _range_of_levels(form.constraints[index - 1])))


def _range_of_levels(rule: Rule) -> float:
    """The range of the levels at which the rule bounds the model; infinite if there is none."""
    sums = rule.matrix.sum(axis=1)
    levels = rule.bound[sums != 0] / sums[sums != 0]
    if not (rule.finite and levels.size) or np.ptp(levels) <= 8 * RESOLUTION * np.abs(levels).max():
        return math.inf
    return float(np.ptp(levels))


def _rate_of_change(form: Form, index: int) -> float:
    """The size of the derivative at ``form.sites[index]``, for a model that varies by 1."""
    rate = float(np.max(form.constraints[index - 1].unit(form.gram.X)))
    # Rows that are equal but for their last digits span no range that means anything.
    of_derivative, of_values = form.norms[form.spans[index]].max(), form.gram.norms.min()
    if of_derivative > 0 and of_values > 0:
        rate = min(rate, of_derivative / of_values)
    return rate
