"""Convex losses ℓ(y, u) of a target y and a prediction u."""

from convexreg.losses.base import Loss
from convexreg.losses.contract import check_loss
from convexreg.losses.custom import Custom
from convexreg.losses.logistic import Logistic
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
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "OneClass",
    "Pinball",
    "Square",
    "SquaredHinge",
    "check_loss",
]
