"""Rules that choose lam without estimating the error: from ‖f_i − f_j‖, or from the spectrum."""

import math

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg.spectral.spectrum import Spectrum

# The default threshold Δ at the pilot lam, as a multiple of what pure noise gives, for Theorems 14
# and 15. Both were chosen in simulations.
_MARGIN = 0.6
_ADJACENT_MARGIN = 1.2


class DistinctFits:
    """The distinct fits of a path, by rising lam. ``indices`` are their indices in the path."""

    def __init__(self, spectrum: Spectrum, lams: Array, gains: Array) -> None:
        order = np.argsort(lams, kind="stable")
        last_of_equals = np.append(np.diff(gains[order, :-1], axis=0).any(axis=1), True)
        self.spectrum = spectrum
        self.indices = order[last_of_equals]
        self.lams = lams[self.indices]
        self.gains = gains[self.indices, :-1]
        self._energy = spectrum.z * (spectrum.coordinates**2).mean(axis=1)

    def norms(self, gains: Array) -> Array:
        """‖f‖ for each row of gains; with several targets, the root mean square over them."""
        return np.sqrt(gains**2 @ self._energy)

    def balance(self, constant: float, adjacent: bool) -> int:
        """Lepskii's choice (Theorems 14 and 15), with Δ_j = 4·constant/(√n·lam_j)."""
        allowed = 4 * constant / (math.sqrt(self.spectrum.system.count) * self.lams)
        if adjacent:
            moves = self.norms(np.diff(self.gains, axis=0))
            first_too_far = np.append(moves > allowed[:-1], True).argmax()
            return int(self.indices[first_too_far])
        i = len(self.lams) - 1
        while not (self.norms(self.gains[:i] - self.gains[i]) <= allowed[:i]).all():
            i -= 1
        return int(self.indices[i])

    def constant(self, pilot: float, deviation: float, adjacent: bool) -> float:
        """Lepskii's constant, such that Δ at the ``pilot`` lam is about a pure-noise fit's norm."""
        at = min(int(np.searchsorted(self.lams, pilot)), len(self.lams) - 1)
        gains = self.gains[at]
        if adjacent and len(self.lams) > 1:
            at = min(at, len(self.lams) - 2)
            gains = self.gains[at + 1] - self.gains[at]
        noise = deviation * math.sqrt(gains**2 @ self.spectrum.z)
        return float((_ADJACENT_MARGIN if adjacent else _MARGIN) * noise * self.lams[at] / 4)

    def quasi_optimal(self) -> int | None:
        """The lowest interior local minimum of ‖f_{j+1} − f_j‖, which tends to 0 at both ends."""
        # The norm is halfway between the kernel's, in which noise grows so fast that there is often
        # no minimum, and the sample's L², in which it hardly grows.
        changes = np.diff(self.gains, axis=0) * self.spectrum.z**0.25
        moves = self.norms(changes) / np.diff(np.log(self.lams))
        minima = 1 + np.flatnonzero((moves[1:-1] <= moves[:-2]) & (moves[1:-1] <= moves[2:]))
        return int(self.indices[minima[moves[minima].argmin()]]) if minima.size else None


def dimension_lam(spectrum: Spectrum, count: float, smoothness: float) -> float:
    """The lam with N(lam) = count·(lam/κ²)^(2·smoothness). It is at most κ², as N(κ²) ≤ 1."""
    from scipy.optimize import brentq

    kappa2 = spectrum.system.kappa2
    z = spectrum.z[spectrum.z > spectrum.noise] / kappa2

    def excess(s: float) -> float:
        return math.log((z / (z + math.exp(s))).sum() / count) - 2 * smoothness * s

    lowest = math.log(spectrum.noise / kappa2)
    if not z.size or excess(0.0) >= 0:
        return kappa2
    return kappa2 * math.exp(brentq(excess, lowest, 0.0) if excess(lowest) > 0 else lowest)
