"""``fit --auto`` and ``--additive``: the table estimators in place of a stated network."""

from dataclasses import dataclass, replace
from typing import Any

from scipy import sparse

from convexreg.cli.data import Training
from convexreg.cli.options import Options
from convexreg.cli.plan import Plan
from convexreg.errors import InputError

_OWN_CHOICES = (
    "kernel gamma degree rank offset lam C nu epsilon expectile cv filter quantiles solver tol "
    "time_limit standardize"
)
# The networks whose loss a table estimator has.
_NETWORKS = ("ls_svm", "poisson", "gamma", "logistic", "multinomial")


@dataclass(frozen=True)
class AutomaticPlan(Plan):
    @classmethod
    def read(cls, options: Options) -> Plan:
        flag = "--additive" if options.additive else "--auto"
        for name in _OWN_CHOICES.split():
            if getattr(options, name) != getattr(Options, name):
                given = name.replace("standardize", "no_standardize").replace("_", "-")
                raise InputError(
                    f"--{given} does not go with {flag}, which makes its own choices. Leave one "
                    "of them out."
                )
        plan = super().read(replace(options, standardize=False))
        if plan.network not in (None, *_NETWORKS):
            raise InputError(f"With {flag}, --network is {', '.join(_NETWORKS)}, or left out.")
        if plan.network != "ls_svm":
            return plan
        if plan.task == "classification":
            raise InputError(f"With {flag}, ls_svm does regression. Leave --network out.")
        return replace(plan, task="regression")

    def method(self, data: Training) -> str:
        return "a tuned additive model" if self.options.additive else "a tuned model"

    def estimator(self, data: Training) -> Any:
        from convexreg.estimators import TableClassifier, TableRegressor

        if sparse.issparse(data.X):
            raise InputError(
                f"{data.inputs.width:,} features are too many to tune one by one. Use --cv 5."
            )
        settings: dict[str, Any] = {
            "terms": "additive" if self.options.additive else "joint",
            "increasing": data.monotone_positions(self.options.increasing),
            "decreasing": data.monotone_positions(self.options.decreasing),
        }
        if data.task == "classification":
            return TableClassifier(**settings)
        return TableRegressor(loss=str(self.network) if self.log_link else "square", **settings)

    def fit(self, estimator: Any, data: Training) -> dict[str, Any]:
        shifted = getattr(data.inputs, "first", 0) == 1
        notes = data.notes + ["column 0 of the summary is the file's feature 1"] * shifted
        return {"summary": estimator.fit(data.X, data.y).summary(), "tuned": True, "notes": notes}
