"""The one-class support vector machine."""

from typing import Any, Self

import numpy as np
import sklearn.svm
from sklearn.base import OutlierMixin

from convexreg import networks
from convexreg._fitting.nu_problems import warn_of_no_boundary
from convexreg._reductions.nu import vanishes
from convexreg._runtime.arrays import Array, Matrix
from convexreg._runtime.docstrings import shares_parameters
from convexreg.estimators._one_class import boundary_width
from convexreg.kernels import Kernel
from convexreg.svm._base import PARAMETERS, SupportVectorMachine
from convexreg.svm._layout import Machine


@shares_parameters(PARAMETERS)
class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """scikit-learn's ``OneClassSVM``, solved exactly and certified.

    With sample weights s, it minimizes::

        Σ s_i·(max(0, ρ − f(x_i)) − nu·ρ) + ‖f‖²/2

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged. Rows on the boundary are inliers.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        ρ, which is −``intercept_``. The other attributes are those of ``SVR``.

    Examples
    --------
    >>> from convexreg.svm import OneClassSVM
    >>> OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]])
    array([ 1, -1])
    """

    _parameter_constraints = sklearn.svm.OneClassSVM._parameter_constraints

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.nu, self.tol, self.max_iter = nu, tol, max_iter
        self.shrinking, self.cache_size, self.verbose = shrinking, cache_size, verbose

    @shares_parameters(PARAMETERS)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve the problem and certify it.

        Parameters
        ----------
        y : None, default=None
            Not used.
        """
        return super().fit(X, None, sample_weight)

    @property
    def offset_(self) -> Array:
        """ρ, which ``decision_function`` subtracts from ``score_samples``."""
        return -self.intercept_

    @shares_parameters(PARAMETERS)
    def decision_function(self, X: Any) -> Array:
        """f(x) − ρ, which is negative for outliers."""
        rows = self._new_rows(X)
        return self.model_.predict(rows)

    @shares_parameters(PARAMETERS)
    def score_samples(self, X: Any) -> Array:
        """f(x): the larger, the more typical the row."""
        return self.decision_function(X) + self.offset_

    @shares_parameters(PARAMETERS)
    def predict(self, X: Any) -> Array:
        """+1 for an inlier and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1).astype(np.intp)

    def _targets(self, y: Any, rows: int) -> Array:
        return np.zeros(rows, dtype=np.intp)

    def _fit(self, X: Matrix, y: Array, weights: Array, kernel: Kernel) -> Machine:
        problem = networks.one_class_svm(X, kernel=kernel, nu=self.nu, sample_weight=weights)
        fit = self._solve(problem)
        if fit.outcome and vanishes(fit.outcome.graded):
            warn_of_no_boundary(stacklevel=5)
        scale = 2 * self.nu * weights.sum()
        width = boundary_width(fit.evaluation, fit.subgradients) if fit.certificate.optimal else 0.0
        intercept = np.array([scale * (fit.intercept + width)])
        return Machine.of(scale * fit.coef, y, intercept, np.array([fit.steps]), fit.certificate)
