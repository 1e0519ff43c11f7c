"""What the rest of the package asks of a convex set of kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from convexreg._arrays import Array
from convexreg._inputs import Column, Sample
from convexreg.kernels.base import Kernel
from convexreg.kernels.sites import Sites


class KernelSet(ABC):
    """A hull: it stands where a kernel stands, and the solve also chooses its member."""

    @abstractmethod
    def _bind(self, sample: Sample) -> "KernelSet":
        """This hull with all that depends on the data filled in."""

    @abstractmethod
    def _start(self) -> Kernel:
        """A member that reads every column, and has every part, that any member does."""

    @abstractmethod
    def _member(self, kernel: Kernel, sample: Sample) -> Kernel:
        """A user's kernel, bound; ``InputError`` unless it belongs to this hull."""

    @abstractmethod
    def _largest_square(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        """An upper bound on v'Kv, summed over the columns v of ``coef``, for all members K.

        The rows of ``coef`` follow the sites. The bound may exceed the maximum by ``accuracy``.
        """

    def _caution(self, member: Kernel) -> str | None:
        """A warning about a learned member, if it deserves one."""
        return None

    def _untested(self) -> list[Kernel]:
        """The kernels whose Gram matrices must be tested for all members to be semidefinite."""
        return []

    def _label_columns(self) -> tuple[Column, ...]:
        """The columns read as labels, which may hold text."""
        return ()
