"""Weighted least squares with the offset projected out: the system A·x = b that filters invert.

With V = diag(√q), and Π the projection away from the weighted offset functions,

    A = Π V K V Π,    b = Π V y,    c = V g(A) b,    and the offset fits y − K·c.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from convexreg._data.copies import merge_copies
from convexreg._form.binding import Layout, bind
from convexreg._form.form import Form
from convexreg._gram.sites import Sites
from convexreg._linalg.low_rank import cheaper_by_features
from convexreg._runtime.arrays import Array, as_floats
from convexreg._runtime.blocks import stack
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel
from convexreg.kernels.hull import KernelSet
from convexreg.losses import Square
from convexreg.offsets.declarations import Basis, Offset

#: Inputs and targets that the fit does not see.
Validation = tuple[Any, ArrayLike]


@dataclass(frozen=True, eq=False)
class FilterSystem:
    """A and b for one bound problem. A is applied as an operator, and never stored here."""

    form: Form
    layout: Layout
    #: κ², which bounds A's eigenvalues.
    kappa2: float

    @classmethod
    def of(
        cls,
        X: Any,
        y: ArrayLike,
        kernel: Kernel,
        offset: Offset | None,
        sample_weight: ArrayLike | None,
    ) -> "FilterSystem":
        if isinstance(kernel, KernelSet):
            raise InputError(
                f"A filter needs one fixed kernel, got the hull {kernel!r}. Learn it with Problem "
                "first, and give solution.kernel."
            )
        form, layout = bind(
            X, y, loss=Square(), kernel=kernel, offset=offset, sample_weight=sample_weight
        )
        if form.offset.has_penalty:
            raise InputError(
                f"A filter has no objective to add a penalty to, so it cannot take {offset!r}. "
                "Leave the offset unpenalized, or use Problem with losses.Square()."
            )
        return cls.of_form(form, layout)

    @classmethod
    def of_form(cls, form: Form, layout: Layout, mass: float = 1.0) -> "FilterSystem":
        """The system of a bound problem. ``mass`` is the sum of its weights, which scales κ²."""
        return cls(form, layout, float(form.gram.diagonal.max()) * mass or 1.0)

    @cached_property
    def sqrt_weights(self) -> Array:
        """V's diagonal, as a column."""
        return np.sqrt(self.form.weights)

    @cached_property
    def Q(self) -> Array:
        """Orthonormal columns Q, with Π = I − Q·Q'."""
        return self.sqrt_weights * self.form.offset.normals

    @cached_property
    def target(self) -> Array:
        """The right-hand side b = Π V y, projected twice to remove a large mean's rounding."""
        return self.project(self.project(self.sqrt_weights * self.form.y))

    @property
    def count(self) -> float:
        return self.layout.sample.observations

    @cached_property
    def count_without_copies(self) -> float:
        """``count`` with exact copies of a row counted once, or GCV would infer no noise."""
        form = self.form
        X = form.gram.X
        inputs = form.gram.first_equal
        if sparse.issparse(X):  # A random projection tells distinct rows apart.
            read = np.isin(np.arange(X.shape[1]), [*form.kernel.columns_read(X.shape[1])])
            inputs = X @ (read * np.random.default_rng(0).normal(size=X.shape[1]))
        inputs = np.column_stack([inputs, form.offset.basis])
        return merge_copies(inputs, form.y, self.layout.sample.weights).observations

    @property
    def low_rank(self) -> bool:
        return cheaper_by_features(self.form.gram.rank, self.form.rows)

    def project(self, x: Array) -> Array:
        return x - self.Q @ (self.Q.T @ x)

    def multiply(self, x: Array) -> Array:
        """A·x."""
        coef = self.sqrt_weights * self.project(x)
        return self.project(self.sqrt_weights * (self.form.gram @ coef))

    def coefficients(self, x: Array) -> tuple[Array, Array]:
        """The kernel and offset coefficients from x = g(A)·b, or from several such side by side."""
        coef = self.sqrt_weights * self.project(x)
        blocks = x.shape[1] // self.form.outputs
        y_coordinates = np.tile(self.Q.T @ (self.sqrt_weights * self.form.y), blocks)
        return coef, self.form.offset.free @ (y_coordinates - self._kernel_times_Q.T @ coef)

    def restricted(self, rows: Array) -> "FilterSystem":
        """The system of some rows, with the same bound kernel, offset functions and κ²."""
        form = self.form.observing(weights=self.form.weights / self.form.weights[rows].sum())
        return replace(self, form=form.on_rows(rows, form.y[rows]))

    def with_unlabelled(self, X: Any) -> "FilterSystem":
        """The system of the training rows and those of X, for its spectrum: its targets are 0."""
        if self.layout.precomputed:
            raise InputError(
                "With kernels.Precomputed(), the kernel among unlabelled rows is unknown. Use "
                "kernels.Lookup(K) on a matrix that covers them too."
            )
        sample = self.layout.sample
        space = self.form.offset.bound.space
        pooled = stack([sample.X[: len(sample.weights)], self.layout.schema.encode(X)])
        counts = np.ones(pooled.shape[0])
        counts[: len(sample.weights)] = sample.weights * self.count / sample.weights.sum()
        offset = Basis(lambda rows: space.at(Sites(rows))) if space.size else None
        return FilterSystem.of(pooled, 0 * counts, self.form.kernel, offset, counts)

    def read_validation(self, validation: Validation) -> tuple[Any, Array]:
        """The inputs, and the targets with a trailing axis of outputs."""
        if not (isinstance(validation, tuple | list) and len(validation) == 2):
            raise InputError("validation must be a pair (X, y) of rows that the fit does not see.")
        X = validation[0]
        y = as_floats("The validation y", validation[1])
        rows = self.layout.schema.encode(X).shape[0]
        if not rows:
            raise InputError("The validation data has no rows. Give at least one.")
        return X, self.layout.read("The validation y", y, rows, self.form.outputs)

    def predict(self, x: Array, X: Any) -> Array:
        """The values at the user's rows X, with a column for each column of x = g(A)·b."""
        layout = replace(self.layout, several=True)
        return layout.model(self.form, *self.coefficients(x)).predict(X)

    @cached_property
    def _kernel_times_Q(self) -> Array:
        """K·V·Q."""
        return self.form.gram @ (self.sqrt_weights * self.Q) if self.Q.size else self.Q
