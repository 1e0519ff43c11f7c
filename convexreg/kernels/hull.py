"""Convex sets of kernels: their interface, a list of kernels, and a hull with a fixed part."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from convexreg._data.schema import Column, Sample
from convexreg._runtime.arrays import require_count, require_instance
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel


class KernelSet(ABC):
    """A hull: it stands where a kernel stands, and the solve also chooses its member.

    Solvers and the judge read its normal form, which is in ``_hulls.hull_form``.
    """

    has_centres = False

    @abstractmethod
    def on(self, columns: Column | Iterable[Column]) -> "KernelSet":
        """This hull on some columns only, given by position or by name.

        Parameters
        ----------
        columns : int, str or a sequence of them
            The columns that its kernels read.

        Returns
        -------
        hull
        """

    @abstractmethod
    def bound_to(self, sample: Sample) -> "KernelSet":
        """This hull with its data-dependent defaults filled in, and column names as positions."""

    @abstractmethod
    def subkernels(self) -> list[Kernel]:
        """The kernels that the declaration is built from."""

    def __add__(self, other: Kernel) -> "KernelSet":
        if isinstance(other, KernelSet):
            raise InputError(
                f"Two hulls cannot be added: got {self!r} and {other!r}. Use "
                "Hull([first, second]), which also learns the share of each."
            )
        return WithFixed(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: Kernel | int) -> "KernelSet":
        if isinstance(other, Kernel):
            return self + other
        return self if isinstance(other, numbers.Real) and other == 0 else NotImplemented

    def __mul__(self, other: object) -> NoReturn:
        raise InputError(
            f"A hull cannot be multiplied: got {self!r} and {other!r}. Multiply its kernels, as in "
            "Hull([3 * k1, 3 * k2]) or Family(lambda gamma: 3 * Gaussian(gamma), low, high)."
        )

    __rmul__ = __mul__


@dataclass(frozen=True, repr=False)
class WithFixed(KernelSet):
    """hull + kernel"""

    hull: KernelSet
    kernel: Kernel

    def __repr__(self) -> str:
        return f"{self.hull!r} + {self.kernel!r}"

    def on(self, columns: Column | Iterable[Column]) -> "WithFixed":
        return WithFixed(self.hull.on(columns), self.kernel.on(columns))

    def bound_to(self, sample: Sample) -> "WithFixed":
        return WithFixed(self.hull.bound_to(sample), self.kernel.bound_to(sample))

    def subkernels(self) -> list[Kernel]:
        return [*self.hull.subkernels(), *self.kernel.subkernels()]


@dataclass(frozen=True, repr=False)
class Hull(KernelSet):
    """Every Σ μ_k·kernels[k] with μ ≥ 0 and Σ μ_k = 1. The solve minimizes over μ too.

    ``solution.kernel`` has ``weights`` and ``components``, one for each entry, in order. For an
    entry that is a hull, the component is the member learned from it, or an arbitrary one if the
    weight is 0. Kernels compete at the scale at which they are given, so a larger one is cheaper
    to use: standardize the columns, or multiply each kernel by ``1 / k(X).diagonal().mean()``.

    Parameters
    ----------
    kernels : sequence of Kernel or hull
        What is mixed. Given matrices can take part through ``Lookup``.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import Problem, kernels, losses
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> hull = kernels.Hull([kernels.GaussianHull(0.1, 3).on(j) for j in range(3)])
    >>> problem = Problem(X, np.sin(2 * X[:, 1]), loss=losses.Square(), kernel=hull, lam=0.1)
    >>> problem.solve().kernel.weights.round(2)
    array([0., 1., 0.])
    """

    kernels: Sequence[Any]

    def __post_init__(self) -> None:
        listed = tuple(self.kernels) if isinstance(self.kernels, Iterable) else ()
        if not listed:
            raise InputError(
                f"Hull takes a list of one or more kernels, such as [Linear(), Gaussian(0.5)], "
                f"got {self.kernels!r}."
            )
        for each in listed:
            example = "kernels.Gaussian(0.5) or kernels.GaussianHull()"
            require_instance("Each member of a Hull", each, Kernel | KernelSet, example)
        object.__setattr__(self, "kernels", listed)

    def __repr__(self) -> str:
        shown = list(map(repr, self.kernels))
        if len(shown) > 6:
            shown[2:-1] = [f"<{len(shown) - 3} more>"]
        return f"Hull([{', '.join(shown)}])"

    def on(self, columns: Column | Iterable[Column]) -> "Hull":
        return Hull([each.on(columns) for each in self.kernels])

    def bound_to(self, sample: Sample) -> "Hull":
        return Hull([each.bound_to(sample) for each in self.kernels])

    def subkernels(self) -> list[Kernel]:
        return [part for each in self.kernels for part in each.subkernels()]

    @property
    def is_finite(self) -> bool:
        """Whether every entry is a kernel."""
        return all(isinstance(each, Kernel) for each in self.kernels)


def grid_shares(m: int) -> list[float]:
    """How far through an interval each of m evenly spaced points lies. One alone is the middle."""
    return np.linspace(0, 1, m).tolist() if require_count("m", m) > 1 else [0.5]


def between(low: float, high: float, share: float) -> float:
    """The number a share of the way from low to high, on a logarithmic scale if low > 0."""
    value = low ** (1 - share) * high**share if low > 0 else low * (1 - share) + high * share
    return float(min(max(value, low), high))
