"""A finite basis for each term of the kernel, and the matrices of a model's coordinates in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from convexreg._form.form import Form
from convexreg._form.offset_frame import OffsetFrame
from convexreg._gram.factors import Factor, factorize
from convexreg._gram.section_sums import Cubic
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array, Matrix
from convexreg._runtime.memory import require_memory
from convexreg._runtime.spans import split_into
from convexreg._solvers.base import SolverFailure
from convexreg._solvers.basis.b_splines import Side, Splines
from convexreg._solvers.basis.design import BorderedMatrix
from convexreg.kernels.base import Kernel


@dataclass(frozen=True, eq=False)
class FactorBasis:
    """A term's factor, and its features at the training rows and then at each rule's sites."""

    factor: Factor
    values: list[Array]

    @classmethod
    def of(cls, kernel: Kernel, groups: Sequence[Sites], most_rank: int) -> "FactorBasis":
        found = factorize(kernel, groups, most_rank)
        if not found:
            raise SolverFailure(f"a term of the kernel has a rank above {most_rank:,}")
        return cls(found[0], split_into(found[1], map(len, groups)))

    def moved(self, groups: Sequence[Sites], most_rank: int) -> "FactorBasis":
        """This basis at other constraint sites. It is factored anew only if it misses them."""
        factor = self.factor
        values = [factor.at(sites) for sites in groups[1:]]
        for sites, own in zip(groups[1:], values, strict=True):
            if own.any() and len(factor.uncovered(sites.diagonal(factor.kernel), own)):
                return self.of(factor.kernel, groups, most_rank)
        return replace(self, values=[self.values[0], *values])


@dataclass(frozen=True, eq=False)
class ModelBasis:
    """A finite basis for the whole model, with coordinates θ.

    θ holds each spline's coefficients, each factor's, and the offset's γ and β.

    Each coordinate has an entry for each output, and so has each row of a matrix. The first
    spline is banded, and all the rest is the border.
    """

    splines: list[tuple[Cubic, Splines]]
    features: list[FactorBasis]
    frame: OffsetFrame
    outputs: int

    @cached_property
    def sizes(self) -> list[int]:
        factors = (each.factor.rank for each in self.features)
        offsets = self.frame.penalized.shape[1], self.frame.free.shape[1]
        return [*(basis.size for _, basis in self.splines), *factors, *offsets]

    def require_memory(self, form: Form) -> None:
        first = self.sizes[0] if self.splines else 0
        border, held = sum(self.sizes) - first, sum(self.sizes[len(self.splines) :])
        rows = form.size * (held + 10 * len(self.splines))
        size = self.outputs**2 * (24.0 * rows + 100.0 * border * (first + border) + 600.0 * first)
        size -= sum(each.values[0].nbytes for each in self.features)  # Counted when they were made.
        what = f"Fitting {sum(self.sizes):,} basis functions to {form.rows:,} rows"
        require_memory(size, what, "Raise lam, or use fewer terms or outputs")

    def spline_on(self, column: int) -> Splines:
        return next(basis for cubic, basis in self.splines if cubic.column == column)

    def split(self, theta: Array) -> list[Array]:
        return split_into(theta.reshape(-1, self.outputs), self.sizes)

    def offset(self, theta: Array) -> Array:
        *_, gamma, beta = self.split(theta)
        return self.frame.penalized @ gamma + self.frame.free @ beta

    def of_offset(self, beta: Array) -> Array:
        """The coordinates θ of the model with f = 0 and the free offset β."""
        return np.append(np.zeros(sum(self.sizes[:-1]) * self.outputs), beta)

    def at(self, sites: Sites, group: int, basis: Array) -> BorderedMatrix:
        """The matrix from θ to the values at one group of sites, where Ψ is ``basis``."""
        splines = []
        for cubic, own in self.splines:
            order = cubic.order(sites)
            splines.append(None if order is None else own.at(cubic.cells(sites), order))
        return self._joined(splines, [each.values[group] for each in self.features], basis)

    def along(self, column: int, sites: Sites, side: Side = "right") -> BorderedMatrix:
        """The matrix from θ to one column's spline plus the offset, which is all a shape reads."""
        splines = [
            own.at(cubic.cells(sites), sites.partial.order, side)
            if cubic.column == column
            else None
            for cubic, own in self.splines
        ]
        features = [np.zeros((len(sites), each.factor.rank)) for each in self.features]
        return self._joined(splines, features, self.frame.bound.space.at(sites))

    def penalty_root(self, lam: float) -> BorderedMatrix:
        """S with ½‖S·θ‖² = lam·(‖f‖² + ‖γ‖²)."""
        scale = math.sqrt(2 * lam)
        ridged = sum(self.sizes[len(self.splines) : -1])  # The factors' coordinates and γ.
        ridge = scale * np.eye(ridged, ridged + self.sizes[-1])
        if not self.splines:
            return self._for_outputs(None, ridge)
        roots = [scale / math.sqrt(c.weight) * basis.energy_root() for c, basis in self.splines]
        root = sparse.block_diag([*roots, sparse.csr_array(ridge)], "csr")
        border = root[:, self.sizes[0] :]
        return self._for_outputs(
            root[:, : self.sizes[0]], border if roots[1:] else border.toarray()
        )

    def links(self) -> sparse.csr_array | None:
        """The banded spline's equalities."""
        return self._repeated(self.splines[0][1].links()) if self.splines else None

    def linear_penalty(self, lam: float) -> Array:
        return self.of_offset(np.repeat(2 * lam * self.frame.rhs, self.outputs))

    def _joined(
        self, splines: list[sparse.csr_array | None], features: list[Array], basis: Array
    ) -> BorderedMatrix:
        border = np.hstack([*features, basis @ self.frame.penalized, basis @ self.frame.free])
        if not splines:
            return self._for_outputs(None, border)
        band, *others = [
            sparse.csr_array((len(border), size)) if own is None else own
            for own, size in zip(splines, self.sizes, strict=False)
        ]
        if others:
            border = sparse.hstack([*others, sparse.csr_array(border)], "csr")
        return self._for_outputs(band, border)

    def _for_outputs(self, band: sparse.csr_array | None, border: Matrix) -> BorderedMatrix:
        return BorderedMatrix(self._repeated(band), self._repeated(border))

    def _repeated(self, matrix: Matrix | None) -> Matrix:
        """The Kronecker product with an identity over the outputs; None stays None."""
        if matrix is None or self.outputs == 1:
            return matrix
        if sparse.issparse(matrix):
            return sparse.kron(matrix, sparse.eye_array(self.outputs), "csr")
        return np.kron(matrix, np.eye(self.outputs))
