"""``fit --auto`` and ``--additive``: the table estimators in place of a stated network."""

from dataclasses import dataclass, replace
from typing import Any

from scipy import sparse

from convexreg._io.tables.raw_columns import RawColumns
from convexreg.cli.data import Training, monotone_positions
from convexreg.cli.options import Options
from convexreg.errors import InputError

_MODEL = "kernel gamma degree rank offset lam C nu epsilon cv filter quantiles"
_SOLVE = "solver tol time_limit"
# The networks whose loss a table estimator has, with that loss and its task.
_NETWORKS = {
    "ls_svm": ("square", None),
    "poisson": ("poisson", "regression"),
    "gamma": ("gamma", "regression"),
    "logistic": (None, "classification"),
}


@dataclass(frozen=True)
class AutomaticPlan:
    options: Options
    loss: str | None
    task: str | None
    quantiles: tuple[float, ...] = ()

    @classmethod
    def read(cls, options: Options) -> "AutomaticPlan":
        flag = "--additive" if options.additive else "--auto"
        for name in [*_MODEL.split(), *_SOLVE.split()]:
            if getattr(options, name) != getattr(Options, name):
                raise InputError(
                    f"--{name.replace('_', '-')} does not go with {flag}, which makes its own "
                    "choices. Leave one of them out."
                )
        if not options.standardize:
            raise InputError(f"--no-standardize does not go with {flag}. Leave one of them out.")
        network = options.network and options.network.lower().replace("-", "_")
        if network and network not in _NETWORKS:
            raise InputError(
                f"With {flag}, --network is one of {', '.join(_NETWORKS)}, or left out."
            )
        loss, task = _NETWORKS[network] if network else ("square", None)
        if task and options.task and task != options.task:
            raise InputError(f"{network} does {task}, and not {options.task}. Leave --task out.")
        return cls(replace(options, standardize=False), loss, task or options.task)

    def method(self, data: Training) -> str:
        return "additive" if self.options.additive else "auto"

    def estimator(self, data: Training) -> Any:
        from convexreg.estimators import TableClassifier, TableRegressor

        if sparse.issparse(data.X):
            raise InputError(
                f"{data.inputs.width:,} features are too many to tune one by one. Use --cv 5."
            )
        settings: dict[str, Any] = {"terms": "additive" if self.options.additive else "joint"}
        for direction in ("increasing", "decreasing"):
            places = monotone_positions(data, getattr(self.options, direction) or ())
            named = isinstance(data.inputs, RawColumns)
            settings[direction] = tuple(data.inputs.names[p] if named else p for p in places)
        if data.task == "classification":
            return TableClassifier(**settings)
        return TableRegressor(loss=self.loss or "square", **settings)
