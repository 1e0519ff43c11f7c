"""What a bound and a rate report, and the checks of the arguments that they share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from convexreg._runtime.arrays import require_count, require_number
from convexreg._runtime.report import report
from convexreg.errors import InputError

SAMPLING = "i.i.d. unweighted rows, no offset, and a kernel and lam fixed before seeing them"


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """``quantity`` is at most ``value``, the sum of ``terms``, with probability ``confidence``.

    >>> covariance_deviation(10_000).vacuous
    False
    """

    source: str
    quantity: str
    terms: Mapping[str, float]
    #: What holds without the theorem, or for the zero function.
    trivial: float
    confidence: float
    assumptions: tuple[str, ...]
    #: True if the quantity is at least ``value`` instead.
    lower: bool = False

    @property
    def value(self) -> float:
        """The bound itself: the sum of ``terms``."""
        return float(sum(self.terms.values()))

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than ``trivial``."""
        return self.value <= self.trivial if self.lower else self.value >= self.trivial

    def __repr__(self) -> str:
        fields: list[tuple[str, Any]] = [*self.terms.items()] if len(self.terms) > 1 else []
        fields.append(("confidence", self.confidence))
        if self.vacuous:
            fields.append(("vacuous", f"no better than the trivial {self.trivial:.4g}"))
        fields += [("assumes", assumption) for assumption in self.assumptions]
        relation = "≥" if self.lower else "≤"
        return report(f"{self.source}: {self.quantity} {relation} {self.value:.4g}", fields)


@dataclass(frozen=True, repr=False)
class Rate:
    """With ``lam``, ``quantity`` is O(``base``^``exponent``). The constant is unknown.

    >>> a_priori(spectral.Landweber(), 10_000, smoothness=2).exponent
    0.4
    """

    source: str
    quantity: str
    base: str
    exponent: float
    lam: float
    assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        title = f"{self.source}: {self.quantity} = O(({self.base})^{self.exponent:.4g})"
        fields = [("lam", self.lam), ("only a rate", "the constant is unknown")]
        return report(title, [*fields, *(("assumes", each) for each in self.assumptions)])


def check(n: int = 1, eta: float = 0.5, **positive: float) -> None:
    require_count("n", n)
    if require_number("eta", eta) >= 1:
        raise InputError(f"eta is the probability of failure, so it must be below 1, got {eta!r}.")
    for name, value in positive.items():
        require_number(name, value)


def limits(kappa: float, y_max: float | None = None) -> str:
    targets = "" if y_max is None else f" and |y| ≤ {y_max:.4g}"
    return f"K(x, x) ≤ {kappa**2:.4g}{targets} everywhere"
