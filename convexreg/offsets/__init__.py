"""Offsets g(x) = ψ(x)·d: the part of a model that the kernel's norm does not penalize."""

from convexreg.offsets.declarations import Basis, Constant, Groups, Kernel, Polynomial

__all__ = ["Basis", "Constant", "Groups", "Kernel", "Polynomial"]
