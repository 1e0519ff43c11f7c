"""The declared weights and offset, unrounded, which a proof in ball arithmetic starts from."""

from collections.abc import Mapping
from dataclasses import dataclass

from convexreg._runtime.arrays import Array
from convexreg.offsets.declarations import Offset


@dataclass(frozen=True, eq=False)
class Declared:
    """What a proof needs to form the weights and the offset's penalty exactly."""

    #: One for each row of X, dropped rows included.
    sample_weight: Array
    class_weight: Mapping[int, float] | str | None
    offset: Offset
    #: In a nu model, the price of the margin or the tube's radius.
    nu: float | None = None
