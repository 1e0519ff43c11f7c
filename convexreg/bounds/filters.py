"""Concentration of the sample operators, and the error of the spectral filters."""

import math
from dataclasses import dataclass

from convexreg._runtime.arrays import require_number
from convexreg.bounds.classification import LABELS, read_margin
from convexreg.bounds.results import SAMPLING, Bound, Rate, check, limits
from convexreg.errors import InputError
from convexreg.spectral.balancing import a_priori_powers
from convexreg.spectral.filters import Filter, Ridge, Tikhonov, require_filter
from convexreg.spectral.iterative import Iterative, Landweber, whole_steps

_ROOT_8 = math.sqrt(8)
Terms = dict[str, float]


def covariance_deviation(n: int, *, kappa: float = 1.0, eta: float = 0.05) -> Bound:
    """‖T − T_x‖ ≤ 2√2·κ²·√(ln(2/η)/n), in the operator and the Hilbert–Schmidt norm."""
    check(n, eta, kappa=kappa)
    terms = {"deviation": _ROOT_8 * kappa**2 * math.sqrt(math.log(2 / eta) / n)}
    assumptions = "i.i.d. rows", limits(kappa)
    return Bound("Proposition 2", "‖T − T_x‖", terms, kappa**2, 1 - eta, assumptions)


def mean_deviation(n: int, *, y_max: float = 1.0, kappa: float = 1.0, eta: float = 0.05) -> Bound:
    """The mean of y·K(x, ·) is within 2√2·κ·y_max·√(ln(2/η)/n) of its expectation."""
    check(n, eta, kappa=kappa, y_max=y_max)
    terms = {"deviation": _ROOT_8 * kappa * y_max * math.sqrt(math.log(2 / eta) / n)}
    quantity, assumptions = "the error of mean y·K(x, ·)", ("i.i.d. rows", limits(kappa, y_max))
    return Bound("Proposition 2", quantity, terms, 2 * kappa * y_max, 1 - eta, assumptions)


def a_priori(
    filter: Filter,
    n: int,
    *,
    smoothness: float,
    kappa: float = 1.0,
    margin: tuple[float, float] | None = None,
) -> Rate:
    """The lam that needs no data, and its rate in L², for a target L_K^r·h with r = ``smoothness``.

    For r > ½, lam = κ²·n^(−1/(2r + 1)). Smoothness past the filter's qualification is lost.
    With ``margin=(B, k)``, as in ``excess_error``, the rate is that of the excess error rate of
    sign f (Corollary 9): the exponent is 2/(2 − α) times as large, for α = k/(k + 1).
    """
    require_filter(filter)
    check(n, kappa=kappa)
    source, power, rate = a_priori_powers(filter, smoothness)
    assumptions = [SAMPLING, f"f° = L_K^{smoothness:g}·h"]
    if fast := min(smoothness, filter.qualification) > 0.5:
        assumptions.append(f"n^{0.5 - power:.3g} ≥ 2√2·ln(4/η), which is condition (4.6)")
    elif not isinstance(filter, Tikhonov | Landweber):
        assumptions.append("a Lipschitz g, which the cut-off is not")
    quantity = "‖f − f°‖ in L²"
    if margin is not None:
        *_, alpha, assumption = read_margin(margin)
        source = "Corollary 9" if fast else f"Proposition 4 with {source}"
        quantity, rate = "the excess error rate", rate * 2 / (2 - alpha)
        assumptions += [LABELS, "f° = f_ρ", assumption]
    return Rate(source, quantity, "1/n", rate, kappa**2 * n**-power, tuple(assumptions))


def filter_error(
    filter: Filter,
    n: int,
    *,
    lam: float,
    smoothness: float,
    source_norm: float,
    norm: str = "L2",
    y_max: float = 1.0,
    noise: float | None = None,
    kappa: float = 1.0,
    eta: float = 0.05,
    lipschitz: float | None = None,
    theorem: int | None = None,
) -> Bound:
    """‖f − f°‖, in the ``norm`` "L2" or "rkhs", for the target f° = L_K^smoothness·h.

    ``source_norm`` bounds h in L², and ``noise`` bounds |y − f°|, by default 2·y_max. The result
    is the least of Theorems 4, 6, 7 and 13 that apply, or that of one ``theorem``. Theorem 6 needs
    |g′| ≤ ``lipschitz``/lam², which is known for Landweber's and the Tikhonov filters.

    >>> filter_error(Tikhonov(), 10**6, lam=0.02, smoothness=1, source_norm=1)
    """
    require_filter(filter)
    check(n, eta, lam=lam, smoothness=smoothness, source_norm=source_norm, y_max=y_max, kappa=kappa)
    noise = 2 * y_max if noise is None else require_number("noise", noise, zero=True)
    if norm not in ("L2", "rkhs") or theorem not in (None, 4, 6, 7, 13):
        raise InputError(
            f'norm must be "L2" or "rkhs", and theorem 4, 6, 7 or 13; got {norm!r} and {theorem}.'
        )
    steps = 0
    if isinstance(filter, Iterative):
        steps, lam = whole_steps(filter, float(lam), kappa**2)
    case = _Case(filter, n, lam, smoothness, source_norm, y_max, kappa, math.log(4 / eta))
    found = {4: case.theorem_4(noise, norm == "rkhs")}
    others = {6: case.theorem_6(lipschitz), 7: case.theorem_7(), 13: case.theorem_13(steps)}
    found |= others if norm == "L2" else dict.fromkeys(others, "the L² norm")
    found = {theorem: found[theorem]} if theorem else found
    usable = {number: terms for number, terms in found.items() if isinstance(terms, dict)}
    if not usable:
        needs = "; ".join(f"Theorem {number} needs {what}" for number, what in found.items())
        raise InputError(f"No bound applies to {filter!r} at lam = {lam:g}: {needs}.")
    best = min(usable, key=lambda number: sum(usable[number].values()))
    size = source_norm * kappa ** (2 * smoothness)
    trivial, name = (min(size, y_max), "L²") if norm == "L2" else (size / kappa, "the RKHS")
    assumptions = [SAMPLING, limits(kappa, y_max)]
    assumptions.append(
        f"f° = L_K^{smoothness:g}·h with ‖h‖ ≤ {source_norm:g}; if not known, a rate"
    )
    assumptions += [f"|y − f°| ≤ {noise:g}"] if best == 4 else []
    quantity = f"‖f − f°‖ in {name}"
    return Bound(f"Theorem {best}", quantity, usable[best], trivial, 1 - eta, tuple(assumptions))


@dataclass(frozen=True)
class _Case:
    """Each theorem gives its terms, or what it needs."""

    filter: Filter
    n: int
    lam: float
    smoothness: float
    source_norm: float
    y_max: float
    kappa: float
    log: float

    def theorem_4(self, noise: float, in_rkhs: bool) -> Terms | str:
        r, size = self._source(1.5)
        if r < 0.5:
            return "a smoothness and a qualification of at least ½"
        gamma, B, D, lam = self.filter.gamma, self.filter.B, self.filter.D, self.lam
        delta = 2 * self.kappa * noise * (1 / self.n + self.n**-0.5) * self.log
        if in_rkhs:
            bias, sample = (gamma(r - 0.5) + 1) * size * lam ** (r - 0.5), B * delta / lam
        else:
            bias = (gamma(r) + gamma(0.5) + gamma(r - 0.5) + 1) * size * lam**r
            sample = (B + math.sqrt(D * B)) * delta / math.sqrt(lam)
        return self._lam_too_small() or {"approximation": bias, "sample": sample}

    def theorem_6(self, lipschitz: float | None) -> Terms | str:
        if lipschitz is not None:
            lipschitz = require_number("lipschitz", lipschitz)
        elif isinstance(self.filter, Ridge | Landweber):
            lipschitz = self.filter.B * (self.filter.B + 1) / 2
        if lipschitz is None or self.lam > 1:
            return "lipschitz, and lam ≤ 1"
        factor = math.sqrt(self.filter.D * self.filter.B) + self.kappa**3 * lipschitz
        return self._with_bias(_ROOT_8 * self.kappa * factor / self.lam**2)

    def theorem_7(self) -> Terms | str:
        if not isinstance(self.filter, Tikhonov):
            return "Tikhonov()"
        return self._lam_too_small() or self._with_bias(6 * self.kappa / math.sqrt(self.lam))

    def theorem_13(self, steps: int) -> Terms | str:
        if not isinstance(self.filter, Landweber):
            return "Landweber()"
        power = 1 - self.filter.decay
        return self._with_bias(2 * _ROOT_8 * steps**power / power)

    def _source(self, most: float = math.inf) -> tuple[float, float]:
        """The usable smoothness, and the bound on h that goes with it."""
        r = min(self.smoothness, self.filter.qualification, most)
        return r, self.source_norm * self.kappa ** (2 * (self.smoothness - r))

    def _with_bias(self, factor: float) -> Terms:
        r, size = self._source()
        sample = factor * self.y_max * self.log / math.sqrt(self.n)
        return {"approximation": self.filter.gamma(r) * size * self.lam**r, "sample": sample}

    def _lam_too_small(self) -> str | None:
        least = _ROOT_8 * self.kappa**2 * self.log / math.sqrt(self.n)
        return f"lam ≥ {least:.3g} (4.6), or more rows" if self.lam < least else None
