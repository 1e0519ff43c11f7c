"""What keeps f small: a penalty on its norm, a bound on it, or either with the kernel learned."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from convexreg._data.schema import Sample
from convexreg._gram.operator import Gram
from convexreg._gram.sites import Sites
from convexreg._hulls.hull_form import HullForm
from convexreg._hulls.subsets import Subset, is_searched
from convexreg._runtime.arrays import Array, require_number
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel

if TYPE_CHECKING:
    from cvxpy import Constraint, Expression

# A norm within this share of its bound is at the bound: a relative gap of 1e-8 pins it no closer.
_BINDING = 1e-4
# The multiplier of a slack bound is 0, but a dual point is divided by it.
_LEAST_MULTIPLIER = 1e-100


class KernelRange(Protocol):
    """The kernels that a certificate must cover: a hull, or those of a program's functions."""

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        """An upper bound on v'Kv over these kernels, within ``accuracy`` of the maximum."""


class Measurements(Protocol):
    """What the judge has measured of a model f and of the dual point's function f_v."""

    #: ‖f‖, and an upper bound on ‖f − f_v‖.
    norm: float
    distance: float

    def inner_product(self) -> tuple[float, float]:
        """⟨f, f_v⟩, and the allowance for its rounding error."""

    def square(self, *, cancelling: bool = False) -> float:
        """An upper bound on ‖f_v‖² = v'Kv. With ``cancelling``, equal rows are merged first."""

    def shortfall(self, hull: KernelRange) -> tuple[float, float]:
        """An upper bound on the largest v'Kv in the hull, and v'Kv at the model's own kernel."""


class CvxpyTerm(NamedTuple):
    """A regularizer in CVXPY: its cost times the rows, its constraints, and how to read lam."""

    cost: "Expression | float"
    conditions: "list[Constraint]"
    lam: Callable[[], float]


class Regularizer(ABC):
    #: The weight of ‖f‖², or the multiplier that stands for it. It scales the dual point.
    lam: float
    #: The largest ‖f‖ allowed.
    radius = math.inf
    #: The weight of ‖f‖ itself, not squared.
    norm_weight = 0.0
    #: Whether P is strongly convex in f, which makes f unique and the square loss linear.
    strongly_convex = False
    learns_kernel = False
    default_tol = 1e-8
    #: What a certificate is about, where that needs saying.
    note = ""
    #: The normal form of the hull that the kernel is learned from, if it is.
    subsets: tuple[Subset, ...] = ()

    @abstractmethod
    def value(self, penalty: float) -> float:
        """The regularizer's term of the objective, given ‖f‖² plus the offset's penalty."""

    @abstractmethod
    def gap(self, pairing: Measurements) -> tuple[float, float]:
        """The regularizer's term of the duality gap, and a modulus m with m·‖f − f*‖² ≤ gap."""

    @abstractmethod
    def cvxpy_term(
        self, rows: int, *, norm: "Expression | None" = None, square: "Expression | None" = None
    ) -> CvxpyTerm:
        """The regularizer in CVXPY, given an expression for ‖f‖, for ‖f‖², or both."""

    @abstractmethod
    def conjugate_expression(
        self, images: "list[Expression]"
    ) -> "tuple[list[Expression], list[Constraint]]":
        """The regularizer's costs and constraints in the CVXPY dual.

        ``images`` holds F'g for each kernel, where K = F·F' and g is the dual's coefficient on each
        value.
        """

    def value_error(self, square: float, error: float) -> float:
        """The most by which ``value(square)`` is off, if the square is off by ``error``."""
        return self.value(error)

    def as_bound(self, lam: float, radius: float) -> "Regularizer":
        """The constraint ‖f‖ ≤ radius in the place of this regularizer, with the multiplier lam."""
        return Ivanov(lam, radius)

    def with_lam(self, lam: float) -> Self:
        return replace(self, lam=lam)  # type: ignore[type-var]

    def with_multiplier(self, lam: float) -> Self:
        """The regularizer with a solver's lam, if lam is a multiplier; else unchanged."""
        return self

    def as_penalty(self, lam: float) -> "Regularizer":
        """The penalty lam·‖f‖² in the place of this regularizer."""
        return Tikhonov(lam)

    def member(self, kernel: Kernel) -> Kernel:
        """A kernel that a solver or user chose, rebuilt from the declared ones, or an error."""
        raise InputError("kernel names a member of a hull, and this problem has none.")

    def largest_alignments(self, gram: Gram, columns: Array, accuracy: float) -> Array:
        """For each column v, the largest v'Kv over the kernels allowed."""
        return (columns * (gram @ columns)).sum(axis=0)

    def largest_diagonal(self, gram: Gram) -> Array:
        return gram.diagonal

    def is_slack(self, norm: float) -> bool:
        """Whether there is a bound on ‖f‖, and this norm does not reach it."""
        return norm < self.radius * (1 - _BINDING) < math.inf


@dataclass(frozen=True)
class Tikhonov(Regularizer):
    """lam·‖f‖², whose conjugate gives the dual its −lam·v'Kv."""

    lam: float
    strongly_convex = True

    def value(self, penalty: float) -> float:
        return self.lam * penalty

    def gap(self, pairing: Measurements) -> tuple[float, float]:
        return self.lam * pairing.distance**2, self.lam

    def gap_in(self, hull: KernelRange, pairing: Measurements) -> float:
        largest, own = pairing.shortfall(hull)
        return self.lam * (pairing.distance**2 + max(largest, pairing.square()) - own)

    def cvxpy_term(
        self, rows: int, *, norm: "Expression | None" = None, square: "Expression | None" = None
    ) -> CvxpyTerm:
        if square is None:
            assert norm is not None
            square = norm**2
        return CvxpyTerm(rows * self.lam * square, [], lambda: self.lam)

    def conjugate_expression(
        self, images: "list[Expression]"
    ) -> "tuple[list[Expression], list[Constraint]]":
        import cvxpy as cp

        return [_largest([cp.sum_squares(image) for image in images]) / (4 * self.lam)], []

    def cvxpy_dual_term(self, rows: int, images: "list[Expression]") -> CvxpyTerm:
        """The dual's max_k v'K_k v as an epigraph, given each kernel's F_k'·(2·lam·rows·v)."""
        import cvxpy as cp

        worst, unit = cp.Variable(name="t"), math.sqrt(4 * self.lam * rows)
        caps = [cp.sum_squares(image / unit) <= worst for image in images]
        return CvxpyTerm(worst, caps, lambda: self.lam)


@dataclass(frozen=True)
class Ivanov(Regularizer):
    """‖f‖ ≤ radius, whose support function gives the dual its −2·lam·radius·√(v'Kv)."""

    lam: float
    radius: float

    def value(self, penalty: float) -> float:
        return 0.0

    def gap(self, pairing: Measurements) -> tuple[float, float]:
        slack = self.is_slack(pairing.norm)
        square = pairing.square(cancelling=slack)
        # Both f and f* are within √(gap / multiplier) of the dual point's function.
        multiplier = self.lam * math.sqrt(square) / self.radius
        return self._gap(pairing, square), 0.0 if slack else multiplier / 4

    def gap_in(self, hull: KernelRange, pairing: Measurements) -> float:
        square = pairing.square(cancelling=self.is_slack(pairing.norm))
        return self._gap(pairing, max(pairing.shortfall(hull)[0], square))

    def cvxpy_term(
        self, rows: int, *, norm: "Expression | None" = None, square: "Expression | None" = None
    ) -> CvxpyTerm:
        if norm is None:
            assert square is not None
            ball, unit = square <= self.radius**2, float(rows)
        else:
            ball, unit = norm <= self.radius, rows * 2 * self.radius
        return CvxpyTerm(0.0, [ball], lambda: _multiplier(ball.dual_value / unit))

    def conjugate_expression(
        self, images: "list[Expression]"
    ) -> "tuple[list[Expression], list[Constraint]]":
        return [self.radius * _largest(list(map(_length, images)))], []

    def cvxpy_dual_term(self, rows: int, images: "list[Expression]") -> CvxpyTerm:
        import cvxpy as cp

        worst, unit = cp.Variable(name="t"), 2 * rows * self.radius**2
        caps = [self.radius * cp.norm(image, "fro") <= worst for image in images]
        return CvxpyTerm(worst, caps, lambda: _multiplier(worst.value / unit))

    def with_multiplier(self, lam: float) -> Self:
        return self.with_lam(require_number("The multiplier of max_norm", lam))

    def _gap(self, pairing: Measurements, square: float) -> float:
        product, rounding = pairing.inner_product()
        return 2 * self.lam * (abs(self.radius * math.sqrt(square) - product) + rounding)


@dataclass(frozen=True)
class NormPenalty(Regularizer):
    """norm_weight·‖f‖, whose conjugate confines the dual to 2·lam·√(v'Kv) ≤ norm_weight."""

    lam: float
    norm_weight: float

    def value(self, penalty: float) -> float:
        return self.norm_weight * math.sqrt(penalty)

    def value_error(self, square: float, error: float) -> float:
        if square <= error:
            return self.value(error)
        return self.norm_weight * error / math.sqrt(square)

    def gap(self, pairing: Measurements) -> tuple[float, float]:
        return self._gap(pairing, pairing.square()), 0.0

    def gap_in(self, hull: KernelRange, pairing: Measurements) -> float:
        return self._gap(pairing, max(pairing.shortfall(hull)[0], pairing.square()))

    def cvxpy_term(
        self, rows: int, *, norm: "Expression | None" = None, square: "Expression | None" = None
    ) -> CvxpyTerm:
        assert norm is not None

        def lam() -> float:
            return self.norm_weight / (2 * max(float(norm.value), _LEAST_MULTIPLIER))

        return CvxpyTerm(rows * self.norm_weight * norm, [], lam)

    def conjugate_expression(
        self, images: "list[Expression]"
    ) -> "tuple[list[Expression], list[Constraint]]":
        return [], [_length(image) <= self.norm_weight for image in images]

    def with_multiplier(self, lam: float) -> Self:
        return self.with_lam(require_number("The weight of the squared norm", lam))

    def _gap(self, pairing: Measurements, square: float) -> float:
        if 2 * self.lam * math.sqrt(square) > self.norm_weight:
            return math.inf
        product, rounding = pairing.inner_product()
        return (
            abs(self.norm_weight * pairing.norm - 2 * self.lam * product) + 2 * self.lam * rounding
        )


#: The regularizers of a kernel that is given.
FixedRegularizer = Tikhonov | Ivanov | NormPenalty


class Learned(Regularizer):
    """One of the fixed regularizers, at the best member of a hull of kernels."""

    learns_kernel = True
    default_tol = 1e-6

    def __init__(self, inner: FixedRegularizer, hull: HullForm, sample: Sample) -> None:
        self.inner, self.hull, self.sample = inner, hull, sample
        self.lam, self.radius, self.subsets = inner.lam, inner.radius, hull.subsets
        self.norm_weight = inner.norm_weight
        reach = "" if is_searched(self.subsets) else "covers every kernel of the hull, and "
        self.note = f"{reach}bounds the objective only"

    def value(self, penalty: float) -> float:
        return self.inner.value(penalty)

    def value_error(self, square: float, error: float) -> float:
        return self.inner.value_error(square, error)

    def gap(self, pairing: Measurements) -> tuple[float, float]:
        return self.inner.gap_in(self.hull, pairing), 0.0

    def cvxpy_term(
        self, rows: int, *, norm: "Expression | None" = None, square: "Expression | None" = None
    ) -> CvxpyTerm:
        return self.inner.cvxpy_term(rows, norm=norm, square=square)

    def conjugate_expression(
        self, images: "list[Expression]"
    ) -> "tuple[list[Expression], list[Constraint]]":
        return self.inner.conjugate_expression(images)

    def with_lam(self, lam: float) -> Self:
        return type(self)(self.inner.with_lam(lam), self.hull, self.sample)

    def with_multiplier(self, lam: float) -> Self:
        return type(self)(self.inner.with_multiplier(lam), self.hull, self.sample)

    def as_penalty(self, lam: float) -> Regularizer:
        return Learned(Tikhonov(lam), self.hull, self.sample)

    def as_bound(self, lam: float, radius: float) -> Regularizer:
        return Learned(Ivanov(lam, radius), self.hull, self.sample)

    def member(self, kernel: Kernel) -> Kernel:
        return self.hull.as_member(kernel, self.sample)

    def largest_alignments(self, gram: Gram, columns: Array, accuracy: float) -> Array:
        largest = self.hull.largest_alignment
        return np.array([largest([gram.sites], v[:, None], accuracy) for v in columns.T])

    def largest_diagonal(self, gram: Gram) -> Array:
        sites = (gram.sites.take(np.array([row])) for row in range(gram.size))
        return np.array([self.hull.largest_alignment([s], np.ones((1, 1)), 1e-9) for s in sites])


def _largest(expressions: "list[Expression]") -> "Expression":
    import cvxpy as cp

    return cp.maximum(*expressions) if len(expressions) > 1 else expressions[0]


def _length(image: "Expression") -> "Expression":
    import cvxpy as cp

    return cp.norm(image, "fro" if image.ndim == 2 else 2)


def _multiplier(solved: Array | float) -> float:
    return max(np.asarray(solved).item(), _LEAST_MULTIPLIER)
