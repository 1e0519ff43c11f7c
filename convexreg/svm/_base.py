"""What the five machines share: scikit-learn's inputs, attributes and errors.

Scripts and tests match the openings of scikit-learn's messages, so ours begin as those do.
"""

import warnings
from copy import copy
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted, validate_data

from convexreg._reductions.nu import FIXED, Width
from convexreg._routing.single import SingleFit, solve_single
from convexreg._routing.solving import warn_if_doubtful
from convexreg._runtime.arrays import Array, Matrix, as_floats, dense, require_plain
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.memory import budget_bytes, memory_budget
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate
from convexreg.errors import InputError
from convexreg.estimators._base import ModelEstimator, require_y_for_each_row
from convexreg.kernels import Kernel, Precomputed
from convexreg.problem import Problem, standard_form
from convexreg.svm._kernels import kernel_of
from convexreg.svm._layout import Machine, coef_by_problem

PARAMETERS = """
Parameters
----------
C : float, default=1.0
    The weight of the loss. Infinity allows no loss at all.
kernel : {"rbf", "linear", "poly", "precomputed"} or callable, default="rbf"
    A callable takes two collections of rows, of any kind, and gives their Gram matrix.
    ``"sigmoid"`` is refused, since it is indefinite and has no convex problem.
degree : int, default=3
    The degree of ``"poly"``, which is (gamma·x·x′ + coef0)^degree.
gamma : {"scale", "auto"} or float, default="scale"
    The factor in ``"poly"`` and in ``"rbf"``, which is exp(−gamma·‖x − x′‖²). ``"auto"`` is
    1/columns, and ``"scale"`` divides that by the variance of X.
coef0 : float, default=0.0
    The constant in ``"poly"``. A negative one is refused, as indefinite.
shrinking : bool, default=True
    Has no effect. The solver chooses its own working sets.
tol : float, default=1e-3
    The certified relative gap is at most the lesser of ``tol`` and 1e-8, but need not be
    below 1e-12.
cache_size : float, default=200
    Megabytes of working memory, if that is more than ``memory_budget``.
verbose : bool, default=False
    Print the certificate.
max_iter : int, default=-1
    The most steps of SMO for a binary problem, or -1 for no limit. A fit that reaches it warns,
    and its certificate gives the gap that is left.
X : array, sparse matrix or data frame
    A row for each observation; under ``"precomputed"``, its kernel values at the training rows.
y : array of shape (rows,)
    A label or a target for each row.
sample_weight : array of shape (rows,) or float, default=None
    A factor on each row's loss.
"""
# Sparse rows are solved as dense ones, which is faster, up to this many entries or from this share
# of non-zeros, where the two take like memory.
_FEW_ENTRIES, _DENSE_SHARE = 100_000, 0.25
_PLAIN_TYPES = str, int, float, bool, type(None), np.float64, np.int64


class SupportVectorMachine(ModelEstimator):
    """The base of the drop-in SVMs. A subclass reads y and solves its own problem."""

    _parameter_constraints: ClassVar[dict[str, Any]]
    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    cache_size: float
    verbose: bool | int
    max_iter: int
    certificate_: Certificate

    @shares_parameters(PARAMETERS)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the problem and certify it. A row whose weight is 0 or less is left out."""
        self._validate_params()
        self._forget_fit()
        if self._precomputed() and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported. Give X.toarray().")
        if callable(self.kernel):
            self._objects = copy(X)
        given = X
        X = self._inputs(given, reset=True)
        y = self._targets(y, X.shape[0])
        weights = _weights(sample_weight, X.shape[0])
        require_y_for_each_row(X, y)
        was_sparse = sparse.issparse(X)
        entries = X.shape[0] * X.shape[1]
        if was_sparse and (entries <= _FEW_ENTRIES or X.nnz >= _DENSE_SHARE * entries):
            X = X.toarray()
        kernel = self._kernel(X)
        with memory_budget(max(self.cache_size / 1e3, budget_bytes() / 1e9)):
            machine = self._fit(X, y, weights, kernel)
        self._keep(machine, kernel, X, was_sparse)
        self.shape_fit_ = getattr(given, "shape", X.shape[:1] if callable(self.kernel) else X.shape)
        if self.fit_status_:
            warnings.warn(
                f"Solver terminated early (max_iter={self.max_iter}).  Consider pre-processing "
                "your data with StandardScaler or MinMaxScaler. certificate_ has the gap left.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if self.verbose:
            print(self.certificate_)
        return self

    @property
    def coef_(self) -> Matrix:
        """Under the linear kernel, the weights of the columns, for each binary problem."""
        if not (isinstance(self.kernel, str) and self.kernel == "linear"):
            raise AttributeError('coef_ is only available with kernel="linear".')
        check_is_fitted(self)
        coef = coef_by_problem(dense(self.dual_coef_), self.n_support_) @ self.support_vectors_
        coef = as_sparse(coef) if sparse.issparse(coef) else coef
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self._precomputed()
        return tags

    def _validate_params(self) -> None:
        """scikit-learn's check. It costs a tenth of a small fit, so its verdicts are remembered."""
        given = vars(self)
        settings = {name: given[name] for name in self._parameter_constraints if name in given}
        if all(type(value) in _PLAIN_TYPES for value in settings.values()):
            _validate(type(self), **settings)  # type: ignore[arg-type]
        else:
            super()._validate_params()

    def _targets(self, y: Any, rows: int) -> Array:
        raise NotImplementedError

    def _fit(self, X: Matrix, y: Array, weights: Array, kernel: Kernel) -> Machine:
        raise NotImplementedError

    def _takes_gram(self) -> bool:
        """Whether ``_inputs`` gives the kernel's values against the training rows."""
        return callable(self.kernel) or self._precomputed()

    def _inputs(self, X: Any, *, reset: bool) -> Matrix:
        if callable(self.kernel):
            gram = as_floats("The kernel's Gram matrix", self.kernel(X, self._objects))
            shape = _length(X), _length(self._objects)
            if gram.shape != shape:
                raise InputError(f"The kernel must return shape {shape}, got {gram.shape}.")
            return gram
        require_plain("X", X)
        # For an array that needs no conversion, scikit-learn's check would cost a fifth of a small
        # fit, and more than predicting a row.
        ready = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
        if ready and not hasattr(self, "feature_names_in_") and np.isfinite(X).all():
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float64)
        return sparse.csr_array(X) if sparse.issparse(X) else X

    def _kernel(self, X: Matrix) -> Kernel:
        if not self._takes_gram():
            return kernel_of(self.kernel, self.gamma, self.degree, self.coef0, X)
        if X.shape[0] != X.shape[1]:
            raise InputError(f"Precomputed matrix must be a square matrix, got shape {X.shape}.")
        return Precomputed()

    @property
    def _gap(self) -> float:
        """The relative gap to solve to: ``tol``, clipped to at most 1e-8.

        LIBSVM's tol bounds KKT violations, which our exact finish takes to rounding in any case.
        """
        return float(min(max(self.tol, 1e-12), 1e-8))

    @property
    def _most_steps(self) -> int | None:
        return None if self.max_iter < 0 else self.max_iter

    def _solve(self, problem: Problem, width: Width = FIXED) -> SingleFit:
        """The fit of one problem, with a coefficient for each of the user's rows."""
        form, layout = standard_form(problem)
        settings = Settings(self._gap)
        fit = solve_single(form, width, settings, self._most_steps)
        stopped = 0 <= self.max_iter <= fit.steps  # ``fit`` has a warning for that.
        if fit.outcome and not stopped:
            warn_if_doubtful(fit.outcome, settings, stacklevel=4)
        return fit._replace(coef=layout.spread(fit.coef)[:, None])

    def _keep(self, machine: Machine, kernel: Kernel, X: Matrix, was_sparse: bool) -> None:
        vectors = np.empty((0, 0)) if self._takes_gram() else X[machine.support]
        self.support_, self.n_support_ = machine.support, machine.counts
        self.support_vectors_ = as_sparse(vectors) if was_sparse else vectors
        self.dual_coef_ = as_sparse(machine.dual_coef) if was_sparse else machine.dual_coef
        self.intercept_, self.certificate_ = machine.intercept, machine.certificate
        self.n_iter_ = machine.steps if hasattr(self, "classes_") else int(machine.steps[0])
        self.fit_status_ = int(0 <= self.max_iter <= machine.steps.max())
        self.model_ = machine.model(kernel, X)

    def _new_rows(self, X: Any) -> Matrix:
        X = self._new_inputs(X)
        if sparse.issparse(X) and not sparse.issparse(self.support_vectors_):
            raise InputError(
                f"You cannot use sparse input in {type(self).__name__!r} trained on dense data. "
                "Give X.toarray()."
            )
        return X


@lru_cache(maxsize=256, typed=True)
def _validate(machine: type[SupportVectorMachine], /, **settings: object) -> None:
    validate_parameter_constraints(machine._parameter_constraints, settings, machine.__name__)


def _weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights = as_floats("sample_weight", sample_weight)
    if weights.shape not in ((), (rows,)):
        raise InputError(f"sample_weight must have shape ({rows},), got {weights.shape}.")
    if not (weights > 0).any():
        raise InputError(
            "Invalid input - all samples have zero or negative weights. Give some a positive one."
        )
    return np.broadcast_to(weights, rows).clip(0)


def _length(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)


def as_sparse(matrix: Matrix) -> Matrix:
    """A sparse matrix or array, whichever scikit-learn is set to give."""
    arrays = sklearn.get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if arrays else sparse.csr_matrix)(matrix)
