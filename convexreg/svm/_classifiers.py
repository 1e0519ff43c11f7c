"""Support vector classification."""

from typing import Any

import numpy as np
import sklearn.svm

from convexreg import networks
from convexreg._fitting.nu_problems import warn_of_no_margin
from convexreg._reductions.nu import NuMargin, Width
from convexreg._routing.classes import BinaryFits
from convexreg._runtime.arrays import Array, Matrix
from convexreg._runtime.docstrings import shares_parameters
from convexreg.errors import InputError
from convexreg.kernels import Kernel
from convexreg.problem import Problem
from convexreg.svm._base import PARAMETERS
from convexreg.svm._classifier_base import NO_PROBABILITY, Classifier
from convexreg.svm._layout import Machine


@shares_parameters(PARAMETERS)
class SVC(Classifier):
    """scikit-learn's ``SVC``, solved exactly and certified.

    For each pair of classes, with y = ±1 and s the sample weights times the class weights, it
    minimizes::

        C·Σ s_i·max(0, 1 − y_i·(f(x_i) + b)) + ‖f‖²/2

    Parameters
    ----------
    probability : bool, default=False
        Fit Platt's sigmoids on five folds, for ``predict_proba``. It is deprecated where
        scikit-learn deprecates it.
    class_weight : dict or "balanced", default=None
        A factor for each class. ``"balanced"`` is inverse to the number of its rows.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether ``decision_function`` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether tied votes go by the margins, or to the first class.
    random_state : int or RandomState, default=None
        Shuffles the folds for ``probability``. None is the seed 0.

    Attributes
    ----------
    certificate_ : Certificate
        The proof of optimality for the pair with the largest relative gap.
    classes_, class_weight_ : ndarray
        The labels that have any weight, sorted, and their factors.
    support_, support_vectors_, n_support_ : ndarray
        The rows with a coefficient, class by class: their numbers, inputs and counts.
    dual_coef_ : ndarray of shape (classes − 1, support vectors)
        Each one's coefficient against each other class. It is sparse if X was.
    intercept_ : ndarray of shape (pairs,)
        b, for the pairs (0, 1), (0, 2), ..., (1, 2), ...
    n_iter_ : ndarray of shape (pairs,)
        The steps of SMO, or 1 where the solver that was used does not count them.
    fit_status_ : int
        1 if ``max_iter`` was reached, and else 0.

    Examples
    --------
    >>> from convexreg.svm import SVC
    >>> model = SVC(kernel="linear").fit([[-3], [-1], [1], [2]], ["a", "a", "b", "b"])
    >>> model.support_.tolist(), model.dual_coef_.round(6), model.certificate_.optimal
    ([1, 2], array([[-0.5,  0.5]]), True)
    """

    _parameter_constraints = sklearn.svm.SVC._parameter_constraints

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = NO_PROBABILITY,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.C, self.class_weight, self.tol, self.max_iter = C, class_weight, tol, max_iter
        self.shrinking, self.cache_size, self.verbose = shrinking, cache_size, verbose
        self.probability, self.random_state = probability, random_state
        self.decision_function_shape, self.break_ties = decision_function_shape, break_ties

    def _row_weights(self, weights: Array, class_factors: Array) -> Array:
        return weights * class_factors

    def _problem(self, X: Matrix, signs: Array, weights: Array, kernel: Kernel) -> Problem:
        return networks.svm(X, signs, kernel=kernel, C=self.C, sample_weight=weights)


@shares_parameters(SVC)
class NuSVC(Classifier):
    """scikit-learn's ``NuSVC``, solved exactly and certified. Its attributes are those of ``SVC``.

    The margin ρ is a variable too. For each pair of classes it minimizes::

        Σ s_i·(max(0, ρ − y_i·(f(x_i) + b)) − nu·ρ) + ‖f‖²/2

    and then divides f and b by ρ. Where ``nu`` is so small that ρ is 0, so is f, and it warns.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of a pair's weight lies inside the margin, and at least this share is
        in the support. It cannot pass twice the share of the lighter class.
    class_weight : dict or "balanced", default=None
        As in scikit-learn, it sets ``class_weight_`` and has no effect. Use ``sample_weight``.

    Examples
    --------
    >>> from convexreg.svm import NuSVC
    >>> model = NuSVC(kernel="linear", nu=0.25).fit([[-3], [-1], [1], [2]], ["a", "a", "b", "b"])
    >>> model.coef_.round(6), model.certificate_.optimal
    (array([[1.]]), True)
    """

    _parameter_constraints = sklearn.svm.NuSVC._parameter_constraints

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = NO_PROBABILITY,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.nu, self.class_weight, self.tol, self.max_iter = nu, class_weight, tol, max_iter
        self.shrinking, self.cache_size, self.verbose = shrinking, cache_size, verbose
        self.probability, self.random_state = probability, random_state
        self.decision_function_shape, self.break_ties = decision_function_shape, break_ties

    def _row_weights(self, weights: Array, class_factors: Array) -> Array:
        return weights

    def _one_class_left(self) -> str:
        return "The specified nu is infeasible, since just one class has any weight."

    def _solve_classes(self, X: Matrix, labels: Array, weights: Array, kernel: Kernel) -> Machine:
        totals = np.bincount(labels, weights)
        most = 2 * totals.min() / (totals.min() + totals.max())
        if self.nu > most:
            raise InputError(
                f"The specified nu is infeasible: these classes allow {most:.6g} at most."
            )
        return super()._solve_classes(X, labels, weights, kernel)

    def _problem(self, X: Matrix, signs: Array, weights: Array, kernel: Kernel) -> Problem:
        """The problem without its margin, which each pair of classes adds for its own weight."""
        return networks.svm(X, signs, kernel=kernel, lam=0.5, sample_weight=weights)

    @property
    def _width(self) -> Width:
        return NuMargin(self.nu)

    def _normalize(self, fits: BinaryFits) -> None:
        margins = fits.problems.offset[1].copy()
        vanished = [each.columns.start for each in fits.alone if each.vanishes]
        if vanished:
            margins[vanished] = 1.0
            warn_of_no_margin(self.nu, stacklevel=7)
        fits.problems.rescale(1 / np.where(margins > 0, margins, 1.0))
