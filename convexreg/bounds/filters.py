"""Concentration of the sample operators, and the error of the spectral filters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._runtime.arrays import require_number
from convexreg._runtime.docstrings import shares_parameters
from convexreg.bounds.results import SAMPLING, SHARED, Bound, check, limits
from convexreg.errors import InputError
from convexreg.spectral.filters import Custom, Filter, Ridge, Tikhonov, require_filter
from convexreg.spectral.iterative import Iterative, Landweber, whole_steps
from convexreg.spectral.rates import Residual, approximation_error, least_lam
from convexreg.spectral.sources import Source, read_source

_ROOT_8 = math.sqrt(8)
_NO_LOGARITHM = "the approximation term needs no factor ln(4/η)"
_DEPARTURES = {
    4: "the constants are convexreg's own, since the printed ones hold unknowns",
    6: f"the constant is the 2√2 that the proof gives, not 4√2; {_NO_LOGARITHM}",
    7: _NO_LOGARITHM,
    13: "the approximation term has the factor ‖h‖, and no factor ln(4/η)",
}
Terms = dict[str, float]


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
    assumptions = "i.i.d. rows", limits(kappa)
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
    noise : float, optional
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
        quantity, assumed = "the error of mean y·K(x, ·)", ("i.i.d. rows", limits(kappa, y_max))
        return Bound("Proposition 2", quantity, terms, 2 * kappa * y_max, 1 - eta, assumed)
    errors = _Noise.read(noise, noise_std, y_max)
    return Bound(
        "(3.15)",
        "‖mean (y − f°(x))·K(x, ·)‖",
        {"deviation": errors.deviation(n, kappa, eta)},
        kappa * errors.largest,
        1 - eta,
        ("i.i.d. rows", limits(kappa), errors.assumption),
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

    Only the filter's qualification limits what smoothness gains. The other theorems hold in L²
    for any smoothness. Theorem 6 needs lam ≤ 1 and a Lipschitz g, so not the cut-off. Theorem 7
    needs Tikhonov's filter and (4.6), lam ≥ 2√2·κ²·ln(4/η)/√n. Theorem 13 needs Landweber's.

    Parameters
    ----------
    source_norm : float
        R, a bound on ‖h‖. If it is not known, the result is only a rate.
    noise : float, optional
        A bound on the size of y − f°(x), for Theorem 4. By default it is 2·y_max.
    lipschitz : float, optional
        L, such that g has the Lipschitz constant L/lam², for Theorem 6. It is known for
        Landweber's and the Tikhonov filters.
    theorem : {4, 6, 7, 13}, optional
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
    phi, errors = read_source(smoothness, source, kappa**2), _Noise.read(noise, noise_std, y_max)
    if norm not in ("L2", "rkhs") or theorem not in (None, 4, 6, 7, 13):
        raise InputError(
            f'norm must be "L2" or "rkhs", and theorem 4, 6, 7 or 13; got {norm!r} and {theorem}.'
        )
    steps = 0
    if isinstance(filter, Iterative):
        steps, lam = whole_steps(filter, float(lam), kappa**2)
    case = _Case(filter, n, float(lam), phi, source_norm, y_max, kappa, eta)
    found = {4: case.theorem_4(errors, norm == "rkhs")}
    others = {6: case.theorem_6(lipschitz), 7: case.theorem_7(), 13: case.theorem_13(steps)}
    found |= others if norm == "L2" else dict.fromkeys(others, "the L² norm")
    found = {theorem: found[theorem]} if theorem else found
    usable = {number: terms for number, terms in found.items() if isinstance(terms, dict)}
    if not usable:
        needs = "; ".join(f"Theorem {number} needs {what}" for number, what in found.items())
        raise InputError(f"No bound applies to {filter!r} at lam = {lam:g}: {needs}.")
    best = min(usable, key=lambda number: sum(usable[number].values()))
    size = source_norm * float(phi(np.array([phi.top]))[0])
    trivial, name = (min(size * kappa, y_max), "L²") if norm == "L2" else (size, "the RKHS")
    assumptions = [SAMPLING, limits(kappa, y_max)]
    assumptions.append(f"{phi.assumption(source_norm)}; if not known, a rate")
    assumptions += [errors.assumption] if best == 4 else []
    if source is not None or isinstance(filter, Custom):
        assumptions.append("that a grid finds each supremum, so the value is an estimate")
    return Bound(
        f"Theorem {best}",
        f"‖f − f°‖ in {name}",
        usable[best],
        trivial,
        1 - eta,
        tuple(assumptions),
        note=_DEPARTURES[best],
    )


@dataclass(frozen=True)
class _Noise:
    """M and V of Bernstein's condition on y − f°."""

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


@dataclass(frozen=True)
class _Case:
    """Each theorem gives its terms, or what it needs."""

    filter: Filter
    n: int
    lam: float
    phi: Source
    source_norm: float
    y_max: float
    kappa: float
    eta: float

    def theorem_4(self, noise: _Noise, in_rkhs: bool) -> Terms | str:
        if self.phi.order < 0:
            return "a smoothness of at least ½"
        delta = noise.deviation(self.n, self.kappa, self.eta / 2)
        Delta = covariance_deviation(self.n, kappa=self.kappa, eta=self.eta / 2).value
        residual = Residual.of(self.filter, self.lam, self.phi.top)
        b, phi, w = residual.largest, self.phi(residual.z), self.phi.modulus(Delta)
        bias, sample = b(phi) + b(1.0) * w, self.filter.B * delta / self.lam
        if not in_rkhs:
            root, amplified = np.sqrt(residual.z), self.filter.D * self.filter.B / self.lam
            bias = b(root * phi) + b(root) * w + math.sqrt(Delta) * bias
            sample = math.sqrt(amplified) * delta + math.sqrt(Delta) * sample
        return {"approximation": self.source_norm * bias, "sample": sample}

    def theorem_6(self, lipschitz: float | None) -> Terms | str:
        if lipschitz is not None:
            lipschitz = require_number("lipschitz", lipschitz)
        elif isinstance(self.filter, Ridge | Landweber):
            lipschitz = self.filter.B * (self.filter.B + 1) / 2
        if lipschitz is None or self.lam > 1:
            return "lipschitz, and lam ≤ 1"
        factor = math.sqrt(self.filter.D * self.filter.B) + self.kappa**3 * lipschitz
        return self._with_bias(_ROOT_8 * self.kappa * factor / self.lam / self.lam)

    def theorem_7(self) -> Terms | str:
        if not isinstance(self.filter, Tikhonov):
            return "Tikhonov()"
        if self.lam < (least := least_lam(self.n, self.eta, self.kappa**2)):
            return f"lam ≥ {least:.3g} (4.6), or more rows"
        return self._with_bias(6 * self.kappa / math.sqrt(self.lam))

    def theorem_13(self, steps: int) -> Terms | str:
        if not isinstance(self.filter, Landweber):
            return "Landweber()"
        power = 1 - self.filter.decay
        return self._with_bias(2 * _ROOT_8 * steps**power / power)

    def _with_bias(self, factor: float) -> Terms:
        bias = self.source_norm * approximation_error(self.filter, self.phi, self.lam)
        sample = factor * self.y_max * math.log(4 / self.eta) / math.sqrt(self.n)
        return {"approximation": bias, "sample": sample}
