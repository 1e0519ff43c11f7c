"""The error bounds and rates of the two sources, as numbers.

Theorems with plain numbers are Rosasco's (2006); those such as 3.4 are Micchelli, Pontil, Wu and
Zhou's. Throughout, ``n`` counts i.i.d. unweighted rows, there is no offset, K(x, x) ≤ ``kappa``²,
y is within ±``y_max``, and a bound fails with probability at most ``eta``.
"""

from convexreg.bounds.classification import excess_error, sign_distance
from convexreg.bounds.filters import covariance_deviation, filter_error, mean_deviation
from convexreg.bounds.learned_kernel import (
    generalization,
    objective_floor,
    rademacher,
)
from convexreg.bounds.networks import erm, sample_error
from convexreg.bounds.rates import a_priori, gaussian_rate, minimax_rate
from convexreg.bounds.results import Bound, Rate

__all__ = [
    "Bound",
    "Rate",
    "a_priori",
    "covariance_deviation",
    "erm",
    "excess_error",
    "filter_error",
    "gaussian_rate",
    "generalization",
    "mean_deviation",
    "minimax_rate",
    "objective_floor",
    "rademacher",
    "sample_error",
    "sign_distance",
]
