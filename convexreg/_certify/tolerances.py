"""The one rule for what a certificate excuses, on plain arrays.

An estimate of rounding error is always added to a breach or a gap, and never to what is allowed.
What is allowed is computed for each scalar condition from that condition's own numbers, and has
a ceiling that does not depend on how well the problem is conditioned.
"""

import numpy as np

from convexreg._runtime.arrays import RESOLUTION, Array, lower_median, usual_size

#: The share of its own unit by which a condition may be broken.
FEASIBILITY = 1e-8
#: The same for a shape as computed, since a shape is promised to rounding error.
STRICT = 1e-12
#: The share of its own unit past which no rounding is excused, in a condition or in the objective.
CEILING = 1e-5


def allowed_breach(
    unit: Array | float, magnitude: Array | float = 0.0, share: float = FEASIBILITY
) -> Array:
    """The most by which each scalar condition may be broken.

    ``unit`` is how much the condition's sides vary in the ordinary way. It must not come from
    another condition's entries. ``magnitude`` is the size of its sides, which is far above the
    unit if they share a large constant, such as a date. It must not count terms that cancel inside
    a side, such as kernel coefficients: those belong in the error.
    """
    return np.minimum(share * unit + RESOLUTION * magnitude, CEILING * unit)


def is_met(breach: Array | float, error: Array | float, allowed: Array | float) -> Array:
    """Whether each condition holds wherever within ``error`` its true value lies.

    ``breach`` is signed: it is negative where an inequality has room. A NaN is never met.
    """
    return np.less_equal(breach + error, allowed)


def relative_gap(gap: float, primal: float) -> float:
    """The gap as a share of the objective or of its lower bound, whichever is larger in size."""
    if gap == 0 or gap == np.inf:
        return gap
    return gap / max(abs(primal), abs(primal - gap))


def allowed_gap(floor: float, baseline: float, tol: float) -> float:
    """The gap that counts as 0, for an optimum so near 0 that no gap is small relative to it.

    ``floor`` is the change in the objective when each value moves by ``RESOLUTION`` of its own
    size. ``baseline`` is the cost of a trivial model, such as a constant, and sets the ceiling.
    """
    allowed = float(np.minimum(floor, tol * abs(baseline)))
    return allowed if np.isfinite(allowed) else 0.0


def is_known(objective: Array | float, error: Array | float) -> Array:
    """Whether P is computed closely enough for a gap to be measured against it.

    The gap is a sum of its own terms, each with its own rounding error, and never the difference
    of two computed objectives. So the ``error`` of evaluating P does not enter it, up to here.
    """
    return np.less_equal(error, CEILING * np.abs(objective))


def varies(values: Array) -> bool:
    """Whether more than a few outliers differ from the median."""
    return bool(4 * np.count_nonzero(values != lower_median(values)) > values.size)


def usual_spread(values: Array) -> float:
    """The usual distance from the median; at most the usual size, if most values are equal."""
    spread = usual_size(values - lower_median(values))
    return spread if varies(values) else min(spread or np.inf, usual_size(values))
