"""The table estimators, with each kind of column."""

import numpy as np

from convexreg.estimators import TableClassifier, TableRegressor
from tests._model_files.specimens import FRAME, X, Y, sales_frame


def specimens():
    regressor = TableRegressor(terms=["a", "site"], increasing=["a"]).fit(FRAME, Y)
    classifier = TableClassifier().fit(X, Y > 0.3)
    counts = np.rint(5 * np.exp(Y))
    return {
        "table_regressor": ("frame", regressor),
        "table_classifier": ("X", classifier),
        "table_classes": ("X", TableClassifier().fit(X, np.arange(len(X)) % 3)),
        "table_counts": ("X", TableRegressor(loss="poisson").fit(X, counts)),
        "table_rates": ("X", TableRegressor(loss="poisson").fit(X, np.exp(Y))),
        "table_amounts": ("X", TableRegressor(loss="gamma").fit(X, np.exp(Y))),
        "table_quantiles": ("X", TableRegressor(loss="quantile", quantile=[0.2, 0.8]).fit(X, Y)),
        "table_sales": ("sales", sales()),
        "table_uneven_noise": ("X", uneven_noise("square")),
        "table_uneven_rates": ("X", uneven_noise("poisson")),
        "table_uneven_amounts": ("X", uneven_noise("gamma")),
    }


def uneven_noise(loss):
    inputs = np.column_stack([np.linspace(0, 1, 90), np.cos(np.arange(90)), np.arange(90) % 2])
    noise = np.cos(np.arange(90) ** 2) * (0.02 + inputs[:, 2])
    return TableRegressor(loss=loss, terms=[0, 2]).fit(inputs, 2 + 5 * inputs[:, 0] + noise)


def sales():
    rows = np.arange(520)
    y = np.sin(rows % 260) + (rows % 7 > 4) + rows % 3 + np.cos(rows**2) / 3
    return TableRegressor(terms="additive", increasing=["size"]).fit(sales_frame(rows), y)
