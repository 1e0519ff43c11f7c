"""Profiles: scalar functions that turn a measure into a kernel's value, with their derivatives.

Each is written here in numpy, and names the compiled loop in ``steps`` that gives the same values.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from convexreg._runtime.arrays import Array
from convexreg._tiles.recipe import CHANGE, PIECE_BITS, PIECE_TERMS, TileStep

# exp(−300) is far below rounding error, and keeps later products clear of slow subnormal numbers.
_LARGEST_EXPONENT = 300.0
#: The factor by which a profile may magnify the rounding error of ‖x‖² + ‖z‖² − 2x·z.
MOST_MAGNIFICATION = 16.0
# For these nu, the Matérn kernel is (1 + a·r + b·r²)·exp(−r), with these a and b.
_CLOSED_FORMS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}


class Profile(TileStep, ABC):
    """A function of one number. It must be hashable."""

    kind = CHANGE

    @abstractmethod
    def __call__(self, values: Array) -> Array:
        """The function of each entry. ``values`` may be overwritten."""

    def derivatives(self, values: Array) -> Callable[[int], Array]:
        """A function that gives the derivative of any order at these values, and may keep them."""
        raise NotImplementedError

    def careful_below(self, norms: Array) -> Array:
        """For each ‖x‖², the ‖x − z‖² below which a product is too inaccurate; 0 if none."""
        least_norms, squares = _sensitivity(self)
        return squares[least_norms.searchsorted(norms)]


@lru_cache(maxsize=32)
def _sensitivity(profile: Profile) -> tuple[Array, Array]:
    """A table for ``careful_below``: rising values of ‖x‖², and the limit up to each.

    A product errs by about ‖x‖² roundings, which the profile multiplies by its slope.
    """
    squares = 2.0 ** np.arange(-128, 24, 0.25)
    changes = np.abs(np.diff(profile(squares.copy())))
    # Smaller changes near 0 are the profile's own rounding errors.
    slopes = np.where((changes > 1e-13) | (squares[1:] > 1), changes, 0.0) / np.diff(squares)
    steepest = np.maximum.accumulate(slopes[::-1])[::-1]
    norms = MOST_MAGNIFICATION / np.maximum(steepest, 1e-18)
    flat_from = squares[1:][steepest > 1e-18].max()
    return norms, np.minimum(np.append(0.0, squares[1:]), flat_from)


@dataclass(frozen=True)
class Decay(Profile):
    """exp(−s)."""

    loop = "decay"

    def __call__(self, values: Array) -> Array:
        np.minimum(values, _LARGEST_EXPONENT, out=values)
        return np.exp(np.negative(values, out=values), out=values)

    def derivatives(self, values: Array) -> Callable[[int], Array]:
        far = values >= _LARGEST_EXPONENT
        decay = self(values)
        decay[far] = 0.0  # The chain rule's factors could magnify the floor.
        return lambda m: -decay if m % 2 else decay


@dataclass(frozen=True)
class MaternDecay(Profile):
    """2^(1−nu)/Γ(nu)·M_nu(r), where r = √s and M_μ(r) = r^μ·K_μ(r).

    As dM_μ/ds = −M_(μ−1)/2, each derivative is a Bessel function of the next lower order.
    """

    nu: float

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "loop", "root_decay" if self.nu in _CLOSED_FORMS else "interpolate"
        )

    def __call__(self, values: Array) -> Array:
        if self.nu not in _CLOSED_FORMS:
            return self._tabulated()(values)
        return _matern(np.minimum(values, _LARGEST_EXPONENT**2, out=values), self.nu)

    def derivatives(self, values: Array) -> Callable[[int], Array]:
        near = values < _LARGEST_EXPONENT**2
        squares = np.where(near, values, 1.0)
        scale = near / _bessel_at_zero(self.nu)
        return lambda m: (-0.5) ** m * scale * _bessel(squares, self.nu - m)

    def value_and_slope(self, values: Array, scale: float) -> tuple[Array, Array]:
        """k(scale·s) and minus its derivative in s, for tuning. ``values`` is overwritten."""
        values *= scale
        if self.nu < 1 or self.nu not in _CLOSED_FORMS:
            derivative = self.derivatives(values)
            return derivative(0), -scale * derivative(1)
        # In place, and with one exponential for both: tuning spends most of its time here.
        quadratic = _CLOSED_FORMS[self.nu][1]
        r = np.sqrt(values, out=values)
        slope = np.exp(-r)
        value = r * slope
        if quadratic:
            slope += value
            value *= r
            value *= quadratic
        value += slope
        slope *= scale * (quadratic or 1.0) / 2
        return value, slope

    def constants(self) -> Array:
        if self.nu in _CLOSED_FORMS:
            return np.array(_CLOSED_FORMS[self.nu])
        return self._tabulated().constants()

    def _tabulated(self) -> "Tabulated":
        # Near 0 the kernel falls short of 1 by about s^nu, or by s if that is more.
        flat = max(1e-19 ** (1 / min(self.nu, 1)), 1e-300)
        return Tabulated(_matern, (float(self.nu),), flat, _LARGEST_EXPONENT**2)


def _matern(squares: Array, nu: float) -> Array:
    """The Matérn profile M_nu(r)/M_nu(0) at r² = ``squares``, where M_nu(r) = r^nu·K_nu(r)."""
    r = np.sqrt(squares)
    if nu in _CLOSED_FORMS:
        linear, quadratic = _CLOSED_FORMS[nu]
        return (1 + r * (linear + quadratic * r)) * np.exp(-r)
    with np.errstate(invalid="ignore", over="ignore"):
        values = r**nu / _bessel_at_zero(nu) * special.kv(nu, r)
    # The Bessel function overflows only where the kernel is 1 to rounding.
    return np.where(np.isfinite(values), values, 1.0)


def _bessel_at_zero(mu: float) -> float:
    return 2 ** (mu - 1) * math.gamma(mu)


def _bessel(squares: Array, mu: float) -> Array:
    """M_μ(r) for any μ. For μ ≤ 0 it has a pole at r = 0, where this gives 0.

    In a derivative that exists, the chain rule multiplies the pole by a higher power of x − z.
    """
    if mu > 0:
        return _bessel_at_zero(mu) * _matern(squares, mu)
    with np.errstate(divide="ignore", over="ignore"):
        values = _bessel(squares, -mu) * squares**mu if mu else special.k0(np.sqrt(squares))
    return np.where(np.isfinite(values), values, 0.0)


@dataclass(frozen=True)
class WholePower(Profile):
    """s to a whole power. It leaves its argument as it is."""

    degree: int
    loop = "power"

    def __call__(self, values: Array) -> Array:
        power = np.ones_like(values)
        with np.errstate(over="ignore"):
            for _ in range(self.degree):  # Many times faster than numpy's general power.
                power *= values
        return power

    def derivatives(self, values: Array) -> Callable[[int], Array]:
        return lambda m: (
            float(math.perm(self.degree, m)) * WholePower(max(self.degree - m, 0))(values)
        )

    def constants(self) -> Array:
        return np.array([float(self.degree)])


@dataclass(frozen=True)
class Tabulated(Profile):
    """Any function that is analytic for s > 0, and constant to rounding outside [low, high].

    The loop interpolates it by a polynomial on each of a few pieces of every binade.
    """

    function: Callable[..., Array]
    arguments: tuple[float, ...]
    low: float
    high: float
    loop = "interpolate"

    def __call__(self, values: Array) -> Array:
        return self.function(np.clip(values, self.low, self.high), *self.arguments)

    def constants(self) -> Array:
        return _table(self)


@lru_cache(maxsize=32)
def _table(profile: Tabulated) -> Array:
    """The ends of the range, and each piece's coefficients in t ∈ [−1, 1], lowest degree first."""
    first, last = math.frexp(profile.low)[1] - 1, math.frexp(profile.high)[1]
    pieces = 2**PIECE_BITS
    nodes = np.cos(np.pi * (np.arange(PIECE_TERMS) + 0.5) / PIECE_TERMS)
    mantissas = 1 + (np.arange(pieces)[:, None] + (1 + nodes) / 2) / pieces
    points = np.ldexp(mantissas, np.arange(first, last)[:, None, None]).reshape(-1, PIECE_TERMS)
    values = profile.function(points, *profile.arguments)
    middle = values[:, PIECE_TERMS // 2].copy()
    # Without its middle value, a piece is so small that the solve's rounding errors vanish.
    coefficients = np.linalg.solve(np.vander(nodes, increasing=True), values.T - middle).T
    coefficients[:, 0] += middle
    return np.concatenate([[2.0**first, profile.high], coefficients.ravel()])
