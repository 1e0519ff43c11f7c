"""From the options to an estimator."""

import math
from dataclasses import dataclass
from functools import reduce
from inspect import signature
from operator import add
from typing import Any

import numpy as np

from convexreg import constraints, kernels, offsets
from convexreg._runtime.arrays import require_number
from convexreg.cli.data import Training
from convexreg.cli.options import Options
from convexreg.errors import InputError
from convexreg.estimators._names import declaration
from convexreg.losses import Expectile, Loss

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


@dataclass(frozen=True)
class Plan:
    """The network that the options name, if any, and the task that they settle, if any."""

    options: Options
    network: str | None
    task: str | None
    quantiles: tuple[float, ...]

    @classmethod
    def read(cls, options: Options) -> "Plan":
        implied = "quantile" if options.quantiles is not None else None
        implied = "svr" if options.epsilon is not None else implied
        implied = "expectile" if options.expectile is not None else implied
        network = options.network.lower().replace("-", "_") if options.network else implied
        if network is not None and network not in _NETWORKS:
            raise InputError(f"There is no network {network!r}. Use {', '.join(_NETWORKS)}.")
        for name, owner in {
            "quantiles": "quantile",
            "epsilon": "svr",
            "expectile": "expectile",
        }.items():
            if getattr(options, name) is not None and network != owner:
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
        """The loss, if it takes the target in its own units and has no use for their centre."""
        loss = declaration("loss", _NETWORKS[self.network][0]) if self.network else None
        return loss if loss and loss.link == "log" else None

    def method(self, data: Training) -> str:
        default = "svm" if data.task == "classification" else "ls_svm"
        return self.options.filter or self.network or default

    def estimator(self, data: Training) -> Any:
        options, cls = self.options, self._class(data)
        loss, offset, _ = _NETWORKS["ls_svm" if options.filter else self.method(data)]
        shapes = self._shapes(data)
        joint = [constraints.NonCrossing()] * (len(self.quantiles) > 1)
        names = "lam", "C", "nu", "epsilon", "solver", "tol", "time_limit"
        given = {name: value for name in names if (value := getattr(options, name)) is not None}
        asked = [*given, *["offset"] * bool(options.offset), *["constraints"] * bool(shapes)]
        accepted = set(signature(cls).parameters) - ({"lam", "C"} if options.cv else set())
        if "Cs" in accepted and "C" in given:
            asked.remove("C")
            given["Cs"] = [require_number("-C", given.pop("C"))]
        if unused := [name for name in asked if name not in accepted]:
            flag = unused[0].replace("_", "-").replace("constraints", "increasing or --decreasing")
            method = "--cv" if options.cv else "--filter" if options.filter else self.method(data)
            raise InputError(f"--{flag} does not go with {method}. Leave one of them out.")
        if options.epsilon is not None:
            given["epsilon"] = options.epsilon / data.target.scale
        settings = {
            "loss": loss if options.expectile is None else Expectile(options.expectile),
            "kernel": self._kernel(data, [shape.column for shape in shapes]),
            "offset": self._offset(data, offset),
            "constraints": (*shapes, *joint),
            "quantile": self.quantiles if joint else next(iter(self.quantiles), None),
            "filter": options.filter and options.filter.lower().replace("-", "_"),
            "cv": options.cv and _folds(options.cv, data),
        }
        return cls(**{name: value for name, value in settings.items() if name in accepted}, **given)

    def fit(self, estimator: Any, data: Training) -> dict[str, Any]:
        """Fit the estimator, and give the report's facts about it."""
        options, cv_score = self.options, self._search(estimator, data)
        return {
            "kernel": " ".join(repr(estimator.kernel_).split()),
            "lam": estimator.lam_,
            "C": 1 / (2 * estimator.lam_ * data.X.shape[0]) if estimator.lam_ else math.inf,
            "support": len(estimator.support_),
            "cv_score": cv_score,
            "tuned": bool(options.cv or (options.filter and options.lam is None)),
        }

    def _search(self, estimator: Any, data: Training) -> float | None:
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

    def _class(self, data: Training) -> Any:
        from convexreg import estimators

        options = self.options
        if options.cv and (options.filter or data.y is None):
            way_out = "Leave it out, and GCV chooses lam" if options.filter else "Give --nu"
            raise InputError(f"--cv does not go with {self.method(data)}. {way_out}.")
        if data.y is None:
            return estimators.KernelOneClass
        if self.quantiles:
            return estimators.KernelQuantileRegressor
        role = "Classifier" if data.task == "classification" else "Regressor"
        name = f"Spectral{role}" if options.filter else f"Kernel{role}{'CV' * bool(options.cv)}"
        return getattr(estimators, name)

    def _shapes(self, data: Training) -> list[Any]:
        rising, falling = map(
            data.monotone_positions, (self.options.increasing, self.options.decreasing)
        )
        return [*map(constraints.Increasing, rising), *map(constraints.Decreasing, falling)]

    def _kernel(self, data: Training, monotone: list[int]) -> Any:
        options, width = self.options, data.inputs.width
        if options.degree is not None and options.kernel != "polynomial":
            raise InputError("--degree is for --kernel polynomial. Leave it out.")
        if options.gamma is not None and options.kernel in (
            "linear",
            "matern",
            "spline",
            "learned",
        ):
            raise InputError(f"--kernel {options.kernel} has no gamma. Leave --gamma out.")
        if options.kernel == "learned":
            if options.rank is not None:
                raise InputError("--rank does not go with --kernel learned. Leave one of them out.")
            return kernels.GaussianHull()
        gamma, degree = options.gamma, 3 if options.degree is None else options.degree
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
        kernel = makers[options.kernel]()
        # A shape holds on a whole interval only if its column has a term of its own.
        own = sorted(set(monotone))
        if options.kernel == "spline" and (width > 2 or own):
            own = list(data.inputs.positions().values())
        if own and width > 1:
            rest = [column for column in range(width) if column not in own]
            other = kernels.Linear() if options.kernel == "spline" else kernel
            terms = [kernel.on(column) for column in own] + ([other.on(rest)] if rest else [])
            kernel = reduce(add, terms)
        return kernel if options.rank is None else kernels.Nystrom(kernel, options.rank)

    def _offset(self, data: Training, own: str) -> Any:
        name = self.options.offset or ("linear" if self.options.kernel == "spline" else own)
        if name not in ("linear", "quadratic"):
            return name
        # Indicators would repeat the constant, and so leave the coefficients undetermined.
        columns = list(data.inputs.positions().values())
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


def _folds(count: int, data: Training) -> Any:
    """Shuffled, since files are often sorted, but seeded."""
    from sklearn.model_selection import KFold, StratifiedKFold

    assert data.y is not None
    classes = data.task == "classification"
    most = int(np.bincount(data.y).max()) if classes else len(data.y)
    if count > most:
        raise InputError(f"--cv {count} needs more rows: this table allows {most} folds at most.")
    return (StratifiedKFold if classes else KFold)(count, shuffle=True, random_state=0)
