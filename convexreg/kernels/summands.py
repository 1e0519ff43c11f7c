"""A kernel opened into the terms of its sum."""

from dataclasses import dataclass
from functools import cached_property

from convexreg.kernels.base import Kernel, OnColumns, Scaled, Sum, Zero
from convexreg.kernels.mixture import Mixture


@dataclass(frozen=True, eq=False)
class Summand:
    """weight·base.on(columns), where ``base`` is no sum, multiple or choice of columns."""

    weight: float
    base: Kernel
    columns: tuple[int, ...]

    @cached_property
    def kernel(self) -> Kernel:
        """This term as a kernel on whole rows."""
        return Scaled(OnColumns(self.base, self.columns), self.weight)


def summands(kernel: Kernel, width: int) -> list[Summand]:
    """The terms of a bound kernel on rows of this width, without those of weight 0."""

    def opened(part: Kernel, weight: float, columns: tuple[int, ...]) -> list[Summand]:
        match part:
            case Sum(terms):
                return [each for term in terms for each in opened(term, weight, columns)]
            case Mixture(components, weights):
                scaled = map(Scaled, components, weights.tolist())
                return opened(Sum(tuple(scaled)), weight, columns)
            case Scaled(inner, factor):
                return opened(inner, weight * factor, columns)
            case OnColumns(inner, chosen):
                return opened(inner, weight, tuple(columns[int(place)] for place in chosen))
        return [Summand(weight, part, columns)] if weight and not isinstance(part, Zero) else []

    return opened(kernel, 1.0, tuple(range(width)))
