"""Support vector regression."""

from typing import Any

import numpy as np
import sklearn.svm
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from convexreg import networks
from convexreg._reductions.nu import FIXED, NuTube, Width, require_penalty
from convexreg._runtime.arrays import Array, Matrix, as_floats, require_plain
from convexreg._runtime.docstrings import shares_parameters
from convexreg.errors import InputError
from convexreg.kernels import Kernel
from convexreg.problem import Problem
from convexreg.svm._base import PARAMETERS, SupportVectorMachine
from convexreg.svm._layout import Machine


class Regressor(RegressorMixin, SupportVectorMachine):
    @shares_parameters(PARAMETERS)
    def predict(self, X: Any) -> Array:
        """f(x) + b for each row."""
        rows = self._new_rows(X)
        return self.model_.predict(rows)

    def _targets(self, y: Any, rows: int) -> Array:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        require_plain("y", y)
        is_vector = type(y) is np.ndarray and y.ndim == 1
        return as_floats("y", y if is_vector else column_or_1d(y, warn=True))

    def _declared(self, X: Matrix, y: Array, **shared: Any) -> tuple[Problem, Width]:
        raise NotImplementedError

    def _fit(self, X: Matrix, y: Array, weights: Array, kernel: Kernel) -> Machine:
        fit = self._solve(*self._declared(X, y, kernel=kernel, sample_weight=weights))
        group = np.zeros(len(y), dtype=np.intp)
        intercept, steps = np.array([fit.intercept]), np.array([fit.steps])
        return Machine.of(fit.coef, group, intercept, steps, fit.certificate)


@shares_parameters(PARAMETERS)
class SVR(Regressor):
    """scikit-learn's ``SVR``, solved exactly and certified.

    With sample weights s, it minimizes::

        C·Σ s_i·max(0, |y_i − f(x_i) − b| − epsilon) + ‖f‖²/2

    Parameters
    ----------
    epsilon : float, default=0.1
        The error that costs nothing, in the units of y.

    Attributes
    ----------
    certificate_ : Certificate
        The proof of optimality. Its objective is the one above, divided by C·Σ s_i.
    support_, support_vectors_, n_support_ : ndarray
        The rows with a coefficient: their numbers, their inputs and their count.
    dual_coef_ : ndarray of shape (1, support vectors)
        The coefficients of f. It is sparse if X was, as ``support_vectors_`` is.
    intercept_ : ndarray of shape (1,)
        b.
    n_iter_, fit_status_ : int
        The steps of SMO under ``max_iter``, and otherwise 1; whether it was reached.

    Examples
    --------
    >>> from convexreg.svm import SVR
    >>> model = SVR(kernel="linear", C=100, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.coef_.round(6), model.intercept_.round(6), model.certificate_.optimal
    (array([[1.5]]), array([0.5]), True)
    """

    _parameter_constraints = sklearn.svm.SVR._parameter_constraints

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.C, self.epsilon, self.tol, self.max_iter = C, epsilon, tol, max_iter
        self.shrinking, self.cache_size, self.verbose = shrinking, cache_size, verbose

    def _declared(self, X: Matrix, y: Array, **shared: Any) -> tuple[Problem, Width]:
        return networks.svr(X, y, C=self.C, epsilon=self.epsilon, **shared), FIXED


@shares_parameters(PARAMETERS)
class NuSVR(Regressor):
    """scikit-learn's ``NuSVR``, solved exactly and certified. Its attributes are those of ``SVR``.

    The width ε of the tube is a variable too. With sample weights s, it minimizes::

        C·Σ s_i·(max(0, |y_i − f(x_i) − b| − ε) + nu·ε) + ‖f‖²/2

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside the tube, and at least this share is in
        the support.

    Examples
    --------
    >>> from convexreg.svm import NuSVR
    >>> model = NuSVR(kernel="linear", C=100).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[10]]).round(6), model.certificate_.optimal
    (array([21.]), True)
    """

    _parameter_constraints = sklearn.svm.NuSVR._parameter_constraints

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.C, self.nu, self.tol, self.max_iter = C, nu, tol, max_iter
        self.shrinking, self.cache_size, self.verbose = shrinking, cache_size, verbose

    def _declared(self, X: Matrix, y: Array, **shared: Any) -> tuple[Problem, Width]:
        problem = networks.svr(X, y, C=self.C, **shared)
        require_penalty(problem.lam)
        return problem, NuTube(self.nu)
