"""A filter's constants (Rosasco's Definition 5), measured on a grid with κ = 1."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.report import report
from convexreg.errors import InputError
from convexreg.spectral.sources import Source

# Below this, 1 − z·g(z) is mostly rounding error.
_RESOLVED = 1e-10
# A residual that falls faster than this power of lam cannot be told from an exponential.
_HIGHEST_ORDER = 12.0


@dataclass(frozen=True, repr=False)
class FilterConstants:
    """The least constants of Definition 5, as ``check_filter`` measures them.

    Attributes
    ----------
    B, D : float
        The constants in ``|g| ≤ B/lam`` and ``|z·g| ≤ D``.
    qualification : float
        The largest p that has a γ_p. Above 12 it reads as infinite.
    gamma : mapping of float to float
        γ_p for a few p, with ``|1 − z·g|·z^p ≤ γ_p·lam^p``.
    covers, covers_in_l2 : bool or None
        Whether the qualification covers the source φ, and √t·φ. If not, the filter saturates in the
        RKHS, or in L². None without a source.
    covering_constant : float or None
        Definition 6's c for φ, or 0 if there is none. By Proposition 3,
        ``|1 − z·g|·φ(z) ≤ γ_p·φ(lam)/c``.

    Examples
    --------
    >>> from convexreg import spectral
    >>> spectral.check_filter(spectral.IteratedTikhonov(3)).qualification
    3.0
    """

    B: float
    D: float
    qualification: float
    gamma: Mapping[float, float]
    covers: bool | None = None
    covers_in_l2: bool | None = None
    covering_constant: float | None = None

    def __repr__(self) -> str:
        fields: list[tuple[str, object]]
        fields = [("B", self.B), ("D", self.D), ("qualification", self.qualification)]
        fields += [(f"γ at p = {p:g}", value) for p, value in self.gamma.items()]
        if self.covers is not None:
            saturates = "no, the filter saturates"
            yes = f"yes, with c = {self.covering_constant:.3g}"
            fields.append(("covers φ, for the RKHS", yes if self.covers else saturates))
            fields.append(("covers √t·φ, for L²", "yes" if self.covers_in_l2 else saturates))
        return report("A regularization, with the measured constants", fields)


def with_coverage(constants: FilterConstants, source: Source) -> FilterConstants:
    """Add whether the qualification covers φ, by Definition 6."""
    power = constants.qualification
    # The definition needs a finite power, so none covers a φ such as exp(−1/t).
    covers = source.order < math.inf and source.is_covered_by(power)
    constant = source.covering_constant(power) if covers and power < math.inf else float(covers)
    in_l2 = covers and source.is_covered_by(power - 0.5)
    return replace(constants, covers=covers, covers_in_l2=in_l2, covering_constant=constant)


class Measurement:
    """A filter's values on a grid of z and lam, from which its constants are read.

    ``gains(z, lams)`` is g(z), with a row for each lam. ``lams`` fall geometrically from 1.
    """

    def __init__(self, name: str, gains: Callable[[Array, Array], Array], lams: Array) -> None:
        self.name = name
        self.lams = lams[:, None]
        # Finer where the qualification is read, since a polynomial's residual oscillates.
        grids = np.geomspace(lams[-1] * 1e-5, 1.0, 1500), np.geomspace(0.25, 0.27, 400)
        self.z = np.sort(np.concatenate([*grids, lams * (1 - 1e-9)]))
        self.gains = gains(self.z, lams)
        residuals = np.abs(1 - self.z * self.gains)
        self.residuals = np.where(residuals > _RESOLVED, residuals, 0.0)

    def constants(self) -> FilterConstants:
        D = self._bound(np.abs(self.z * self.gains), "|z·g(z)|")
        B = self._bound(np.abs(self.lams * self.gains), "lam·|g(z)|")
        order = self._qualification()
        powers = sorted({min(p, order) for p in (min(order, 1.0) / 2, 1.0, 2.0)})
        return FilterConstants(B, D, order, {p: self.gamma(p) for p in powers})

    def gamma(self, p: float) -> float:
        ratios = self.residuals * (self.z / self.lams) ** p
        return self._bound(ratios, f"|1 − z·g(z)|·(z/lam)^{p:g}")

    def _bound(self, values: Array, what: str) -> float:
        """The largest value; ``InputError`` if it grows without limit as lam or z falls."""
        largest = values.max(axis=1)
        half = len(largest) // 2
        growing = largest[-1] > 1.5 * largest[: half + 1].max()
        if growing or values[:, 0].max() > 1.5 * values[:, self.z > 1e3 * self.z[0]].max():
            raise InputError(
                f"{self.name} is no regularization: {what} must stay bounded, but it reaches "
                f"{largest.max():.3g} and keeps growing as {'lam' if growing else 'z'} falls. "
                "g must level off near 1/lam for z below lam, and approach 1/z above it."
            )
        return float(largest.max())

    def _qualification(self) -> float:
        """The power of lam at which the residual vanishes for large z."""
        tail = self.residuals[:, self.z >= 0.25].max(axis=1)
        resolved = np.flatnonzero(tail > 10 * _RESOLVED)
        if len(resolved) < 3:
            return math.inf
        last = resolved[-1]
        drops_to_zero = tail[last] > 1e-3 and not tail[last + 1 :].all()  # As the cut-off's does.
        if drops_to_zero:
            return math.inf
        # Two successive slopes on a log-log scale. If the second is much steeper, no power fits.
        stride = max(len(resolved) // 4, 1)
        at = resolved[[-1 - 2 * stride, -1 - stride, -1]]
        earlier, order = np.diff(np.log(tail[at])) / np.diff(np.log(self.lams[at, 0]))
        if order < 0.02:
            raise InputError(
                f"{self.name} is no regularization: z·g(z) must tend to 1 as lam falls, but at "
                f"lam = {self.lams[-1, 0]:.1g} it is still {tail[-1]:.3g} away. Let g approach 1/z."
            )
        exponential = order > min(_HIGHEST_ORDER, 1.5 * earlier)
        return math.inf if exponential else float(f"{order:.2g}")
