"""From options that state a network to an estimator, and to the problems that it solves."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from inspect import signature
from itertools import combinations
from operator import add
from typing import Any, ClassVar

import numpy as np

from convexreg import constraints, kernels, offsets
from convexreg._data.schema import Sample
from convexreg._form.weights import lam_from
from convexreg._runtime.arrays import require_number
from convexreg.cli.data import TrainingData
from convexreg.cli.options import Options
from convexreg.errors import InputError
from convexreg.estimators._base import problem_of
from convexreg.estimators._names import declaration
from convexreg.losses import Expectile, Loss, Pinball
from convexreg.networks import one_class_svm
from convexreg.problem import Problem

# Each network's loss, the penalty on its intercept, and its task if it has only one.
_NETWORKS: dict[str, tuple[str | None, str, str | None]] = {
    "svm": ("hinge", "constant", "classification"),
    "l2_svm": ("squared_hinge", "constant", "classification"),
    "modified_svm": ("hinge", "square", "classification"),
    "smooth_svm": ("squared_hinge", "square", "classification"),
    "logistic": ("logistic", "constant", "classification"),
    "multinomial": ("multinomial", "constant", "classification"),
    "ls_svm": ("square", "constant", None),
    "proximal_svm": ("square", "square", None),
    "rls": ("square", "none", None),
    "svr": ("epsilon_insensitive", "constant", "regression"),
    "poisson": ("poisson", "constant", "regression"),
    "gamma": ("gamma", "constant", "regression"),
    "expectile": ("expectile", "constant", "regression"),
    "quantile": (None, "constant", "regression"),
    "one_class_svm": (None, "constant", "one-class"),
}
# The options that belong to one network, and so imply it.
_IMPLYING = {"expectile": "expectile", "epsilon": "svr", "quantiles": "quantile"}


@dataclass(frozen=True)
class Plan:
    """The network that the options name, if any, and the task that they settle, if any."""

    options: Options
    network: str | None
    task: str | None
    quantiles: tuple[float, ...]
    tuned: ClassVar[bool] = False

    @classmethod
    def read(cls, options: Options) -> "Plan":
        implied = {k: owner for k, owner in _IMPLYING.items() if getattr(options, k) is not None}
        network = next(iter(implied.values()), None)
        if options.network:
            network = options.network.lower().replace("-", "_")
        if network is not None and network not in _NETWORKS:
            raise InputError(f"There is no network {network!r}. Use {', '.join(_NETWORKS)}.")
        for name, owner in implied.items():
            if network != owner:
                raise InputError(f"--{name} is for --network {owner}, and not for {network}.")
        if options.filter and network:
            raise InputError(f"--filter takes the place of a network, here {network}. Give one.")
        task = _NETWORKS[network][2] if network else None
        if task and options.task and task != options.task:
            raise InputError(f"{network} does {task}, and not {options.task}. Leave --task out.")
        levels = _quantiles(options.quantiles or "0.5") if network == "quantile" else ()
        return cls(options, network, task or options.task, levels)

    @property
    def log_link(self) -> Loss | None:
        """The network's loss if it has a log link, so that y must not be centred; else None."""
        loss = declaration("loss", _NETWORKS[self.network][0]) if self.network else None
        return loss if loss and loss.link == "log" else None

    @property
    def quantile(self) -> float | tuple[float, ...] | None:
        """The levels as an estimator takes them."""
        return self.quantiles[0] if len(self.quantiles) == 1 else self.quantiles or None

    def method(self, data: TrainingData) -> str:
        default = "svm" if data.task == "classification" else "ls_svm"
        return self.options.filter or self.network or default

    def estimator(self, data: TrainingData) -> Any:
        options = self.options
        cls = self._class(data)
        accepted = set(signature(cls).parameters)
        loss, offset, _ = _NETWORKS["ls_svm" if options.filter else self.method(data)]
        shapes = self._shapes(data)
        given = self._given(data, accepted)
        non_crossing = [constraints.NonCrossing()] if len(self.quantiles) > 1 else []
        settings = {
            "loss": loss if options.expectile is None else Expectile(options.expectile),
            "kernel": self._kernel(data, [shape.column for shape in shapes]),
            "offset": self._offset(data, offset),
            "constraints": (*shapes, *non_crossing),
            "quantile": self.quantile,
            "filter": options.filter and options.filter.lower().replace("-", "_"),
            "cv": options.cv and _folds(options.cv, data),
        }
        return cls(**{name: value for name, value in settings.items() if name in accepted}, **given)

    def _given(self, data: TrainingData, accepted: set[str]) -> dict[str, Any]:
        """The options that are parameters of the estimator. One that it lacks is refused."""
        options = self.options
        names = "lam", "C", "nu", "epsilon", "solver", "tol", "time_limit"
        values = {name: getattr(options, name) for name in names}
        given = {name: value for name, value in values.items() if value is not None}
        if "Cs" in accepted and "C" in given:
            given["Cs"] = [require_number("-C", given.pop("C"))]
        flags = {name: name.replace("_", "-") for name in given}
        if options.offset:
            flags["offset"] = "offset"
        if options.increasing or options.decreasing:
            flags["constraints"] = "increasing or --decreasing"
        for name, flag in flags.items():
            if name not in accepted or (options.cv and name in ("lam", "C")):
                method = "--filter" if options.filter else self.method(data)
                other = "--cv" if options.cv else method
                raise InputError(f"--{flag} does not go with {other}. Leave one of them out.")
        if options.epsilon is not None:
            given["epsilon"] = options.epsilon / data.target.scale
        return given

    def fit(self, estimator: Any, data: TrainingData) -> dict[str, Any]:
        """Fit the estimator, and give the report's facts about it."""
        options = self.options
        cv_score = self._fit_and_score(estimator, data)
        return {
            "kernel": " ".join(repr(estimator.kernel_).split()),
            "lam": estimator.lam_,
            "C": 1 / (2 * estimator.lam_ * data.X.shape[0]) if estimator.lam_ else math.inf,
            "support": len(estimator.support_),
            "cv_score": cv_score,
            "tuned": bool(options.cv or (options.filter and options.lam is None)),
        }

    def problems(self, data: TrainingData) -> Iterator[tuple[str, Problem]]:
        """The problems that ``fit`` solves: with more than two classes, one for each pair."""
        estimator = self.estimator(data)
        method = self.method(data)
        kernel = estimator.kernel
        X = data.X
        y = data.y
        if y is None:
            shapes = estimator.constraints
            yield method, one_class_svm(X, nu=estimator.nu, kernel=kernel, constraints=shapes)
            return
        loss = Pinball(estimator.quantile) if self.quantiles else None
        lam = lam_from(estimator.C, estimator.lam, np.ones(len(y)))
        if not data.target.labels or self.network == "multinomial":
            yield method, problem_of(estimator, X, y, loss, kernel, lam)
            return
        # As in a fit, the pairs share C and a width that comes from all the rows.
        kernel = kernel.bound_to(Sample.unweighted(X))
        for (low, negative), (high, positive) in combinations(enumerate(data.target.labels), 2):
            rows = np.flatnonzero((y == low) | (y == high))
            signs = np.where(y[rows] == high, 1, -1)
            problem = problem_of(estimator, X[rows], signs, loss, kernel, lam * len(y) / len(rows))
            yield f"{method} of {positive!r} (+1) against {negative!r} (-1)", problem

    def _fit_and_score(self, estimator: Any, data: TrainingData) -> float | None:
        """Fit the estimator, and give its cross-validated score if ``--cv`` asks for one."""
        if not (self.options.cv and self.quantiles):
            return getattr(estimator.fit(data.X, data.y), "best_score_", None)
        from sklearn.model_selection import GridSearchCV

        assert data.y is not None
        grid = {"C": np.logspace(-1, 3, 9) * (np.std(data.y) or 1.0), "tol": [1e-3]}
        folds = _folds(self.options.cv, data)
        search = GridSearchCV(estimator, grid, cv=folds, refit=False, error_score="raise")
        best = search.fit(data.X, data.y).best_params_["C"]
        estimator.set_params(C=float(best)).fit(data.X, data.y)
        return float(search.best_score_)

    def _class(self, data: TrainingData) -> Any:
        from convexreg import estimators

        options = self.options
        if options.cv and (options.filter or data.y is None):
            then = "GCV chooses lam" if options.filter else "give --nu"
            raise InputError(
                f"--cv does not go with {self.method(data)}. Leave it out, and {then}."
            )
        if data.y is None:
            return estimators.KernelOneClass
        if self.quantiles:
            return estimators.KernelQuantileRegressor
        role = "Classifier" if data.task == "classification" else "Regressor"
        if options.filter:
            return getattr(estimators, f"Spectral{role}")
        return getattr(estimators, f"Kernel{role}CV" if options.cv else f"Kernel{role}")

    def _shapes(self, data: TrainingData) -> list[Any]:
        rising = data.monotone_positions(self.options.increasing)
        falling = data.monotone_positions(self.options.decreasing)
        return [*map(constraints.Increasing, rising), *map(constraints.Decreasing, falling)]

    def _kernel(self, data: TrainingData, monotone: list[int]) -> Any:
        options = self.options
        width = data.inputs.width
        if options.degree is not None and options.kernel != "polynomial":
            raise InputError("--degree is for --kernel polynomial. Leave it out.")
        has_gamma = options.kernel in (None, "gaussian", "laplacian", "polynomial")
        if options.gamma is not None and not has_gamma:
            raise InputError(f"--kernel {options.kernel} has no gamma. Leave --gamma out.")
        if options.kernel == "learned":
            if options.rank is not None:
                raise InputError("--rank does not go with --kernel learned. Leave one of them out.")
            return kernels.GaussianHull()
        gamma = options.gamma
        degree = 3 if options.degree is None else options.degree
        makers: dict[str, Any] = {
            "gaussian": lambda: kernels.Gaussian(gamma),
            "laplacian": lambda: kernels.Laplacian(gamma),
            "linear": kernels.Linear,
            "matern": lambda: kernels.Matern(1.5, width**0.5),
            "polynomial": lambda: kernels.Polynomial(
                degree, gamma=1 / width if gamma is None else gamma, coef0=1.0
            ),
            "spline": kernels.Spline,
        }
        kernel = makers[options.kernel or "gaussian"]()
        # A shape holds on a whole interval only if its column has a term of its own.
        own = sorted(set(monotone))
        if options.kernel == "spline" and (width > 2 or own):
            own = list(data.inputs.ordered())
        if own and width > 1:
            rest = [column for column in range(width) if column not in own]
            other = kernels.Linear() if options.kernel == "spline" else kernel
            terms = [kernel.on(column) for column in own] + ([other.on(rest)] if rest else [])
            kernel = reduce(add, terms)
        return kernel if options.rank is None else kernels.Nystrom(kernel, options.rank)

    def _offset(self, data: TrainingData, own: str) -> Any:
        name = self.options.offset or ("linear" if self.options.kernel == "spline" else own)
        if name not in ("linear", "quadratic"):
            return name
        # Indicators would repeat the constant, and so leave the coefficients undetermined.
        columns = list(data.inputs.ordered())
        return offsets.Polynomial(1 if name == "linear" else 2, columns=columns or None)


def _quantiles(text: str) -> tuple[float, ...]:
    try:
        levels = sorted({float(part) for part in text.split(",")})
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise InputError(
            f"--quantiles takes numbers between 0 and 1, as 0.1,0.5,0.9; got {text!r}."
        )
    return tuple(levels)


def _folds(count: int, data: TrainingData) -> Any:
    """The splitter for ``--cv``: shuffled with a fixed seed, since files are often sorted."""
    from sklearn.model_selection import KFold, StratifiedKFold

    assert data.y is not None
    classes = data.task == "classification"
    most = int(np.bincount(data.y).max()) if classes else len(data.y)
    if count > most:
        raise InputError(f"--cv {count} needs more rows: this table allows {most} folds at most.")
    return (StratifiedKFold if classes else KFold)(count, shuffle=True, random_state=0)
