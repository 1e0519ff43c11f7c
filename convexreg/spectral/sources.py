"""Source conditions: the target is φ(T)·h, for the covariance operator T and a rising φ."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._runtime.arrays import EPS, Array, require_number
from convexreg.errors import InputError

# φ's order is its log-log slope between these multiples of κ². Lower down, rounding would spoil
# a formula such as 1 − exp(−t).
_NEAR_ZERO = 1e-12, 1e-6
# Orders closer than this are equal. A logarithmic factor moves the order by about 0.05.
_ORDER_RESOLUTION = 1e-3
# Where φ(0) is a limit, φ(1e-300) must be below this share of φ(κ²). 1/ln(e/t) has 0.0015.
_VANISHED = 0.1


class Source(ABC):
    """A nondecreasing φ on [0, κ²]."""

    kappa2: float
    #: r, if the target is declared as L_K^r·h, so that closed forms apply.
    smoothness: float | None

    @abstractmethod
    def __call__(self, t: Array) -> Array: ...

    @property
    @abstractmethod
    def order(self) -> float:
        """The p for which φ vanishes as t^p does."""

    @abstractmethod
    def modulus(self, deviation: float) -> float:
        """w with ‖φ(A) − φ(B)‖ ≤ w whenever ‖A − B‖ ≤ ``deviation`` in Hilbert–Schmidt norm."""

    @abstractmethod
    def assumption(self, size: float | None = None) -> str:
        """The condition in words, where ‖h‖ ≤ ``size``."""

    def is_covered_by(self, power: float) -> bool:
        """Definition 6: whether t^power/φ(t) is increasing, up to a constant factor."""
        return self.order <= power + _ORDER_RESOLUTION

    def covering_constant(self, power: float) -> float:
        """The largest c with c·lam^power/φ(lam) ≤ z^power/φ(z) for all lam ≤ z, on a grid."""
        z = self.kappa2 * np.geomspace(_NEAR_ZERO[0], 1, 1200)
        values = self(z)
        logs = np.log(values[values > 0]) - power * np.log(z[values > 0])
        largest_rise = (logs - np.minimum.accumulate(logs)).max()
        return math.exp(-largest_rise)


@dataclass(frozen=True)
class PowerSource(Source):
    """The target L_K^smoothness·h with h in L², for which φ(t) = t^(smoothness − ½)."""

    smoothness: float
    kappa2: float

    def __call__(self, t: Array) -> Array:
        return np.power(t, self.order)

    @property
    def order(self) -> float:
        return self.smoothness - 0.5

    def modulus(self, deviation: float) -> float:
        p = self.order
        share = min(deviation / self.kappa2, 1.0)
        if p == 0:
            return 0.0
        # A concave power rises most at 0, and a convex one at κ².
        rise = share**p if p <= 1 or share == 1 else -math.expm1(p * math.log1p(-share))
        return float(self.kappa2**p * rise)

    def assumption(self, size: float | None = None) -> str:
        return f"f° = L_K^{self.smoothness:g}·h" + (f" with ‖h‖ ≤ {size:g}" if size else "")


@dataclass(frozen=True)
class IndexFunction(Source):
    """A user's φ. All that is known of it is its values on grids."""

    phi: Callable[[float], Any]
    kappa2: float
    smoothness = None

    def __post_init__(self) -> None:
        if not callable(self.phi):
            raise InputError(
                f"source must be a function φ(t), such as np.sqrt, got {self.phi!r}. For a power, "
                "give smoothness."
            )
        t = self.kappa2 * np.union1d(np.geomspace(1e-30, 1, 300), np.linspace(0, 1, 300)[1:])
        highest = self(t)[-1]
        if not (highest > 0 and self._starts_at_zero(highest)):
            raise _refusal(f"it goes from {self._value(1e-300):.3g} to {highest:.3g}", self.kappa2)

    def __call__(self, t: Array) -> Array:
        """φ at rising points."""
        values = np.array([self._value(point) if point else 0.0 for point in t])
        usable = np.isfinite(values) & (values >= 0)
        if not usable.all():
            at = usable.argmin()
            raise _refusal(f"φ({t[at]:.3g}) is {values[at]:.3g}", self.kappa2)
        falls = np.maximum.accumulate(values) - values
        if falls.max() > 64 * EPS * values.max():
            raise _refusal(f"it falls before t = {t[falls.argmax()]:.3g}", self.kappa2)
        return values

    @cached_property
    def order(self) -> float:
        low, high = self(self.kappa2 * np.array(_NEAR_ZERO))
        return math.log(high / low, _NEAR_ZERO[1] / _NEAR_ZERO[0]) if low else math.inf

    def modulus(self, deviation: float) -> float:
        """A bound on ‖φ(A) − φ(B)‖ for ‖A − B‖ ≤ ``deviation``, from φ's values on a grid.

        It is the least L·deviation + sup(|φ(s) − φ(t)| − L·|s − t|), found by bisection on ln L.
        """
        deviation = min(deviation, self.kappa2)
        t = grid(deviation, self.kappa2)
        values = self(t)
        low = math.log(values[-1] / self.kappa2) - 8
        high = math.log(values[-1] / deviation)
        least = float(values[-1])
        for _ in range(40):
            middle = (low + high) / 2
            rest = values - math.exp(middle) * t
            end = int((rest - np.minimum.accumulate(rest)).argmax())
            start = int(rest[: end + 1].argmin())
            least = min(least, math.exp(middle) * deviation + float(rest[end] - rest[start]))
            # The function is convex in L, with the derivative deviation − |s − t|.
            if t[end] - t[start] > deviation:
                low = middle
            else:
                high = middle
        return least

    def assumption(self, size: float | None = None) -> str:
        return "f° = φ(T)·h" + (f" with ‖h‖ ≤ {size:g} in the RKHS" if size else "")

    def _value(self, t: float) -> float:
        """φ(t), or NaN where it has no value, as math.log has none at 0."""
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(self.phi(np.float64(t)))
        except (ValueError, ArithmeticError):
            return math.nan
        if value.size != 1 or value.dtype.kind not in "iuf":
            raise InputError(f"source must give one real number, but φ({t:.3g}) is {value!r}.")
        return float(value.item())

    def _starts_at_zero(self, highest: float) -> bool:
        at_zero = self._value(0.0)
        if math.isnan(at_zero):
            return self._value(1e-300) < _VANISHED * highest
        return abs(at_zero) <= 4 * EPS * highest


def read_source(
    smoothness: float | None, source: Callable[[float], Any] | None, kappa2: float
) -> Source:
    if (smoothness is None) == (source is None):
        raise InputError(
            "Give smoothness, a number, or source, a function φ(t), and not both: got "
            f"smoothness={smoothness!r} and source={source!r}."
        )
    if source is None:
        return PowerSource(require_number("smoothness", smoothness), kappa2)
    return IndexFunction(source, kappa2)


def grid(scale: float, kappa2: float) -> Array:
    """Points from 0 to κ² that include ``scale``, and are finest around it."""
    scale = min(scale, kappa2)
    near = scale * np.geomspace(1e-2, 1e2, 4000)
    far = np.geomspace(1e-6 * scale, kappa2, 2000), np.linspace(0, kappa2, 2000)
    return np.unique(np.concatenate([near[near < kappa2], *far, [scale]]))


def _refusal(fault: str, kappa2: float) -> InputError:
    return InputError(
        f"source must increase from φ(0) = 0 on 0 ≤ t ≤ κ² = {kappa2:g}, but {fault}. Give such a "
        "function, as np.sqrt or lambda t: 1 / np.log(np.e / t) are for κ = 1."
    )
