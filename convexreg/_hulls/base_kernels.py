"""The base kernels that a hull mixes, each named by a parameter t.

In a list of kernels t is the position. In a continuum it is a real number, such as gamma.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np

from convexreg._hulls.alignment import Alignment, AlignmentCurve
from convexreg._hulls.mixture import Mixture
from convexreg._hulls.term_table import TermTable
from convexreg._runtime.arrays import Array
from convexreg.kernels.base import Kernel

# Within this distance on the axis, a kernel moves towards a peak, and no new one is added.
_NEIGHBOURHOOD = 0.3


class Weighting(NamedTuple):
    """The combination Σ_k A_k[s, t]·K(parameters_k) of base kernels, with A_k = ``matrices[k]``.

    The trace of A_k is that kernel's weight. Without tasks A_k is 1 × 1: the weight itself.
    """

    parameters: Array
    matrices: Array

    @property
    def weights(self) -> Array:
        return np.trace(self.matrices, axis1=1, axis2=2)

    def scaled(self, factor: Array | float) -> "Weighting":
        return Weighting(self.parameters, self.matrices * np.reshape(factor, (-1, 1, 1)))

    def joined(self, other: "Weighting") -> "Weighting":
        return Weighting(*map(np.concatenate, zip(self, other, strict=True)))


class BaseKernels(ABC):
    """A set of kernels K(t), with the rules by which solvers choose the next parameters to try."""

    #: Whether the parameters fill an interval.
    continuous = False
    #: Whether ``largest`` rests on samples, and so is no proof.
    searched = False

    @abstractmethod
    def kernel(self, parameter: float) -> Kernel:
        """K(parameter)."""

    @abstractmethod
    def starts(self) -> Array:
        """The parameters of a first guess."""

    @abstractmethod
    def locate(self, terms: TermTable, width: int) -> Array:
        """The parameters t to try in matching a kernel's terms against the base kernels.

        They include every t for which K(t) consists of such terms.
        """

    @abstractmethod
    def plus(self, kernel: Kernel) -> "BaseKernels":
        """The set of kernels K(t) + ``kernel``."""

    @abstractmethod
    def largest(self, alignment: Alignment, accuracy: float) -> float:
        """An upper bound on max_t v'K(t)v, which exceeds it by at most ``accuracy``."""

    @abstractmethod
    def curve(self, alignment: Alignment, accuracy: float) -> AlignmentCurve:
        """The alignment as a function of the parameter, to within ``accuracy``."""

    @abstractmethod
    def tidy(self, weighting: Weighting) -> Weighting:
        """The same weighting, with each parameter once and in order."""

    def merged(self, weighting: Weighting, radius: float) -> Weighting:
        """Replace each run of parameters less than ``radius`` apart by its weighted mean."""
        return weighting

    @property
    def narrowest(self) -> float | None:
        """The largest parameter, if kernels are known to get narrower as the parameter grows."""
        return None

    def bracketing(self, weighting: Weighting, radius: float) -> Array:
        """The parameters on which to test that a weighting is optimal: its own, and neighbours."""
        return self.starts()

    def near(self, weighting: Weighting, peaks: Array, resolution: float, *, few: bool) -> Array:
        """Parameters near the weighting's and near the peaks, for the next Newton step to try.

        With ``few``, the list is kept short.
        """
        return self.starts()

    def refined(self, parameters: Array, useful: Array, peaks: Array, resolution: float) -> Array:
        """The parameters for the next round of column generation.

        It keeps those marked ``useful``, and adds the peaks of the alignment and their neighbours.
        """
        return parameters

    def towards(self, weighting: Weighting, peak: Weighting) -> Weighting:
        """The weighting with more weight at ``peak``, a base kernel of locally largest v'Kv."""
        return weighting.joined(peak)

    def at(self, parameters: Array) -> list[Kernel]:
        return [self.kernel(parameter) for parameter in parameters.tolist()]

    def mixture(self, weighting: Weighting) -> Mixture:
        return Mixture(tuple(self.at(weighting.parameters)), weighting.weights)


@dataclass(frozen=True, eq=False)
class Listed(BaseKernels):
    """A finite list of base kernels. ``tidy`` gives an entry for each, even at weight 0."""

    kernels: tuple[Kernel, ...]

    def kernel(self, parameter: float) -> Kernel:
        return self.kernels[int(parameter)]

    def starts(self) -> Array:
        return np.arange(len(self.kernels))

    def locate(self, terms: TermTable, width: int) -> Array:
        return self.starts()

    def plus(self, kernel: Kernel) -> "Listed":
        return Listed(tuple(each + kernel for each in self.kernels))

    def largest(self, alignment: Alignment, accuracy: float) -> float:
        return alignment.largest(self.kernels)

    def curve(self, alignment: Alignment, accuracy: float) -> AlignmentCurve:
        return _ListedCurve(alignment, alignment.products(self.kernels, accuracy))

    def tidy(self, weighting: Weighting) -> Weighting:
        return _summed(self.starts(), weighting.parameters.astype(int), weighting.matrices)


@dataclass(frozen=True, eq=False)
class Continuum(BaseKernels):
    """A base kernel for each parameter from low to high. ``tidy`` drops the weights of 0.

    Searches run along an axis s: ``stretch`` times ln t if low > 0, and else times t itself.
    """

    continuous = True

    low: float
    high: float
    _: KW_ONLY
    #: A fixed kernel that is added to every K(t).
    added: Kernel | None = None

    @abstractmethod
    def varying(self, parameter: float) -> Kernel:
        """The base kernel without ``added``."""

    def kernel(self, parameter: float) -> Kernel:
        varying = self.varying(parameter)
        return varying if self.added is None else varying + self.added

    def plus(self, kernel: Kernel) -> "Continuum":
        return replace(self, added=kernel if self.added is None else self.added + kernel)

    @property
    def stretch(self) -> float:
        """The scale of the axis, chosen so that K changes little over a step of 0.1."""
        return 1.0

    @property
    def ends(self) -> tuple[float, float]:
        first, last = self.to_axis(np.array([self.low, self.high])).tolist()
        return first, last

    def to_axis(self, parameters: Array) -> Array:
        return self.stretch * (np.log(parameters) if self.low > 0 else parameters)

    def from_axis(self, s: Array) -> Array:
        """The inverse of ``to_axis``, clipped to the interval and snapped to its ends."""
        first, last = self.ends
        parameters = s.clip(first, last) / self.stretch
        parameters = (np.exp(parameters) if self.low > 0 else parameters).clip(self.low, self.high)
        parameters = np.where(s >= last - 1e-12, self.high, parameters)
        return np.where(s <= first + 1e-12, self.low, parameters)

    def grid(self, count: int) -> Array:
        """Parameters from low to high, evenly spaced on the axis; the middle one, if only one."""
        first, last = self.ends
        shares = np.linspace(0, 1, count) if count > 1 else np.full(1, 0.5)
        return self.from_axis(first + (last - first) * shares)

    def starts(self) -> Array:
        first, last = self.ends
        return np.unique(self.grid(min(2 + math.floor((last - first) / 1.5), 12)))

    def tidy(self, weighting: Weighting) -> Weighting:
        used = weighting.weights > 0
        distinct, owners = np.unique(weighting.parameters[used], return_inverse=True)
        return _summed(distinct, owners, weighting.matrices[used])

    def merged(self, weighting: Weighting, radius: float) -> Weighting:
        s, weights = self.to_axis(weighting.parameters), weighting.weights
        run = np.cumsum(np.diff(s, prepend=s[:1]) > radius)
        if not len(s) or run[-1] == len(s) - 1:
            return weighting
        means = self.from_axis(np.bincount(run, weights * s) / np.bincount(run, weights))
        alone, first = np.bincount(run) == 1, np.unique(run, return_index=True)[1]
        return _summed(np.where(alone, weighting.parameters[first], means), run, weighting.matrices)

    def bracketing(self, weighting: Weighting, radius: float) -> Array:
        # With a neighbour on each side, v'Kv must have a peak at each parameter in use.
        near = self.to_axis(weighting.parameters)[:, None] + np.array([-radius, radius])
        if not near.size:
            return self.starts()
        return np.union1d(weighting.parameters, self.from_axis(near))

    def near(self, weighting: Weighting, peaks: Array, resolution: float, *, few: bool) -> Array:
        if few:  # An interior-point method gives no exact zeros, so prune small weights.
            weighting = self.tidy(weighting.scaled(weighting.weights > 1e-3 * resolution))
        # Two neighbours may be standing in for one kernel between them, so try their mean.
        own, weights = self.to_axis(weighting.parameters), weighting.weights
        means = (weights[:-1] * own[:-1] + weights[1:] * own[1:]) / (weights[:-1] + weights[1:])
        near = [means[np.diff(own) < 1]]
        if few:
            peaks = peaks[:3]
        # Around each of the heaviest kernels, try steps that shrink geometrically.
        for centre in own[np.argsort(-weights)[:4]]:
            away = min(self.to_axis(peaks) - centre, key=abs)
            steps = 0.25 * 3.0 ** -np.arange(12)
            steps = steps[steps >= max(abs(away) / 27, resolution / 3)]
            near += [np.full(1, centre + away / 3)] if few else [centre - steps, centre + steps]
        nearby = self.from_axis(np.concatenate(near))
        return np.unique(np.concatenate([weighting.parameters, peaks, nearby]))

    def refined(self, parameters: Array, useful: Array, peaks: Array, resolution: float) -> Array:
        # Midpoints between a peak and its old neighbours narrow the bracket around it.
        old, new = self.to_axis(parameters), self.to_axis(peaks)
        edges = np.concatenate([self.ends[:1], old, self.ends[1:]])
        sides = [(new + edges[np.searchsorted(old, new) + side]) / 2 for side in (0, 1)]
        joined = np.unique(np.concatenate([old[useful], new, *sides]))
        return self.from_axis(joined[np.diff(joined, prepend=-np.inf) > resolution])

    def towards(self, weighting: Weighting, peak: Weighting) -> Weighting:
        # A near neighbour slides towards the peak instead.
        away = self.to_axis(peak.parameters) - self.to_axis(weighting.parameters)
        if not away.size or np.abs(away).min() > _NEIGHBOURHOOD:
            return weighting.joined(peak)
        nearest = int(np.abs(away).argmin())
        back = 1 / (1 + peak.weights[0] / weighting.weights[nearest])
        parameters = weighting.parameters.copy()
        weighted_mean = self.to_axis(peak.parameters) - back * away[nearest]
        parameters[nearest] = self.from_axis(weighted_mean)[0]
        return self.merged(self.tidy(Weighting(parameters, weighting.matrices)), 0.05)


class _ListedCurve(AlignmentCurve):
    def __init__(self, alignment: Alignment, products: Array) -> None:
        self._products, self._matrices = products, alignment.matrices(products)

    def products(self, parameters: Array) -> Array:
        return self._products[parameters]

    def matrices(self, parameters: Array) -> Array:
        return self._matrices[parameters]

    def peaks(self) -> Array:
        return np.argsort(-self.heights(self.coarse_grid()), kind="stable")

    def coarse_grid(self) -> Array:
        return np.arange(len(self._products))


def _summed(parameters: Array, owners: Array, matrices: Array) -> Weighting:
    sums = np.zeros((len(parameters), *matrices.shape[1:]))
    np.add.at(sums, owners, matrices)
    return Weighting(parameters, sums)
