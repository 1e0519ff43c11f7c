"""A kernel as a list of steps on a stack of tiles."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexreg._runtime.arrays import Array, Matrix

# The kinds of step. The first three push a tile: a matrix product, a product whose entries between
# near rows are then recomputed, or a sum of differences. CHANGE applies a function to the top tile,
# and JOIN combines the top two.
PRODUCT, CORRECTED, DIFFERENCES, CHANGE, JOIN = range(5)
#: A table has 2⁴ polynomials in each binade, which reach float64's accuracy with nine terms.
PIECE_BITS, PIECE_TERMS = 4, 9


class TileStep:
    """One operation of the loop, with the numbers that it needs."""

    kind: int
    #: The name of its compiled loop in ``steps``, if it has one.
    loop: str

    def constants(self) -> Array:
        return np.zeros(0)

    def magnification(self, X: Matrix) -> Array | float:
        """For each row, about how many EPS of relative error this step adds to its entries."""
        return self.most_magnification()

    def most_magnification(self) -> float:
        """A bound on ``magnification`` for any rows."""
        return 0.0

    def on(self, columns: Array) -> Self:
        """This step, restricted to these columns of the input."""
        return self


@dataclass(frozen=True)
class Arithmetic(TileStep):
    kind: int
    loop: str
    factor: float = 1.0

    def constants(self) -> Array:
        return np.array([self.factor])


@dataclass(frozen=True)
class Recipe:
    """Steps in postfix order, which leave one tile. Recipes have the algebra of kernels."""

    steps: tuple[TileStep, ...]

    def __add__(self, other: "Recipe") -> "Recipe":
        return Recipe((*self.steps, *other.steps, Arithmetic(JOIN, "add")))

    def __mul__(self, other: "Recipe") -> "Recipe":
        return Recipe((*self.steps, *other.steps, Arithmetic(JOIN, "multiply")))

    def scaled(self, factor: float) -> "Recipe":
        return Recipe((*self.steps, Arithmetic(CHANGE, "scale", factor)))

    def on(self, columns: tuple[int, ...]) -> "Recipe":
        return replace(self, steps=tuple(step.on(np.array(columns)) for step in self.steps))
