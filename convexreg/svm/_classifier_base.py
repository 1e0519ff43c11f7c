"""What ``SVC`` and ``NuSVC`` share: labels, votes and probabilities."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import sklearn.svm
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import assert_all_finite, column_or_1d

from convexreg._fitting.multiclass import class_code
from convexreg._fitting.platt import couple, fit_sigmoid
from convexreg._reductions.classes import BinaryProblems
from convexreg._reductions.nu import FIXED, Width
from convexreg._routing import solving
from convexreg._routing.classes import BinaryFits, solve_binary_problems
from convexreg._runtime.arrays import Array, Matrix, blocks, require_unmasked
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.spans import split_into
from convexreg._solvers.base import Settings
from convexreg.errors import InputError
from convexreg.estimators._labels import find_classes, is_discrete
from convexreg.kernels import Kernel
from convexreg.problem import Problem, standard_form
from convexreg.svm._base import PARAMETERS, SupportVectorMachine
from convexreg.svm._layout import Machine

#: False, or "deprecated" from scikit-learn 1.9 on.
NO_PROBABILITY: Any = getattr(
    signature(sklearn.svm.SVC).parameters.get("probability"), "default", "deprecated"
)
_FOLDS = 5
# Rows are predicted in blocks, since each has a value for every pair of classes.
_BLOCK_ENTRIES = 2**22


def _wants_probabilities(classifier: "Classifier") -> bool:
    return classifier.probability != "deprecated" and bool(classifier.probability)


class Classifier(ClassifierMixin, SupportVectorMachine):
    """A binary problem for each pair of classes. A subclass declares and solves them."""

    probability: Any
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    classes_: Array
    class_weight_: Array
    #: Platt's A and B for each pair, or for none.
    _sigmoids: Array

    @shares_parameters(PARAMETERS)
    def decision_function(self, X: Any) -> Array:
        """For two classes, f + b, which is positive for ``classes_[1]``.

        For more, "ovo" gives each pair's value, positive for its first class, and "ovr" each
        class's votes plus a fraction that grows with its margins.
        """
        rows = self._new_rows(X)
        if len(self.classes_) == 2 or self.decision_function_shape == "ovo":
            return self.model_.predict(rows)
        return self._in_blocks(self._scores, rows)

    @shares_parameters(PARAMETERS)
    def predict(self, X: Any) -> Array:
        """The class with most votes. A tie goes to the first, unless ``break_ties``."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError('break_ties must be False when decision_function_shape is "ovo".')
        rows, rule = self._new_rows(X), self._scores if self.break_ties else self._votes
        return self.classes_[self._in_blocks(lambda v: rule(v).argmax(1), rows)]

    @available_if(_wants_probabilities)
    @shares_parameters(PARAMETERS)
    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, by Platt scaling. Its largest need not be ``predict``'s."""
        rows = self._new_rows(X)
        if not self._sigmoids.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False. Fit again."
            )
        (A, B), count = self._sigmoids, len(self.classes_)
        return self._in_blocks(lambda values: couple(special.expit(-A * values - B), count), rows)

    @available_if(_wants_probabilities)
    @shares_parameters(PARAMETERS)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``."""
        return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> Array:
        """Platt's slope for each pair of classes."""
        _deprecate("Attribute `probA_`")
        return self._sigmoids[0]

    @property
    def probB_(self) -> Array:
        """Platt's intercept for each pair of classes."""
        _deprecate("Attribute `probB_`")
        return self._sigmoids[1]

    def _targets(self, y: Any, rows: int) -> Array:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        require_unmasked("y", y)
        if not (type(y) is np.ndarray and y.ndim == 1 and is_discrete(y)):
            y = column_or_1d(y, warn=True)
            assert_all_finite(y, input_name="y")
        return y

    def _fit(self, X: Matrix, y: Array, weights: Array, kernel: Kernel) -> Machine:
        if self.probability != "deprecated":
            _deprecate("The `probability` parameter")
        classes, labels = find_classes(y)
        if len(classes) < 2:
            raise InputError("The number of classes has to be greater than one; got 1 class.")
        factors = np.ones(len(classes))
        if self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y)
        weights = self._row_weights(weights, np.maximum(factors, 0)[labels])
        present = np.bincount(labels, weights) > 0
        if present.sum() < 2:
            raise InputError(self._one_class_left())
        labels = np.maximum(present.cumsum() - 1, 0)[labels]
        machine = self._solve_classes(X, labels, weights, kernel)
        self.classes_, self.class_weight_ = classes[present], factors[present]
        self._sigmoids = np.zeros((2, 0))
        if _wants_probabilities(self):
            self._sigmoids = self._calibrate(machine, X, labels, weights, kernel)
        return machine

    def _row_weights(self, weights: Array, class_factors: Array) -> Array:
        raise NotImplementedError

    def _one_class_left(self) -> str:
        return (
            "Invalid input - all samples with positive weights belong to the same class. Give a "
            "second class some weight."
        )

    def _problem(self, X: Matrix, signs: Array, weights: Array, kernel: Kernel) -> Problem:
        """The declaration that all the pairs share, on all the rows."""
        raise NotImplementedError

    @property
    def _width(self) -> Width:
        return FIXED

    def _normalize(self, fits: BinaryFits) -> None:
        """Bring each pair's function to LIBSVM's scale, in which the margin is 1."""

    def _solve_classes(self, X: Matrix, labels: Array, weights: Array, kernel: Kernel) -> Machine:
        signs = np.where(labels == 1, 1.0, -1.0)
        form, layout = standard_form(self._problem(X, signs, weights, kernel))
        code = class_code(labels.max() + 1, "ovo")
        pairs = BinaryProblems(form, labels[layout.kept], code, self._width)
        settings = Settings(self._gap)
        fits = solve_binary_problems(pairs, "auto", settings, self._most_steps)
        self._normalize(fits)
        stopped = 0 <= self.max_iter <= fits.steps.max()  # ``fit`` has a warning for that.
        if fits.worst and not stopped:
            solving.warn_if_doubtful(fits.worst, settings, stacklevel=4)
        coef = np.zeros((len(labels), pairs.coef.shape[1]))
        coef[layout.kept] = pairs.coef
        steps = np.maximum(fits.steps, 1) if self.max_iter < 0 else fits.steps
        return Machine.of(coef, labels, pairs.offset[0], steps, fits.certificate)

    def _calibrate(
        self, machine: Machine, X: Matrix, labels: Array, weights: Array, kernel: Kernel
    ) -> Array:
        """Platt's A and B for each pair of classes, fitted to cross-validated decision values.

        A row that cannot be held out uses its value under the full fit.
        """
        # With no seed, a fixed one leaves numpy's global state alone.
        draws = check_random_state(0 if self.random_state is None else self.random_state)
        rows = draws.permutation(np.flatnonzero(weights))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        folds = np.where(
            np.bincount(labels[rows])[labels[rows]] > 1, np.arange(len(rows)) % _FOLDS, -1
        )
        code = class_code(len(self.classes_), "ovo")
        values = np.empty((len(rows), code.shape[1]))
        for fold in np.unique(folds):
            held, model = folds == fold, machine.model(kernel, X)
            if fold >= 0:
                rest = np.where(np.isin(np.arange(len(labels)), rows[held]), 0.0, weights)
                with suppress(InputError):  # A fold can make nu infeasible.
                    model = self._solve_classes(X, labels, rest, kernel).model(kernel, X)
            values[held] = _by_pair(model.predict(X[rows[held]]))
        signs = (code if len(code) > 2 else -code)[labels[rows]]
        pairs = zip(values.T, signs.T, strict=True)
        return np.array([fit_sigmoid(v[s != 0], s[s != 0] > 0) for v, s in pairs]).T

    def _in_blocks(self, rule: Callable[[Array], Array], rows: Matrix) -> Array:
        spans = blocks(rows.shape[0], _BLOCK_ENTRIES // len(self.classes_) ** 2)
        parts = [rows] if len(spans) == 1 else (rows[span] for span in spans)
        return np.concatenate([rule(_by_pair(self.model_.predict(part))) for part in parts])

    def _votes(self, values: Array) -> Array:
        return self._summed(values > 0) + np.arange(len(self.classes_))

    def _scores(self, values: Array) -> Array:
        if len(self.classes_) == 2:
            return self._votes(values)
        margins = self._summed(values)
        votes = self._summed(values >= 0) + np.arange(len(self.classes_))
        return votes + margins / (3 * (np.abs(margins) + 1))

    def _summed(self, values: Array) -> Array:
        """For each class, the sum over its pairs, negated where it is the second."""
        count = len(self.classes_)
        totals = np.zeros((len(values), count))
        for first, own in enumerate(split_into(values, range(count - 1, 0, -1), axis=1)):
            totals[:, first] += own.sum(axis=1)
            totals[:, first + 1 :] -= own
        return totals


def _by_pair(values: Array) -> Array:
    """A column for each pair, positive for its first class. scikit-learn negates a lone pair."""
    return values if values.ndim == 2 else -values[:, None]


def _deprecate(what: str) -> None:
    if NO_PROBABILITY == "deprecated":
        warnings.warn(
            f"{what} was deprecated by scikit-learn 1.9, and convexreg follows it. Use "
            "CalibratedClassifierCV(SVC(), ensemble=False).",
            FutureWarning,
            stacklevel=4,
        )
