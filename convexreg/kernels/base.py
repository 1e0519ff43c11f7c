"""The kernel interface, and the algebra that its operators build."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from convexreg._data.schema import Column, Sample, Schema, as_columns
from convexreg._formulas.formula import Formula
from convexreg._formulas.normal_form import NormalForm, ProductTerm, Restricted
from convexreg._formulas.partials import Partial
from convexreg._runtime.arrays import Array, Matrix, as_floats, blocks, require_number
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError

# a + b + c is (a + b) + c, as the paths of nested parameters have it. A longer sum than this is
# flat, so that one term for each of a thousand columns stays within Python's recursion limit.
_DEEPEST_SUM = 12


class Kernel(ABC):
    """A positive semidefinite function K(x, x′).

    ``k(X, Z)`` is the Gram matrix. ``k1 + k2``, ``k1 * k2``, ``2 * k`` and ``k.on(columns)`` are
    kernels too. A new kernel subclasses this and defines ``gram``, and ``gram_derivative`` if
    it is smooth; ``check_kernel`` tests both.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import kernels
    >>> class Ones(kernels.Kernel):
    ...     def gram(self, X, Z):
    ...         return np.ones((X.shape[0], Z.shape[0]))
    >>> (2 * Ones() + kernels.Linear().on(1))([[5, 3]])
    array([[11.]])
    """

    # Makes numpy leave ``np.float64(2) * kernel`` to us.
    __array_ufunc__ = None

    #: Whether it is Nyström's: restricted to the span of K(c, ·) for some centres c.
    has_centres: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        """A user's subclass of a built-in kernel inherits no shortcut that ignores its code."""

        def is_ours(name: str) -> bool:
            owner = next(each for each in cls.__mro__ if name in vars(each))
            return owner.__module__.startswith("convexreg.")

        reset = [] if is_ours("gram_derivative") else ["normal_form"]
        if not is_ours("gram"):
            reset = ["normal_form", "diagonal", "gram_derivative", "bound_to", "on", "has_centres"]
        for name in filter(is_ours, reset):
            setattr(cls, name, vars(Kernel)[name])

    @abstractmethod
    def gram(self, X: Matrix, Z: Matrix) -> Array:
        """A new array of K(x, z) for the rows of two matrices.

        Parameters
        ----------
        X, Z : ndarray or CSR matrix
            Rows, in float64. Calling the kernel takes any input, and fills in default widths.
        """

    def diagonal(self, X: Matrix) -> Array:
        """K(x, x) for each row.

        Parameters
        ----------
        X : ndarray or CSR matrix
            Rows, in float64.
        """
        parts = [np.diag(self.gram(X[rows], X[rows])) for rows in blocks(X.shape[0], 128)]
        return np.concatenate([np.empty(0), *parts])

    def gram_derivative(
        self, X: Matrix, Z: Matrix, left: Sequence[int], right: Sequence[int]
    ) -> Array:
        """The Gram matrix, differentiated in x and in z.

        A subclass that defines this has derivatives in a ``Program``, a shape or a fitted model.
        It raises ``NotImplementedError`` for the orders that it does not give.

        Parameters
        ----------
        X, Z : ndarray or CSR matrix
            Rows, in float64.
        left, right : sequence of int
            The columns of x and of z, once for each derivative: ``(0, 0)`` and ``(1,)`` ask for
            ∂³K/∂x₀²∂z₁. A subclass is given sorted tuples, of which at most one is empty.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no gram_derivative.")

    def on(self, columns: Column | Iterable[Column]) -> "Kernel":
        """This kernel on some columns only.

        Parameters
        ----------
        columns : int, str or sequence of them
            Positions or names.
        """
        return OnColumns(self, as_columns(columns))

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The Gram matrix of the rows of X against those of Z, or of X against itself."""
        sample = Sample.unweighted(X)
        other = sample.X if Z is None or Z is X else sample.schema.encode(Z)
        require_memory(8.0 * sample.X.shape[0] * other.shape[0], "This Gram matrix")
        return self.bound_to(sample).gram(sample.X, other)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum((self, other)) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> "Kernel":
        """``sum(kernels)`` starts from 0."""
        return self if isinstance(other, numbers.Real) and other == 0 else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        if isinstance(other, numbers.Real):
            return Scaled(self, require_number("A kernel's factor", other, zero=True))
        return NotImplemented

    __rmul__ = __mul__

    def bound_to(self, sample: Sample) -> "Kernel":
        """This kernel with its data-dependent defaults filled in, and column names as positions."""
        sample.schema.numeric_positions([position for position, _ in sample.schema.levels])
        return self

    def _children(self) -> tuple["Kernel", ...]:
        return ()

    def subkernels(self) -> list["Kernel"]:
        """This kernel and all that it is built from."""
        return [self, *(part for child in self._children() for part in child.subkernels())]

    @property
    def normal_form(self) -> Formula:
        """The products, features, derivatives and integrals of a bound kernel."""
        return _Entrywise(self)

    def uses_centres(self) -> bool:
        """Whether this kernel, or any part of it, is a Nyström approximation."""
        return any(part.has_centres for part in self.subkernels())

    def columns_read(self, width: int) -> set[int]:
        """The columns that a bound kernel reads, in rows of this width."""
        children = self._children()
        if not children:
            return set(range(width))
        return set().union(*(child.columns_read(width) for child in children))


class BaseKernel(Kernel, Formula):
    """A built-in kernel with formulas of its own, which is therefore its own normal form."""

    @property
    def normal_form(self) -> Formula:
        return self

    def gram_derivative(
        self, X: Matrix, Z: Matrix, left: Sequence[int], right: Sequence[int]
    ) -> Array:
        return self.differentiate(X, Z, _partial(left, X), _partial(right, Z))


class Composite(Kernel):
    """A kernel made of others. It lists its terms, and their normal form does the computing."""

    @abstractmethod
    def _expand(self) -> Iterable[ProductTerm]:
        """This kernel as Σ weight·Π base.on(columns)."""

    @cached_property
    def normal_form(self) -> NormalForm:
        return NormalForm(self._expand())

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return self.normal_form.gram(X, Z)

    def diagonal(self, X: Matrix) -> Array:
        return self.normal_form.diagonal(X)

    def gram_derivative(
        self, X: Matrix, Z: Matrix, left: Sequence[int], right: Sequence[int]
    ) -> Array:
        return self.normal_form.differentiate(X, Z, _partial(left, X), _partial(right, Z))


def product_terms(kernel: Kernel) -> tuple[ProductTerm, ...]:
    """Any bound kernel as Σ weight·Π base.on(columns), with the terms of weight 0 too."""
    if isinstance(kernel, Composite):
        return kernel.normal_form.terms
    return (ProductTerm(1.0, (Restricted(kernel),)),)


@dataclass(frozen=True, repr=False)
class Sum(Composite):
    """k1 + k2 + ..."""

    terms: tuple[Kernel, ...]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    def __add__(self, other: Kernel) -> Kernel:
        terms = self._flat_terms()
        if isinstance(other, Kernel) and len(terms) >= _DEEPEST_SUM:
            return Sum((*terms, other))
        return super().__add__(other)

    def _flat_terms(self) -> list[Kernel]:
        """The terms, with those that are sums themselves opened."""
        opened = (term._flat_terms() if isinstance(term, Sum) else [term] for term in self.terms)
        return [term for terms in opened for term in terms]

    def bound_to(self, sample: Sample) -> Kernel:
        return Sum(tuple(term.bound_to(sample) for term in self.terms))

    def _children(self) -> tuple[Kernel, ...]:
        return self.terms

    def _expand(self) -> Iterable[ProductTerm]:
        return (term for kernel in self.terms for term in product_terms(kernel))


@dataclass(frozen=True, repr=False)
class Product(Composite):
    """k1 * k2"""

    first: Kernel
    second: Kernel

    def __repr__(self) -> str:
        return f"{_bracketed(self.first)} * {_bracketed(self.second)}"

    def bound_to(self, sample: Sample) -> Kernel:
        bound = Product(self.first.bound_to(sample), self.second.bound_to(sample))
        if bound.normal_form.unpenalized_values(sample.X[:1]):
            raise InputError(f"{self!r} is no kernel: a spline can be added, but not multiplied.")
        return bound

    def _children(self) -> tuple[Kernel, ...]:
        return self.first, self.second

    def _expand(self) -> Iterable[ProductTerm]:
        weight = 1.0
        factors: list[Restricted] = []
        for side in self._children():
            terms = product_terms(side)
            if len(terms) == 1:
                weight *= terms[0].weight
                factors += terms[0].factors
            else:
                factors.append(Restricted(side))
        return [ProductTerm(weight, tuple(factors))]


@dataclass(frozen=True, repr=False)
class Scaled(Composite):
    """factor * k"""

    kernel: Kernel
    factor: float

    def __repr__(self) -> str:
        return f"{self.factor:g} * {_bracketed(self.kernel)}"

    def bound_to(self, sample: Sample) -> Kernel:
        return Scaled(self.kernel.bound_to(sample), self.factor)

    def _children(self) -> tuple[Kernel, ...]:
        return (self.kernel,)

    def _expand(self) -> Iterable[ProductTerm]:
        return (term.scaled(self.factor) for term in product_terms(self.kernel))


@dataclass(frozen=True, repr=False)
class OnColumns(Composite):
    """k.on(columns). Binding turns the columns into positions."""

    kernel: Kernel
    columns: tuple[Column, ...]

    def __repr__(self) -> str:
        return f"{_bracketed(self.kernel)}.on({list(self.columns)})"

    def bound_to(self, sample: Sample) -> Kernel:
        positions = sample.schema.numeric_positions(self.columns)
        if len(set(positions)) < len(positions):
            raise InputError(f"{self!r} names a column twice. Name each once.")
        return OnColumns(self.kernel.bound_to(sample.select(positions)), positions)

    def columns_read(self, width: int) -> set[int]:
        return {int(self.columns[inner]) for inner in self.kernel.columns_read(len(self.columns))}

    def _children(self) -> tuple[Kernel, ...]:
        return (self.kernel,)

    def _expand(self) -> Iterable[ProductTerm]:
        if any(isinstance(column, str) for column in self.columns):
            raise InputError(
                f"{self!r} names its columns, and a matrix has no names. Call the kernel itself on "
                "data frames, as in kernel(X, Z); or give positions; or use solution.kernel."
            )
        positions = tuple(map(int, self.columns))
        return (term.on(positions) for term in product_terms(self.kernel))


@dataclass(frozen=True)
class Zero(Composite):
    """What ``kernel=None`` stands for: the model is its offset alone."""

    def bound_to(self, sample: Sample) -> Kernel:
        return self

    def columns_read(self, width: int) -> set[int]:
        return set()

    def _expand(self) -> Iterable[ProductTerm]:
        return ()


class _Entrywise(Formula):
    """The formula of a kernel that is known only through the public methods of ``Kernel``."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def __repr__(self) -> str:
        return repr(self.kernel)

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return self.kernel.gram(X, Z)

    def diagonal(self, X: Matrix) -> Array:
        return self.kernel.diagonal(X)

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        try:
            values = self.kernel.gram_derivative(X, Z, left.listed, right.listed)
        except NotImplementedError:
            return super()._differentiate(X, Z, left, right)
        name = f"{self!r}.gram_derivative(X, Z, {left.listed}, {right.listed})"
        values = as_floats(name, values)
        shape = X.shape[0], Z.shape[0]
        if values.shape != shape:
            raise InputError(f"{name} returned shape {values.shape}. It must return {shape}.")
        return values


def _partial(columns: Sequence[int], X: Matrix) -> Partial:
    return Partial.of(map(Schema(X.shape[1]).position, columns))


def _bracketed(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum | Product | Scaled) else repr(kernel)
