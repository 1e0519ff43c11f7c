"""Spectral filters for the square loss: c = g(K/n)·y/n, for one lam or along a whole path."""

from convexreg.spectral.constants import FilterConstants
from convexreg.spectral.filters import Custom, CutOff, Filter, check_filter
from convexreg.spectral.fitting import Fit, fit
from convexreg.spectral.iterative import Landweber, NuMethod
from convexreg.spectral.paths import Path, path
from convexreg.spectral.tikhonov import IteratedTikhonov, Tikhonov

__all__ = [
    "Custom",
    "CutOff",
    "Filter",
    "FilterConstants",
    "Fit",
    "IteratedTikhonov",
    "Landweber",
    "NuMethod",
    "Path",
    "Tikhonov",
    "check_filter",
    "fit",
    "path",
]
