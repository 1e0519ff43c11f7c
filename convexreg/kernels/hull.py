"""What the rest of the package asks of a convex set of kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from convexreg._data.schema import Sample
from convexreg._linalg.low_rank import has_few_features
from convexreg._runtime.arrays import EPS, Array
from convexreg.kernels.base import Kernel
from convexreg.kernels.sites import Sites

#: How far the weights of a member may be from summing to 1.
MEMBER_ROUNDING = 1e-9


class KernelSet(ABC):
    """A hull: it stands where a kernel stands, and the solve also chooses its member."""

    @abstractmethod
    def on(self, columns: object) -> "KernelSet":
        """This hull on some columns only, given by position or by name."""

    @abstractmethod
    def bound_to(self, sample: Sample) -> "KernelSet":
        """This hull with all that depends on the data filled in."""

    @abstractmethod
    def first_member(self) -> Kernel:
        """A member that reads every column, and has every part, that any member does."""

    @abstractmethod
    def as_member(self, kernel: Kernel, sample: Sample) -> Kernel:
        """A user's kernel, bound; ``InputError`` unless it belongs to this hull."""

    @abstractmethod
    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        """An upper bound on v'Kv, summed over the columns v of ``coef``, for all members K.

        The rows of ``coef`` follow the sites. The bound may exceed the maximum by ``accuracy``.
        """

    @abstractmethod
    def subkernels(self) -> list[Kernel]:
        """The kernels that the declaration is built from."""

    def caution(self, member: Kernel) -> str | None:
        """A warning about a learned member, if it deserves one."""
        return None

    def untested_kernels(self) -> list[Kernel]:
        """The kernels whose Gram matrices must be tested for all members to be semidefinite."""
        return []


def term_sizes(kernel: Kernel, sites: Sequence[Sites], coef: Array) -> Array:
    """A bound on the norm of each term of the function with these coefficients."""
    squares = [
        s.diagonal(kernel) if s.partial.order else kernel.diagonal_bound(s.points) for s in sites
    ]
    return np.sqrt(np.maximum(np.concatenate(squares), 0.0))[:, None] * np.abs(coef)


def square_rounding(sizes: Array) -> float:
    """The allowance for rounding in a computed v'Kv, given its ``term_sizes``."""
    return float(EPS * sizes.sum(axis=0) @ np.linalg.norm(sizes, axis=0))


def squares_by_features(kernel: Kernel, sites: Sequence[Sites]) -> bool:
    """Whether v'Kv is best computed as ‖Φ'v‖², which squares the rounding error too."""
    rows, width = sites[0].points.shape
    return len(sites) == 1 and has_few_features(kernel.feature_count(width), rows)
