"""Columns that a model does not read, and the command line's tables."""

from convexreg import estimators, kernels, networks
from convexreg._io.tables.encoding import NamedColumns, Number
from convexreg._io.tables.table_model import Quantity, TableModel
from tests._io.models.specimens import X, Y


def specimens():
    ridge = estimators.KernelRegressor(loss="square").fit(X[:, :1], Y)
    return {
        "unread": ("X", networks.rls(X, Y, kernel=kernels.Gaussian().on(1), lam=0.01).solve()),
        "header": (
            "frame",
            TableModel(NamedColumns((Number("a"),)), Quantity("y"), ridge, ("y", "a")),
        ),
    }
