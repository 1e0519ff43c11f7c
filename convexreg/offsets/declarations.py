"""The offsets that a user declares."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import Any, Literal

import numpy as np
from scipy import linalg

from convexreg import kernels
from convexreg._data.schema import Column, Sample, as_columns
from convexreg._formulas.lost_rank import lost_to_scale, lost_to_squaring
from convexreg._linalg.cholesky import pivoted_cholesky, semidefinite_noise
from convexreg._runtime.arrays import (
    EPS,
    Array,
    as_settings,
    dense,
    lower_median,
    read_only,
    require_count,
    require_instance,
)
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError
from convexreg.offsets.spaces import (
    BoundOffset,
    Eigenfunctions,
    Functions,
    Indicators,
    Monomials,
    Span,
    block_diagonal,
)


class Offset(ABC):
    """A space of offset functions. ``o1 + o2`` holds both, their coefficients in that order."""

    def __add__(self, other: "Offset") -> "Offset":
        return Sum((self, other)) if isinstance(other, Offset) else NotImplemented

    @abstractmethod
    def bound_to(self, sample: Sample) -> BoundOffset:
        """The basis, scaled on the sample, and its penalty."""

    def label_columns(self) -> tuple[Column, ...]:
        """The columns read as labels, which may hold text."""
        return ()


@dataclass(frozen=True)
class Constant(Offset):
    """An intercept b: free, or with the penalty lam·b² ("square") or lam·b ("linear").

    Parameters
    ----------
    penalty : {"square", "linear"} or None, default=None
        None leaves b free. The one-class SVM has the linear penalty.

    Examples
    --------
    >>> from convexreg import Problem, losses, offsets
    >>> x, y, offset = [0.0, 1.0], [1.0, 3.0], offsets.Constant()
    >>> fit = Problem(x, y, loss=losses.Square(), kernel=None, offset=offset).solve()
    >>> fit.offset_coef.round(6)
    array([2.])
    """

    penalty: Literal["square", "linear"] | None = None

    def __post_init__(self) -> None:
        if self.penalty not in (None, "square", "linear"):
            raise InputError(f'penalty must be None, "square" or "linear", got {self.penalty!r}.')

    def bound_to(self, sample: Sample) -> BoundOffset:
        return intercept(self.penalty)


@cache
def intercept(penalty: str | None = None) -> BoundOffset:
    """A ``Constant``, which needs no data to be bound."""
    space = Monomials((), np.zeros((1, 0), dtype=int), np.zeros(0), np.ones(0))
    root = np.ones((int(penalty == "square"), 1))
    linear = np.array([float(penalty == "linear")])
    return BoundOffset(space, read_only(root), read_only(linear))


@dataclass(frozen=True)
class Polynomial(Offset):
    """The polynomials up to a total degree in some columns (by default, all that hold numbers).

    Coefficients are shown on the raw monomials, lowest degree first: 1, x₁, x₂, x₁², x₁x₂, x₂².

    Parameters
    ----------
    degree : int
        The largest total degree; 0 is an intercept.
    columns : int, str or a list of them, default=None
        The columns, by position or name.

    Examples
    --------
    >>> from convexreg import Problem, losses, offsets
    >>> x, y, offset = [0.0, 1.0, 2.0], [1.0, 3.0, 5.0], offsets.Polynomial(1)
    >>> fit = Problem(x, y, loss=losses.Square(), kernel=None, offset=offset).solve()
    >>> fit.offset_coef.round(6)
    array([1., 2.])
    """

    degree: int
    _: KW_ONLY
    columns: Any = None

    def __post_init__(self) -> None:
        require_count("degree", self.degree, least=0)
        if self.columns is not None:
            object.__setattr__(self, "columns", as_columns(self.columns))

    def bound_to(self, sample: Sample) -> BoundOffset:
        columns = sample.schema.numeric_positions(self.columns)
        if not self.degree:
            columns = ()
        _require_room(sample, math.comb(len(columns) + self.degree, self.degree), self)
        exponents = [
            [factors.count(j) for j in range(len(columns))]
            for degree in range(self.degree + 1)
            for factors in combinations_with_replacement(range(len(columns)), degree)
        ]
        values = dense(sample.X[:, list(columns)])
        # Measured from the middle of the range, one far value would round the others' powers away.
        # Each distinct value counts once, since a code for "missing" may fill most rows.
        centre = np.array([lower_median(np.unique(column)) for column in values.T])
        spread = np.abs(values - centre).max(axis=0)
        # Powers of two scale without rounding, so rows that lie on a line stay on it.
        scale = np.exp2(np.ceil(np.log2(np.where(spread > 0, spread, 1.0))))
        return BoundOffset.free(Monomials(columns, np.array(exponents, int), centre, scale))


@dataclass(frozen=True)
class Groups(Offset):
    """One free intercept for each value of a column, in sorted order: ``Groups("site")``.

    Parameters
    ----------
    column : int or str
        The column of group labels, which may hold text.

    Examples
    --------
    >>> from convexreg import Problem, losses, offsets
    >>> x, y, offset = [7, 7, 9], [1.0, 3.0, 5.0], offsets.Groups(0)
    >>> fit = Problem(x, y, loss=losses.Square(), kernel=None, offset=offset).solve()
    >>> fit.offset_coef.round(6)
    array([2., 5.])
    """

    column: Column

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", as_columns([self.column])[0])

    def bound_to(self, sample: Sample) -> BoundOffset:
        position = sample.schema.position(self.column)
        levels = np.unique(sample.column(position))
        _require_room(sample, len(levels), self)
        return BoundOffset.free(Indicators(position, levels))

    def label_columns(self) -> tuple[Column, ...]:
        return (self.column,)


@dataclass(frozen=True, eq=False)
class Basis(Offset):
    """The span of the columns of ``fn(X)``, with the penalty lam·d'Rd if ``penalty`` is R.

    Parameters
    ----------
    fn : callable
        Takes rows of X, and gives a column for each function. It must be pure.
    penalty : array of shape (functions, functions), default=None
        A semidefinite matrix R. None leaves every coefficient free.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import Problem, losses, offsets
    >>> offset = offsets.Basis(lambda X: np.column_stack([np.sin(X[:, 0]), np.cos(X[:, 0])]))
    >>> x = np.arange(5.0)
    >>> y = 2 * np.sin(x) + np.cos(x)
    >>> fit = Problem(x, y, loss=losses.Square(), kernel=None, offset=offset).solve()
    >>> fit.offset_coef.round(6)
    array([2., 1.])
    """

    fn: Callable[[Any], Any]
    _: KW_ONLY
    penalty: Any = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"Basis takes a function X -> basis values, got {self.fn!r}.")
        if self.penalty is not None:
            object.__setattr__(self, "penalty", as_settings("penalty", self.penalty))

    def __repr__(self) -> str:
        penalty = "" if self.penalty is None else ", penalty=R"
        return f"Basis({getattr(self.fn, '__name__', 'fn')}{penalty})"

    def bound_to(self, sample: Sample) -> BoundOffset:
        largest = np.abs(Functions.call(self.fn, sample.schema, sample.X)).max(axis=0)
        # Powers of two scale without rounding.
        scale = np.ldexp(1.0, np.frexp(largest)[1])
        space = Functions(self.fn, sample.schema, scale)
        _require_room(sample, space.size, self)
        if self.penalty is None:
            return BoundOffset.free(space)
        if self.penalty.shape != (space.size, space.size):
            raise InputError(
                f"penalty has shape {self.penalty.shape}, but the basis has {space.size} "
                f"functions. Give a {space.size} × {space.size} matrix."
            )
        return BoundOffset(space, _square_root(self.penalty) / scale, np.zeros(space.size))


@dataclass(frozen=True)
class Kernel(Offset):
    """The functions of a kernel's space, unpenalized: ``Kernel(kernels.Linear())``.

    They are those that the sections K(x_i, ·) span. ``rank`` keeps the leading eigenfunctions.
    A kernel of infinite rank needs it, or the offset would interpolate the data.

    Parameters
    ----------
    kernel : Kernel
        The kernel whose functions are left free.
    rank : int, default=None
        How many eigenfunctions on the training rows to keep; by default, all.

    Examples
    --------
    >>> from convexreg import Problem, kernels, losses, offsets
    >>> x, y, offset = [1.0, 2.0], [2.0, 4.0], offsets.Kernel(kernels.Linear())
    >>> fit = Problem(x, y, loss=losses.Square(), kernel=None, offset=offset).solve()
    >>> fit.predict([3.0]).round(6)
    array([6.])
    """

    kernel: kernels.Kernel
    _: KW_ONLY
    rank: int | None = None

    def __post_init__(self) -> None:
        require_instance("kernel", self.kernel, kernels.Kernel, "kernels.Linear()")
        if self.rank is not None:
            require_count("rank", self.rank)

    def bound_to(self, sample: Sample) -> BoundOffset:
        kernel, X = self.kernel.bound_to(sample), sample.X
        too_rich = InputError(
            f"{self.kernel!r} has infinite rank, so as an offset it would interpolate the data. "
            "Keep its leading functions, as in offsets.Kernel(kernel, rank=5)."
        )
        finite = math.isfinite(kernel.normal_form.feature_count(X.shape[1]))
        if self.rank is None and kernel.normal_form.known_semidefinite() and not finite:
            raise too_rich
        if not kernel.normal_form.known_semidefinite():
            kernels.check_kernel(kernel, X)
        diagonal = kernel.diagonal(X)
        factor, pivots = pivoted_cholesky(lambda j: kernel.gram(X, X[[j]])[:, 0], diagonal)
        if self.rank is None and not finite and len(pivots) == X.shape[0]:
            raise too_rich
        spread = X[np.union1d(pivots, np.arange(0, X.shape[0], 1 + X.shape[0] // 1000))]
        short = len(pivots) < (self.rank or math.inf)
        cause = short and (
            lost_to_scale(kernel, spread, len(pivots), sample.schema)
            or lost_to_squaring(kernel, spread, len(pivots))
        )
        if cause:
            raise _functions_lost(cause)
        weighted = np.sqrt(sample.weights / sample.weights.sum())[:, None] * factor
        _, sizes, directions = np.linalg.svd(weighted, full_matrices=False)
        if not sizes[: self.rank].all():
            raise _functions_lost(f"K(x, x) reaches {diagonal.max():.1e}, and rounding drops one")
        kept = directions[: self.rank].T / sizes[: self.rank]
        mixing = linalg.solve_triangular(factor[pivots], kept, lower=True, trans="T")
        norms = np.sqrt(np.abs(diagonal))
        noise = EPS * float(norms.max() * (norms[pivots] @ np.abs(mixing)).max(initial=0.0))
        if not noise < 1:
            raise _functions_lost(
                f"K(x, x) reaches {diagonal.max():.1e}, and rounding leaves them no correct digit"
            )
        return BoundOffset.free(Eigenfunctions(kernel, X[pivots], mixing), noise)


@dataclass(frozen=True, repr=False)
class Sum(Offset):
    """o1 + o2 + ... With no terms, what ``offset=None`` stands for."""

    terms: tuple[Offset, ...] = ()

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    def bound_to(self, sample: Sample) -> BoundOffset:
        parts = [term.bound_to(sample) for term in self.terms]
        return BoundOffset(
            Span(tuple(part.space for part in parts)),
            block_diagonal([part.root for part in parts]),
            np.concatenate([np.zeros(0), *(part.linear for part in parts)]),
            max((part.noise for part in parts), default=0.0),
        )

    def label_columns(self) -> tuple[Column, ...]:
        return tuple(column for term in self.terms for column in term.label_columns())


def _functions_lost(cause: str) -> InputError:
    return InputError(
        f"offsets.Kernel would lack some of its functions: {cause}. Standardize the columns and "
        "drop outliers, or use offsets.Polynomial, which scales them."
    )


def _require_room(sample: Sample, size: int, offset: Offset) -> None:
    what = f"{offset!r}, with its {size:,} functions,"
    require_memory(32.0 * size * (sample.X.shape[0] + size), what, "Use a smaller offset")


def _square_root(penalty: Array) -> Array:
    """A matrix S with independent rows and S'S = R."""
    noise = semidefinite_noise(penalty, "The offset's penalty")
    unit = np.sqrt(np.where(penalty.diagonal() > 0, penalty.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(penalty / np.outer(unit, unit))
    kept = values > max(noise, 8 * EPS) * len(values) * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T * unit
