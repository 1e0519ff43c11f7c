"""What a column does once it is read: its features, and where to show its effect.

What a column learns is plain data, so that it can be saved.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from convexreg._data.cells import Context
from convexreg._runtime.arrays import Array
from convexreg.constraints import Decreasing, Increasing
from convexreg.errors import InputError

SHAPES = {1: Increasing, -1: Decreasing}
DIRECTION_NOTES = {1: ["increasing"], -1: ["decreasing"], 0: []}


class Encoded(NamedTuple):
    features: Array
    #: How far each cell is from what training saw: 0 for most, and about 1 for a new gap or level.
    #: Its unit is the mean squared change in the model when the column is shuffled.
    ignorance: Array


class Grid(NamedTuple):
    """The points at which a column's effect is shown."""

    values: Any
    features: Array
    #: The weight of the training rows near each point.
    shares: Array
    ignorance: Array | float = 0.0


class Column(ABC):
    """The defaults are those of a column with no features."""

    name: str | int
    #: 1 or −1 for a monotone effect of the first feature.
    direction: int = 0

    @abstractmethod
    def treatment(self) -> str:
        """How the column is used, for the summary."""

    @property
    def blocks(self) -> list[tuple[str, int]]:
        """The kind and the size of each run of features that share a kernel width."""
        return []

    @property
    def width(self) -> int:
        return sum(size for _, size in self.blocks)

    @property
    def is_continuous(self) -> bool:
        return False

    def with_direction(self, direction: int) -> Self:
        return self

    def encode(self, cells: pd.Series, context: Context) -> Encoded:
        return Encoded(np.zeros((len(cells), 0)), np.zeros(len(cells)))

    def shares(self, encoded: Array, weights: Array) -> Array:
        """A histogram of the training rows, which is all that effects need of them."""
        return np.zeros(0)

    def typical(self, shares: Array) -> Array:
        """The features at which the column is held while another's effect is shown."""
        return np.zeros(self.width)

    def grid(self, shares: Array, alone: bool) -> Grid:
        """The points at which to show the column's effect, ``alone`` or as one of a pair."""
        raise InputError(f"Column {self.name!r} has no effect: it is {self.treatment()}.")


@dataclass(frozen=True)
class Unused(Column):
    name: str | int
    reason: str

    def treatment(self) -> str:
        return f"unused: {self.reason}"
