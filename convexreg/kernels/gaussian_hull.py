"""The convex hull of all Gaussians with gamma in an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from convexreg._data.schema import Column, Sample, as_columns
from convexreg._runtime.arrays import (
    LARGEST,
    Array,
    Matrix,
    blocks,
    require_count,
    require_instance,
    require_number,
)
from convexreg.errors import InputError
from convexreg.kernels.base import BLOCK_ENTRIES, Kernel, OnColumns
from convexreg.kernels.finite_hull import Hull
from convexreg.kernels.gaussian import Gaussian
from convexreg.kernels.hull import MEMBER_ROUNDING, KernelSet
from convexreg.kernels.mixture import Mixture, as_gaussian, summands
from convexreg.kernels.sites import Sites
from convexreg.kernels.width_profile import WidthProfile
from convexreg.kernels.widths import squared_distances

_WIDEST_RATIO = 1e20
# The default interval looks at every pair of rows up to this many, and else at evenly spaced rows.
_MOST_PAIRS = 2 * 10**8
# The share of the weight at the upper end from which a solve warns.
_GATHERED = 0.25
_default_intervals: WeakKeyDictionary[Sample, tuple[float, float]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class GaussianHull(KernelSet):
    """Every mixture of the kernels exp(−gamma·‖x − x′‖²) with low ≤ gamma ≤ high.

    By default ``low`` is 0.1 / the mean squared distance between rows, and ``high`` is 1 / the
    median squared distance to the nearest different row. The certificate covers the whole interval.
    ``solution.kernel`` has ``.weights`` and ``.components``: a few Gaussians, by rising gamma.
    """

    low: float | None = None
    high: float | None = None
    _columns: tuple[Column, ...] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name, end in (("low", self.low), ("high", self.high)):
            if end is not None:
                require_number(name, end, at_most=LARGEST**0.5)
        if self.low and self.high and not 1 <= self.high / self.low <= _WIDEST_RATIO:
            raise InputError(
                f"GaussianHull needs low ≤ high ≤ {_WIDEST_RATIO:g}·low, got low={self.low:g} and "
                f"high={self.high:g}. Both are values of gamma: the larger, the narrower."
            )

    def __repr__(self) -> str:
        columns = "" if self._columns is None else f".on({list(self._columns)})"
        return f"GaussianHull(low={self.low}, high={self.high}){columns}"

    def on(self, columns: object) -> "GaussianHull":
        if self._columns is not None:
            raise InputError(f"{self!r} has its columns already. Call .on once.")
        return replace(self, _columns=as_columns(columns))

    def grid(self, m: int) -> Hull:
        """The ``Hull`` of m Gaussians from low to high, evenly spaced in ln gamma."""
        shares = np.linspace(0, 1, m) if require_count("m", m) > 1 else np.full(1, 0.5)
        if self.low is None or self.high is None:
            return Hull([Width(self, share) for share in shares.tolist()])
        return Hull([self.atom(self._gamma_at(share)) for share in shares.tolist()])

    @property
    def gamma_range(self) -> tuple[float, float]:
        assert self.low is not None and self.high is not None, "the hull is not bound"
        return float(self.low), float(self.high)

    def _gamma_at(self, share: float) -> float:
        low, high = self.gamma_range
        return min(max(low ** (1 - share) * high**share, low), high)

    def atom(self, gamma: float) -> Kernel:
        return Gaussian(gamma) if self._columns is None else Gaussian(gamma).on(self._columns)

    def mixed(self, places: Array, weights: Array) -> Mixture:
        """The member with these weights at these values of ln gamma."""
        low, high = self.gamma_range
        gammas = np.exp(places[weights > 0])
        gammas = np.where(gammas <= low * (1 + 1e-12), low, gammas)
        gammas = np.where(gammas >= high * (1 - 1e-12), high, gammas)
        return self._mix_gammas(gammas, weights[weights > 0])

    def _mix_gammas(self, gammas: Array, weights: Array) -> Mixture:
        distinct, owner = np.unique(gammas, return_inverse=True)
        atoms = tuple(map(self.atom, distinct.tolist()))
        return Mixture(atoms, np.bincount(owner, weights) / weights.sum())

    def log_gammas(self, member: Mixture) -> Array:
        """ln gamma for each component."""
        return np.log([found[1] for found in map(as_gaussian, member.components) if found])

    def bound_to(self, sample: Sample) -> "GaussianHull":
        bound = self.atom(1.0).bound_to(sample)
        columns = bound.columns if isinstance(bound, OnColumns) else None
        low, high = self.low, self.high
        if low is None or high is None:
            chosen = sample if columns is None else sample.select(list(map(int, columns)))
            if chosen not in _default_intervals:  # Each width of a grid asks for it.
                _default_intervals[chosen] = _default_interval(chosen)
            lowest, highest = _default_intervals[chosen]
            high = high or max(highest, 10 * (low or 0.0))
            low = low or max(min(lowest, high / 10), 2 * high / _WIDEST_RATIO)
        return GaussianHull(low, high, _columns=columns)

    def first_member(self) -> Mixture:
        low, high = map(math.log, self.gamma_range)
        places = np.linspace(low, high, min(2 + int((high - low) / 1.5), 12))
        return self.mixed(places, np.ones(len(places)))

    def subkernels(self) -> list[Kernel]:
        return self.atom(1.0).subkernels()

    def as_member(self, kernel: Kernel, sample: Sample) -> Mixture:
        require_instance("kernel", kernel, Kernel, "solution.kernel, or kernels.Gaussian(0.5)")
        low, high = self.gamma_range
        terms = [(factor, as_gaussian(term)) for factor, term in summands(kernel.bound_to(sample))]
        inside = [
            (found[1], factor)
            for factor, found in terms
            if found and found[0] == self._columns and low <= found[1] <= high
        ]
        if len(inside) < len(terms) or abs(sum(w for _, w in inside) - 1) > MEMBER_ROUNDING:
            raise InputError(
                f"{kernel!r} is not a member of {self!r}. Give solution.kernel, or a sum of "
                "Gaussians of that interval with factors that add up to 1."
            )
        return self._mix_gammas(*np.transpose(inside))

    def width_profile(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> WidthProfile:
        return WidthProfile.of(self.atom, self.gamma_range, sites, coef, accuracy)

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        if not np.abs(coef).max() < LARGEST**0.5:
            return math.inf
        return self.width_profile(sites, coef, accuracy / 4).upper_bound(accuracy / 2)

    def caution(self, member: Kernel) -> str | None:
        assert isinstance(member, Mixture)
        low, high = self.gamma_range
        share = member.weights[self.log_gammas(member) > math.log(high / 1.1)].sum()
        if share < _GATHERED or high < 1.25 * low:
            return None
        return (
            f"{share:.0%} of the learned kernel's weight is at the upper end of the interval, "
            f"gamma = {high:.4g}. A very narrow Gaussian memorizes the training rows and predicts "
            "nothing, yet is optimal when lam is small. Check the error on held-out rows: if it is "
            "poor, raise lam or lower high; if not, a larger high may fit better."
        )


@dataclass(frozen=True, repr=False)
class Width(Kernel):
    """The Gaussian that lies a share of the way through an interval that the data will set."""

    hull: GaussianHull
    share: float

    def __repr__(self) -> str:
        return f"Gaussian(<{self.share:.0%} through {self.hull!r}>)"

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return self(X, Z)

    def _children(self) -> tuple[Kernel, ...]:
        return (self.hull.atom(1.0),)

    def bound_to(self, sample: Sample) -> Kernel:
        hull = self.hull.bound_to(sample)
        return hull.atom(hull._gamma_at(self.share))


def _default_interval(sample: Sample) -> tuple[float, float]:
    X, shares = sample.X, sample.weights / sample.weights.sum()
    asked = np.arange(0, len(shares), math.ceil(len(shares) ** 2 / _MOST_PAIRS))
    nearest, mean = np.empty(len(asked)), np.empty(len(asked))
    for part in blocks(len(asked), 4 * BLOCK_ENTRIES // len(shares)):
        squares = squared_distances(X[asked[part]], X)
        mean[part] = squares @ shares
        # Rows that differ by rounding alone count as the same row.
        nearest[part] = squares.min(1, initial=np.inf, where=squares > 1e-18 * mean[part, None])
    if not mean.any():
        return 0.1, 1.0
    median = np.quantile(nearest, 0.5 + 1e-9, weights=shares[asked], method="inverted_cdf")
    return 0.1 / float(np.average(mean, weights=shares[asked])), 1 / float(median)
