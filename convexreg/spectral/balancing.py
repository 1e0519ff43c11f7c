"""Rules that choose lam without estimating the error: from ‖f_i − f_j‖, or from the spectrum."""

import math

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg.spectral.spectrum import Spectrum

# Δ at the pilot lam, in units of the noise, for Theorems 14 and 15. Chosen in simulations.
_MARGIN, _ADJACENT_MARGIN = 0.6, 1.2


class Ladder:
    """The distinct fits of a path, by rising lam. ``places`` are their indices in the path."""

    def __init__(self, spectrum: Spectrum, lams: Array, gains: Array) -> None:
        order = np.argsort(lams, kind="stable")
        last_of_equals = np.append(np.diff(gains[order, :-1], axis=0).any(axis=1), True)
        self.spectrum, self.places = spectrum, order[last_of_equals]
        self.lams, self.gains = lams[self.places], gains[self.places, :-1]
        self._energy = spectrum.z * (spectrum.coordinates**2).mean(axis=1)

    def norms(self, gains: Array) -> Array:
        """‖f‖ in the kernel's norm; with several targets, the root mean square."""
        return np.sqrt(gains**2 @ self._energy)

    def balance(self, constant: float, adjacent: bool) -> int:
        """Lepskii's choice (Theorems 14 and 15), with Δ_j = 4·constant/(√n·lam_j)."""
        allowed = 4 * constant / (math.sqrt(self.spectrum.system.count) * self.lams)
        if adjacent:
            moves = self.norms(np.diff(self.gains, axis=0))
            return int(self.places[np.append(moves > allowed[:-1], True).argmax()])
        passing = (
            i
            for i in reversed(range(len(self.lams)))
            if (self.norms(self.gains[:i] - self.gains[i]) <= allowed[:i]).all()
        )
        return int(self.places[next(passing)])

    def constant(self, pilot: float, deviation: float, adjacent: bool) -> float:
        """The constant whose Δ, at the ``pilot`` lam, is about what noise alone moves."""
        at = min(int(np.searchsorted(self.lams, pilot)), len(self.lams) - 1)
        gains = self.gains[at]
        if adjacent and len(self.lams) > 1:
            at = min(at, len(self.lams) - 2)
            gains = self.gains[at + 1] - self.gains[at]
        noise = deviation * math.sqrt(gains**2 @ self.spectrum.z)
        return float((_ADJACENT_MARGIN if adjacent else _MARGIN) * noise * self.lams[at] / 4)

    def quasi_optimal(self) -> int | None:
        """The lowest valley of ‖f_{j+1} − f_j‖, which also vanishes past the spectrum's ends."""
        # The norm is halfway between the kernel's, in which noise grows so fast that there is often
        # no valley, and the sample's L², in which it hardly grows.
        changes = np.diff(self.gains, axis=0) * self.spectrum.z**0.25
        moves = self.norms(changes) / np.diff(np.log(self.lams))
        valleys = 1 + np.flatnonzero((moves[1:-1] <= moves[:-2]) & (moves[1:-1] <= moves[2:]))
        return int(self.places[valleys[moves[valleys].argmin()]]) if valleys.size else None


def dimension_lam(spectrum: Spectrum, count: float, smoothness: float) -> float:
    """The lam with N(lam) = count·(lam/κ²)^(2·smoothness). It is at most κ², as N(κ²) ≤ 1."""
    from scipy.optimize import brentq

    top = spectrum.system.top
    z = spectrum.z[spectrum.z > spectrum.noise] / top

    def excess(s: float) -> float:
        return math.log((z / (z + math.exp(s))).sum() / count) - 2 * smoothness * s

    lowest = math.log(spectrum.noise / top)
    if not z.size or excess(0.0) >= 0:
        return top
    return top * math.exp(brentq(excess, lowest, 0.0) if excess(lowest) > 0 else lowest)
