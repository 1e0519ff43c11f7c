"""The logistic loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, xlog1py, xlogy

from convexreg._runtime.arrays import Array
from convexreg.losses.base import Loss


@dataclass(frozen=True)
class Logistic(Loss):
    """The loss ln(1 + exp(−y·u)), for labels y = ±1, under which u is the log odds of +1.

    A free offset that separates the classes alone leaves no minimizer.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.Logistic().value(1.0, np.array([-2.0, 0.5, 3.0])).round(3)
    array([2.127, 0.474, 0.049])
    """

    targets = "labels"
    link = "logit"
    strictly_convex = True

    def value(self, y: Array, u: Array) -> Array:
        return np.logaddexp(0.0, -y * u)

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        slope = -y * expit(-y * u)
        return slope, slope

    def conjugate(self, y: Array, a: Array) -> Array:
        share = np.clip(-y * a, 0.0, 1.0)
        return np.where(share == -y * a, xlogy(share, share) + xlog1py(1 - share, -share), np.inf)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.minimum(-y, 0.0), np.maximum(-y, 0.0)

    def expression(self, y: Array, u: Any) -> Any:
        import cvxpy as cp

        return cp.logistic(-cp.multiply(y, u))

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        import cvxpy as cp

        share = cp.multiply(-y, a)
        return -cp.entr(share) - cp.entr(1 - share)

    def curvature(self, y: Array, u: Array) -> Array:
        return expit(u) * expit(-u)

    def largest_curvature(self, y: Array) -> float:
        return 0.25

    def row_formula(self) -> str:
        return "ln(1 + exp(−y_i·u_i))"
