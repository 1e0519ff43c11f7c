"""Concentration of the sample operators, and the error of the spectral filters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._runtime.arrays import require_number
from convexreg._runtime.docstrings import shares_parameters
from convexreg.bounds.results import SAMPLING, SHARED, Bound, boundedness, check
from convexreg.errors import InputError
from convexreg.spectral.filters import Filter, require_filter
from convexreg.spectral.sources import read_source
from convexreg.spectral.theorems import FilterTheorems

_ROOT_8 = math.sqrt(8)
_NO_LOGARITHM = "the approximation term needs no factor ln(4/η)"
_DEPARTURES = {
    4: "the constants are convexreg's own, since the printed ones hold unknowns",
    6: f"the constant is the 2√2 that the proof gives, not 4√2; {_NO_LOGARITHM}",
    7: _NO_LOGARITHM,
    13: "the approximation term has the factor ‖h‖, and no factor ln(4/η)",
}


@shares_parameters(SHARED)
def covariance_deviation(n: int, *, kappa: float = 1.0, eta: float = 0.05) -> Bound:
    """Proposition 2: the sample's covariance operator has ‖T − T_x‖ ≤ 2√2·κ²·√(ln(2/η)/n).

    This holds in the operator and in the Hilbert–Schmidt norm.

    Returns
    -------
    Bound

    Examples
    --------
    >>> from convexreg import bounds
    >>> round(bounds.covariance_deviation(10_000).value, 3)
    0.054
    """
    check(n, eta, kappa=kappa)
    terms = {"deviation": _ROOT_8 * kappa**2 * math.sqrt(math.log(2 / eta) / n)}
    assumptions = "i.i.d. rows", boundedness(kappa)
    return Bound("Proposition 2", "‖T − T_x‖", terms, kappa**2, 1 - eta, assumptions)


@shares_parameters(SHARED)
def mean_deviation(
    n: int,
    *,
    y_max: float = 1.0,
    kappa: float = 1.0,
    eta: float = 0.05,
    noise: float | None = None,
    noise_std: float | None = None,
) -> Bound:
    """Proposition 2: the mean of y·K(x, ·) errs by at most 2√2·κ·y_max·√(ln(2/η)/n).

    Given ``noise``, the result is (3.15) instead: the mean of (y − f°(x))·K(x, ·) has a norm of
    at most 2·κ·(M/n + V/√n)·ln(2/η).

    Parameters
    ----------
    noise : float, default=None
        M, a bound on the size of y − f°(x). For unbounded noise it is enough that the j-th absolute
        moment, given x, is at most ½·j!·V²·M^(j − 2) for each j ≥ 2.

    Returns
    -------
    Bound

    Examples
    --------
    >>> from convexreg import bounds
    >>> round(bounds.mean_deviation(10_000, noise=1, noise_std=0.1).value, 4)
    0.0081
    """
    check(n, eta, kappa=kappa, y_max=y_max)
    if noise is None and noise_std is None:
        terms = {"deviation": _ROOT_8 * kappa * y_max * math.sqrt(math.log(2 / eta) / n)}
        quantity = "the error of mean y·K(x, ·)"
        assumed = "i.i.d. rows", boundedness(kappa, y_max)
        return Bound("Proposition 2", quantity, terms, 2 * kappa * y_max, 1 - eta, assumed)
    errors = _Noise.read(noise, noise_std, y_max)
    return Bound(
        "(3.15)",
        "‖mean (y − f°(x))·K(x, ·)‖",
        {"deviation": errors.deviation(n, kappa, eta)},
        kappa * errors.largest,
        1 - eta,
        ("i.i.d. rows", boundedness(kappa), errors.assumption),
    )


@shares_parameters(SHARED)
def filter_error(
    filter: Filter,
    n: int,
    *,
    lam: float,
    smoothness: float | None = None,
    source_norm: float,
    norm: str = "L2",
    y_max: float = 1.0,
    noise: float | None = None,
    kappa: float = 1.0,
    eta: float = 0.05,
    lipschitz: float | None = None,
    theorem: int | None = None,
    source: Callable[[float], Any] | None = None,
    noise_std: float | None = None,
) -> Bound:
    """The error ‖f − f°‖ of a filter: the least of Theorems 4, 6, 7 and 13 that apply.

    Theorem 4 takes any filter, lam and source, or a smoothness of at least ½. Let R bound h, let
    δ and Δ be ``mean_deviation`` with noise and ``covariance_deviation``, each at η/2, and let::

        b(ψ) = sup |1 − z·g(z)|·ψ(z) on [0, κ²]
        w = min over L of L·Δ + sup (|φ(s) − φ(t)| − L·|s − t|)

    Then the errors in the RKHS and in L² are at most::

        H = R·(b(φ) + b(1)·w) + B·δ/lam
        R·(b(√z·φ) + b(√z)·w) + √(D·B/lam)·δ + √Δ·H

    A smoother target helps up to the filter's qualification. The other theorems hold in L²
    for any smoothness. Theorem 6 needs lam ≤ 1 and a Lipschitz g, so not the cut-off. Theorem 7
    needs Tikhonov's filter and (4.6), lam ≥ 2√2·κ²·ln(4/η)/√n. Theorem 13 needs Landweber's.

    Parameters
    ----------
    source_norm : float
        R, a bound on ‖h‖. If it is not known, the result is only a rate.
    noise : float, default=None
        A bound on the size of y − f°(x), for Theorem 4. By default it is 2·y_max.
    lipschitz : float, default=None
        L, such that g has the Lipschitz constant L/lam², for Theorem 6. It is known for
        Landweber's and the Tikhonov filters.
    theorem : {4, 6, 7, 13}, default=None
        Use this theorem alone.

    Returns
    -------
    Bound
        With a ``source`` or a custom filter, the suprema are estimates from a grid.

    Examples
    --------
    >>> from convexreg import bounds, spectral
    >>> given = dict(lam=0.05, source_norm=1)
    >>> round(bounds.filter_error(spectral.CutOff(), 10**8, smoothness=2, **given).value, 3)
    0.012
    >>> phi = lambda t: t**1.5
    >>> round(bounds.filter_error(spectral.CutOff(), 10**8, source=phi, **given).value, 3)
    0.012
    """
    require_filter(filter)
    check(n, eta, lam=lam, source_norm=source_norm, y_max=y_max, kappa=kappa)
    phi = read_source(smoothness, source, kappa**2)
    errors = _Noise.read(noise, noise_std, y_max)
    if norm not in ("L2", "rkhs") or theorem not in (None, 4, 6, 7, 13):
        raise InputError(
            f'norm must be "L2" or "rkhs", and theorem 4, 6, 7 or 13; got {norm!r} and {theorem}.'
        )
    case = FilterTheorems(filter, n, float(lam), phi, source_norm, y_max, kappa, eta)
    Delta = covariance_deviation(n, kappa=kappa, eta=eta / 2).value
    found = {4: case.theorem_4(errors.deviation(n, kappa, eta / 2), Delta, norm == "rkhs")}
    others = {6: case.theorem_6(lipschitz), 7: case.theorem_7(), 13: case.theorem_13()}
    found |= others if norm == "L2" else dict.fromkeys(others, "the L² norm")
    if theorem:
        found = {theorem: found[theorem]}
    usable = {number: terms for number, terms in found.items() if isinstance(terms, dict)}
    if not usable:
        needs = "; ".join(f"Theorem {number} needs {what}" for number, what in found.items())
        raise InputError(f"No bound applies to {filter!r} at lam = {lam:g}: {needs}.")
    best = min(usable, key=lambda number: sum(usable[number].values()))
    rkhs_norm = source_norm * float(phi(np.array([phi.kappa2]))[0])  # A bound on ‖f°‖.
    trivial = min(rkhs_norm * kappa, y_max) if norm == "L2" else rkhs_norm
    source_condition = f"{phi.assumption(source_norm)}; if not known, a rate"
    assumptions = [SAMPLING, boundedness(kappa, y_max), source_condition]
    if best == 4:
        assumptions.append(errors.assumption)
    if case.uses_a_grid:
        assumptions.append("that a grid finds each supremum, so the value is an estimate")
    return Bound(
        f"Theorem {best}",
        f"‖f − f°‖ in {'L²' if norm == 'L2' else 'the RKHS'}",
        usable[best],
        trivial,
        1 - eta,
        tuple(assumptions),
        note=_DEPARTURES[best],
    )


@dataclass(frozen=True)
class _Noise:
    """Bounds on the size and the deviation of the noise y − f°, for Bernstein's inequality."""

    largest: float
    std: float

    @classmethod
    def read(cls, noise: float | None, std: float | None, y_max: float) -> "_Noise":
        noise = 2 * y_max if noise is None else require_number("noise", noise, zero=True)
        return cls(noise, noise if std is None else require_number("noise_std", std, zero=True))

    @property
    def assumption(self) -> str:
        spread = f", with a deviation of at most {self.std:g}" if self.std != self.largest else ""
        return f"|y − f°| ≤ {self.largest:g}{spread}"

    def deviation(self, n: int, kappa: float, eta: float) -> float:
        return 2 * kappa * (self.largest / n + self.std / math.sqrt(n)) * math.log(2 / eta)
