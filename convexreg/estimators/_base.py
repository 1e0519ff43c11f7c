"""What all the estimators share: their parameters, and the reading of scikit-learn's inputs."""

from contextlib import suppress
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from convexreg._data.schema import Sample, Schema, as_pandas, in_step, is_real
from convexreg._form.weights import sample_weights
from convexreg._runtime.arrays import Array, require_plain, require_unmasked
from convexreg.constraints.base import Constraint
from convexreg.errors import InputError
from convexreg.estimators._names import ROLES, SHAPES, declaration, listed
from convexreg.estimators._nested import parameters, path_of, with_parameter
from convexreg.estimators._parameters import AnyKernel, KernelLike
from convexreg.kernels import Custom, Gaussian, Polynomial, Precomputed
from convexreg.kernels.gaussian import scale_gamma
from convexreg.losses import Loss, Square
from convexreg.model import Model, contents
from convexreg.problem import Problem
from convexreg.solution import Guarantee, Solution

# Parameters with scikit-learn's names, and the declaration that each one sets a field of.
_SHORTHANDS = {"gamma": "kernel", "degree": "kernel", "coef0": "kernel", "epsilon": "loss"}


class ModelEstimator(BaseEstimator):
    """The base of every estimator here and in ``convexreg.svm`` that predicts with a ``Model``."""

    model_: Model
    kernel: KernelLike
    #: Training inputs that are not numbers, such as texts, and that only the kernel reads.
    _objects: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._precomputed()
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _precomputed(self) -> bool:
        if isinstance(self.kernel, str):
            return self.kernel == "precomputed"
        return isinstance(self.kernel, Precomputed)

    def _forget_fit(self) -> None:
        """Drop what an earlier fit learned, so that a fit that fails leaves it unfitted."""
        for name in list(vars(self)):
            if name == "_objects" or (name.endswith("_") and not name.startswith("_")):
                delattr(self, name)

    def _inputs(self, X: Any, *, reset: bool) -> Any:
        """X, checked. ``reset`` records its columns, which later calls must then match."""
        raise NotImplementedError

    def _new_inputs(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check is slow.
            check_is_fitted(self)
        return self._inputs(X, reset=False)


class Estimator(ModelEstimator):
    """An estimator that takes declarations (a kernel, a loss, ...) as objects or by name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by name.

        Parameters
        ----------
        deep : bool, default=True
            Also give those inside kernels, losses and the like.
        """
        params = super().get_params(deep=False)
        if not deep:
            return params
        for role in [role for role in ROLES if role in params]:
            with suppress(InputError):  # An unknown name is for fit to report.
                for path, value in parameters(declaration(role, params[role])).items():
                    name = path.rpartition("__")[2]
                    params[f"{role}__{path}"] = (
                        params[name] if self._overrides(role, name) else value
                    )
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            A nested one, such as ``kernel__gamma``, replaces its declaration.
        """
        prefixes = tuple(f"{role}__" for role in ROLES if hasattr(self, role))
        nested = [key for key in params if key.startswith(prefixes)]
        super().set_params(**{key: value for key, value in params.items() if key not in nested})
        for key in sorted(nested, key=len):
            role, _, name = key.partition("__")
            declared = declaration(role, getattr(self, role))
            path = path_of(declared, name)
            last = path.rpartition("__")[2]
            if self._overrides(role, last):
                setattr(self, last, params[key])
            elif parameters(declared)[path] is not params[key]:
                setattr(self, role, with_parameter(declared, path, params[key]))
        return self

    @property
    def _prediction_loss(self) -> Loss:
        """The loss whose link turns the model's values into predictions.

        The square loss, which has no link, stands in for a filter, for a misspelt name that
        ``fit`` will report, and for a user's loss that a model file left out.
        """
        with suppress(InputError):
            loss = declaration("loss", getattr(self, "loss", None))
            if isinstance(loss, Loss):
                return loss
        return Square()

    def _overrides(self, role: str, name: str) -> bool:
        """Whether the estimator's own parameter of this name overrides the declaration's."""
        if _SHORTHANDS.get(name) != role or not hasattr(self, name):
            return False
        return isinstance(getattr(self, role), str) or getattr(self, name) is not None

    def _declared(self, role: str, **overrides: Any) -> Any:
        """The kernel or loss of this ``role``, with shorthands such as ``gamma`` applied to it.

        One that was given by name ignores the shorthands that it lacks, as in SVC. An object
        refuses them.
        """
        given = getattr(self, role)
        declared = declaration(role, given)
        for name, owner in _SHORTHANDS.items():
            value = overrides.get(name, getattr(self, name, None))
            if owner != role or value is None:
                continue
            if not isinstance(given, str) or name in parameters(declared):
                declared = with_parameter(declared, name, value)
        return declared

    def _kernel(self, X: Any, weights: Array, gamma: float | str | None) -> AnyKernel:
        """The kernel, with SVC's rules for gamma applied to the data."""
        if self._objects is not None:
            if gamma != getattr(self, "gamma", None):
                raise InputError("X holds no numbers, so search the kernel with GridSearchCV.")
            return Precomputed()
        declared = declaration("kernel", self.kernel)
        if gamma is None and isinstance(self.kernel, str) and isinstance(declared, Polynomial):
            gamma = "scale"
        if not isinstance(gamma, str):
            return self._declared("kernel", gamma=gamma)
        if gamma not in ("scale", "auto"):
            raise InputError(f'gamma must be a positive number, "scale" or "auto", got {gamma!r}.')
        inner = parameters(declared)
        # Gaussian() applies this rule itself, to just the columns that it reads.
        open_width = any(
            isinstance(k, Gaussian) and k.gamma is None for k in (declared, *inner.values())
        )
        if gamma == "scale" and (open_width or "gamma" not in inner):
            return self._declared("kernel", gamma=None)
        sample = Sample(*Schema.read(X), weights)
        sample = sample.select(sample.schema.numeric_positions())
        value = scale_gamma(sample) if gamma == "scale" else 1 / sample.schema.width
        return self._declared("kernel", gamma=value)

    def _constraints(self) -> tuple[Constraint, ...]:
        declared = self._declared("constraints")
        for given in listed(getattr(self, "constraints", ())):
            if isinstance(given, str) and given in SHAPES and self.n_features_in_ > 1:
                raise InputError(
                    f"X has {self.n_features_in_} columns, so say which one has the shape, as in "
                    f"constraints=[constraints.{type(SHAPES[given]).__name__}(column)]."
                )
        return (declared,) if isinstance(declared, Constraint) else declared or ()

    def _training_data(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, *, multi_output: bool | None = None
    ) -> tuple[Any, Array, Array]:
        """X, y and the weights, checked. With ``multi_output`` None, there is no y to check."""
        self._forget_fit()
        X, y, sample_weight = in_step(X, y, sample_weight)
        if isinstance(declaration("kernel", self.kernel), Custom) and _holds_objects(X):
            self._objects = copy(X)
        if multi_output is not None and not (_is_plain(y, axes=1) and np.isfinite(y).all()):
            require_readable = require_unmasked if is_classifier(self) else require_plain
            require_readable("y", y)
            y = validate_data(self, y=y, multi_output=multi_output)
        X = self._inputs(X, reset=True)
        if y is not None:
            require_y_for_each_row(X, y)
        return X, y, sample_weights(sample_weight, X.shape[0])

    def _inputs(self, X: Any, *, reset: bool) -> Any:
        """Data frames keep their names and text columns, and memory maps stay on disk."""
        X = as_pandas(X) if self._objects is None else self._declared("kernel").fn(X, self._objects)
        if _is_plain(X, axes=2) and not (self._precomputed() or hasattr(self, "feature_names_in_")):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
        as_given = (hasattr(X, "iloc") or isinstance(X, np.memmap)) and X.ndim == 2
        if not as_given:
            require_plain("X", X)
        # Whether a missing value matters depends on the columns that the model reads.
        checks = {"accept_sparse": "csr", "ensure_all_finite": self._precomputed()}
        return validate_data(self, X, reset=reset, skip_check_array=as_given, **checks)

    def _values(self, X: Any) -> Array:
        rows = self._new_inputs(X)
        return self.model_.predict(rows)

    def _keep(self, model: Model, kernel: object, lam: float, coef: Array) -> None:
        """Set the fitted attributes. ``coef`` has a row for each row of X."""
        coef = coef.reshape(len(coef), -1)
        function = contents(model).function
        self.model_ = model
        self.certificate_ = model.certificate
        self.kernel_ = kernel
        self.lam_ = lam
        self.support_ = np.flatnonzero(coef.any(axis=1))
        self.dual_coef_ = coef[self.support_].T
        offset = (function.space.to_declared() @ function.offset).T
        self.intercept_ = offset.sum(axis=1) if offset.shape[1] < 2 else offset


def require_y_for_each_row(X: Any, y: Array) -> None:
    if len(y) != X.shape[0]:
        raise InputError(f"X has {X.shape[0]} rows and y has {len(y)}. Give a y for each row.")


def _is_plain(values: Any, axes: int) -> bool:
    """Whether scikit-learn's checks would change nothing. They cost as much as a small fit."""
    is_array = type(values) is np.ndarray
    return is_array and values.ndim == axes and values.dtype.kind in "biuf" and values.size > 0


def _holds_objects(X: Any) -> bool:
    """Whether X is a collection of texts or other objects, and not a table of numbers."""
    if hasattr(X, "columns"):
        return False
    try:
        array = np.asarray(X)
    except ValueError:  # Sequences of different lengths.
        return True
    texts_or_objects = array.ndim > 0 and array.dtype.kind in "OSU"
    return texts_or_objects and not all(map(is_real, array.flat))


class ProblemEstimator(Estimator):
    """An estimator that solves a ``Problem``."""

    solver: str
    tol: float | None
    time_limit: float | None
    #: Where each constraint holds. A model file keeps those of the shapes, less the training rows.
    guarantees_: tuple[Guarantee, ...]

    def _problem(
        self, X: Any, y: Array, weights: Array, loss: Loss, kernel: AnyKernel, lam: float
    ) -> Problem:
        return Problem(
            X,
            y,
            loss=loss,
            kernel=kernel,
            lam=lam,
            offset=self._declared("offset"),
            sample_weight=weights,
            constraints=self._constraints(),
        )

    def _solve(self, problem: Problem) -> Solution:
        return self._keep_solution(
            problem.solve(self.solver, tol=self.tol, time_limit=self.time_limit)
        )

    def _keep_solution(self, solution: Solution) -> Solution:
        self._keep(solution.model, solution.kernel, solution.lam, solution.coef)
        self.guarantees_ = solution.guarantees
        return solution


def problem_of(
    estimator: ProblemEstimator, X: Any, y: Array, loss: Loss | None, kernel: AnyKernel, lam: float
) -> Problem:
    """The problem that a fit on these unweighted rows solves; by default with its own loss."""
    loss = loss or estimator._declared("loss")
    return estimator._problem(X, y, np.ones(X.shape[0]), loss, kernel, lam)
