"""Positive semidefinite kernels, their algebra, and hulls of them."""

from convexreg.kernels.base import Kernel
from convexreg.kernels.contract import check_kernel
from convexreg.kernels.dot_product import Linear, Polynomial
from convexreg.kernels.gaussian import Gaussian
from convexreg.kernels.given import Custom, Lookup, Precomputed
from convexreg.kernels.nystrom import Nystrom
from convexreg.kernels.rough import Laplacian, Matern
from convexreg.kernels.spline import Spline

__all__ = [
    "Custom",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Lookup",
    "Matern",
    "Nystrom",
    "Polynomial",
    "Precomputed",
    "Spline",
    "check_kernel",
]
