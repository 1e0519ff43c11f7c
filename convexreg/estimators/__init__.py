"""scikit-learn estimators over ``Problem`` and ``spectral``."""

from convexreg.estimators._classifier import KernelClassifier
from convexreg.estimators._one_class import KernelOneClass
from convexreg.estimators._regressor import KernelQuantileRegressor, KernelRegressor
from convexreg.estimators._spectral import SpectralClassifier, SpectralRegressor
from convexreg.estimators._table.estimators import TableClassifier, TableRegressor
from convexreg.estimators._tuned import KernelClassifierCV, KernelRegressorCV

__all__ = [
    "KernelClassifier",
    "KernelClassifierCV",
    "KernelOneClass",
    "KernelQuantileRegressor",
    "KernelRegressor",
    "KernelRegressorCV",
    "SpectralClassifier",
    "SpectralRegressor",
    "TableClassifier",
    "TableRegressor",
]
