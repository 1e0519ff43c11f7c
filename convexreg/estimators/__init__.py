"""scikit-learn estimators over ``Problem`` and ``spectral``."""

from convexreg.estimators._classifier import KernelClassifier
from convexreg.estimators._one_class import KernelOneClass
from convexreg.estimators._regressor import KernelQuantileRegressor, KernelRegressor

__all__ = ["KernelClassifier", "KernelOneClass", "KernelQuantileRegressor", "KernelRegressor"]
