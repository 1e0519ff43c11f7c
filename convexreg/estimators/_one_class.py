"""Novelty detection with the one-class SVM."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from convexreg._certify.evaluation import Evaluation
from convexreg._runtime.arrays import Array
from convexreg._runtime.docstrings import shares_parameters
from convexreg.estimators._base import ProblemEstimator
from convexreg.estimators._parameters import (
    DATA,
    PARAMETERS,
    ConstraintsLike,
    KernelLike,
)
from convexreg.networks import one_class_svm
from convexreg.solution import judgement


@shares_parameters(PARAMETERS)
class KernelOneClass(OutlierMixin, ProblemEstimator):
    """A certified one-class SVM, scaled as scikit-learn's ``OneClassSVM`` is.

    With sample weights s, it minimizes::

        Σ s_i·(max(0, ρ − f(x_i)) − nu·ρ) + ‖f‖²/2

    It separates the rows from the origin of the kernel's space. Where they surround that, as
    centred rows do under the linear kernel, f is 0 and the fit warns.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged. Rows on the boundary are inliers.

    Attributes
    ----------
    offset_ : float
        ρ, the least score of an inlier.
    scale_ : float
        2·nu·Σ s_i, the ratio of these scores and coefficients to those of ``model_``. The other
        attributes are those of ``KernelRegressor``.

    Examples
    --------
    >>> from convexreg.estimators import KernelOneClass
    >>> KernelOneClass(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelLike = "rbf",
        gamma: float | str | None = None,
        degree: int | None = None,
        coef0: float | None = None,
        constraints: ConstraintsLike = (),
        solver: str = "auto",
        tol: float | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.constraints = constraints
        self.solver = solver
        self.tol = tol
        self.time_limit = time_limit

    @shares_parameters(DATA)
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Solve the problem, and keep its model and certificate.

        Parameters
        ----------
        y : None, default=None
            Not used.
        """
        X, _, weights = self._training_data(X, None, sample_weight)
        kernel = self._kernel(X, weights, self.gamma)
        problem = one_class_svm(
            X, kernel=kernel, nu=self.nu, sample_weight=weights, constraints=self._constraints()
        )
        solution = self._solve(problem)
        self.scale_ = 2 * solution.lam * float(weights.sum())
        self.dual_coef_ = self.scale_ * self.dual_coef_
        self.intercept_ = self.scale_ * self.intercept_
        graded = judgement(solution)
        width = boundary_width(graded.evaluation, graded.subgradients)
        self.offset_ = -float(self.intercept_[0]) - self.scale_ * width
        return self

    @shares_parameters(DATA)
    def score_samples(self, X: Any) -> Array:
        """Σ dual_coef_i·K(x_i, x): the larger, the more typical the row."""
        values = self._values(X)  # First, since it checks that the estimator is fitted.
        return self.scale_ * values - self.intercept_[0]

    @shares_parameters(DATA)
    def decision_function(self, X: Any) -> Array:
        """``score_samples`` − ``offset_``, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    @shares_parameters(DATA)
    def predict(self, X: Any) -> Array:
        """+1 for an inlier and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


def boundary_width(evaluation: Evaluation, subgradients: Array) -> float:
    """How far below 0 a row on the boundary may be predicted.

    Only rows whose multiplier is at its bound are outliers, so this is the lowest fitted value
    among the others, plus room for the rounding of a prediction that sums in another order.
    """
    inside = evaluation.fitted[subgradients > -1 + 1e-9]
    return float(256 * evaluation.rounding.max() - inside.min(initial=0.0))
