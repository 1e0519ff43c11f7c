"""Convex losses ℓ(y, u) of a target y and a prediction u."""

from convexreg.losses.base import Loss
from convexreg.losses.contract import check_loss
from convexreg.losses.custom import Custom
from convexreg.losses.expectile import Expectile
from convexreg.losses.likelihood import Gamma, Poisson
from convexreg.losses.logistic import Logistic
from convexreg.losses.multinomial import Multinomial
from convexreg.losses.piecewise import (
    Absolute,
    EpsilonInsensitive,
    Hinge,
    Huber,
    OneClass,
    Pinball,
    Square,
    SquaredHinge,
)

__all__ = [
    "Absolute",
    "Custom",
    "EpsilonInsensitive",
    "Expectile",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Multinomial",
    "OneClass",
    "Pinball",
    "Poisson",
    "Square",
    "SquaredHinge",
    "check_loss",
]
