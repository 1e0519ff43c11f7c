"""The convex hull of all Gaussians with gamma in an interval."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from convexreg._data.schema import Column, Sample, as_columns
from convexreg._formulas.formula import BLOCK_ENTRIES
from convexreg._runtime.arrays import LARGEST, Array, Matrix, blocks, require_number
from convexreg._tiles.measures import squared_distances
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel
from convexreg.kernels.gaussian import Gaussian
from convexreg.kernels.hull import Hull, KernelSet, between, grid_shares

#: The largest high/low. The work of a certificate grows with the logarithm of this.
WIDEST_RATIO = 1e20
# The default interval looks at every pair of rows up to this many, and else at evenly spaced rows.
_MOST_PAIRS = 2 * 10**8
_default_intervals: WeakKeyDictionary[Sample, tuple[float, float]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class GaussianHull(KernelSet):
    """Every mixture of the kernels exp(−gamma·‖x − x′‖²) with low ≤ gamma ≤ high.

    The certificate is a proof over the whole interval. ``solution.kernel`` has ``weights`` and
    ``components``: a few Gaussians, by rising gamma.

    Parameters
    ----------
    low : float, default=None
        By default, 0.1 over the mean squared distance between rows.
    high : float, default=None
        By default, 1 over the median squared distance to the nearest different row. Such a narrow
        Gaussian can memorize the rows, so give the finest scale that you believe in.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import Problem, kernels, losses
    >>> x, hull = np.linspace(0, 6, 40), kernels.GaussianHull(0.01, 100)
    >>> found = Problem(x, np.sin(2 * x), loss=losses.Square(), kernel=hull, lam=0.1).solve()
    >>> [round(gaussian.gamma, 1) for gaussian in found.kernel.components]
    [1.8]
    """

    low: float | None = None
    high: float | None = None
    _columns: tuple[Column, ...] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name, end in (("low", self.low), ("high", self.high)):
            if end is not None:
                require_number(name, end, at_most=LARGEST**0.5)
        if self.low and self.high and not 1 <= self.high / self.low <= WIDEST_RATIO:
            raise InputError(
                f"GaussianHull needs low ≤ high ≤ {WIDEST_RATIO:g}·low, got low={self.low:g} and "
                f"high={self.high:g}. Both are values of gamma: the larger, the narrower."
            )

    def __repr__(self) -> str:
        columns = "" if self._columns is None else f".on({list(self._columns)})"
        return f"GaussianHull(low={self.low}, high={self.high}){columns}"

    def on(self, columns: Column | Iterable[Column]) -> "GaussianHull":
        if self._columns is not None:
            raise InputError(f"{self!r} has its columns already. Call .on once.")
        return replace(self, _columns=as_columns(columns))

    def grid(self, m: int) -> Hull:
        """The ``Hull`` of m Gaussians from low to high, evenly spaced in ln gamma.

        Parameters
        ----------
        m : int
            The number of Gaussians.

        Returns
        -------
        Hull
        """
        if self.low is None or self.high is None:
            return Hull([Width(self, share) for share in grid_shares(m)])
        return Hull([self.gaussian(between(*self.gamma_range, share)) for share in grid_shares(m)])

    @property
    def gamma_range(self) -> tuple[float, float]:
        assert self.low is not None and self.high is not None, "the hull is not bound"
        return float(self.low), float(self.high)

    @property
    def columns(self) -> tuple[Column, ...] | None:
        return self._columns

    def gaussian(self, gamma: float) -> Kernel:
        return Gaussian(gamma) if self._columns is None else Gaussian(gamma).on(self._columns)

    def bound_to(self, sample: Sample) -> "GaussianHull":
        self.gaussian(1.0).bound_to(sample)  # Refuses the columns that a Gaussian would.
        columns = self._columns and sample.schema.numeric_positions(self._columns)
        low, high = self.low, self.high
        if low is None or high is None:
            chosen = sample if columns is None else sample.select(list(map(int, columns)))
            if chosen not in _default_intervals:  # Each width of a grid asks for it.
                _default_intervals[chosen] = _default_interval(chosen)
            lowest, highest = _default_intervals[chosen]
            high = high or max(highest, 10 * (low or 0.0))
            low = low or max(min(lowest, high / 10), 2 * high / WIDEST_RATIO)
        return GaussianHull(low, high, _columns=columns)

    def subkernels(self) -> list[Kernel]:
        return self.gaussian(1.0).subkernels()


@dataclass(frozen=True, repr=False)
class Width(Kernel):
    """One Gaussian of a hull's grid, before the data has set the ends of the interval.

    ``share`` is its position in ln gamma, from 0 at the low end to 1 at the high end.
    """

    hull: GaussianHull
    share: float

    def __repr__(self) -> str:
        return f"Gaussian(<{self.share:.0%} through {self.hull!r}>)"

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return self(X, Z)

    def _children(self) -> tuple[Kernel, ...]:
        return (self.hull.gaussian(1.0),)

    def bound_to(self, sample: Sample) -> Kernel:
        hull = self.hull.bound_to(sample)
        return hull.gaussian(between(*hull.gamma_range, self.share))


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
