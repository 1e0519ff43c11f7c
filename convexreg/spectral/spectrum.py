"""One eigendecomposition A = U·diag(z)·U', from which every filter and every lam follow."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import linalg

from convexreg._runtime.arrays import EPS, Array, blocks
from convexreg._runtime.memory import NYSTROM_ADVICE, budget_bytes, require_memory
from convexreg.errors import ConvergenceWarning
from convexreg.spectral.filters import Filter
from convexreg.spectral.system import FilterSystem

_BLOCK_ENTRIES = 2**21
# Past this order, the workspace of LAPACK's divide and conquer overflows its 32-bit integers.
_MAX_DIVIDE_AND_CONQUER = 32_766


def decomposition_bytes(system: FilterSystem) -> float:
    """The matrix, and the workspace of LAPACK's divide and conquer."""
    return 32.0 * system.form.gram.rank**2 if system.low_rank else 24.0 * system.form.rows**2


def decompose(system: FilterSystem) -> "Spectrum":
    require_memory(
        decomposition_bytes(system),
        f"The eigendecomposition for {system.form.rows:,} rows",
        "Lower the kernel's rank"
        if system.low_rank
        else f"{NYSTROM_ADVICE}, or spectral.fit with NuMethod() and validation data",
    )
    return (FeatureSpectrum if system.low_rank else GramSpectrum)(system)


class Spectrum(ABC):
    """A = U·diag(z)·U', where U's columns are orthonormal and orthogonal to the offset's.

    U may have fewer columns than that allows, and A is then zero on the remaining directions.
    """

    #: The rising eigenvalues, and U'·b.
    z: Array
    coordinates: Array
    #: The size of the eigenvalues' rounding errors.
    noise: float

    def __init__(self, system: FilterSystem) -> None:
        self.system = system

    @abstractmethod
    def rows(self) -> Iterator[tuple[slice, Array]]:
        """U, in blocks of rows."""

    @property
    def nullity(self) -> int:
        """The number of directions that are orthogonal to both U and the offset."""
        return self.system.form.rows - self.system.Q.shape[1] - len(self.z)

    @cached_property
    def null_part(self) -> Array:
        """The part of the target b that lies outside U's span, which no lam fits."""
        target = self.system.target
        return target - self.combine(self.coordinates) if self.nullity else np.zeros(target.shape)

    def combine(self, coordinates: Array) -> Array:
        """U @ coordinates."""
        return np.vstack([block @ coordinates for _, block in self.rows()])

    def gains(self, filter: Filter, lams: Array) -> Array:
        """g at each eigenvalue and, in the last column, at 0."""
        return filter._gains(np.append(self.z, 0.0), lams, self.system.kappa2)

    def solve(self, gains: Array) -> Array:
        """g(A)·b for each row of ``gains``, side by side."""
        if not self.nullity:
            return self.combine(side_by_side(gains[:, :-1], self.coordinates))
        at_zero = gains[:, -1:]  # g(0) acts on all of b, and U's part is then corrected.
        x = self.combine(side_by_side(gains[:, :-1] - at_zero, self.coordinates))
        return x + side_by_side(at_zero, self.system.target)

    def warn_if_unresolved(self, lam: float, stacklevel: int) -> None:
        if lam < self.noise and (self.nullity or self.z.min(initial=math.inf) < self.noise):
            warnings.warn(
                f"lam = {lam:.3g} is below {self.noise:.1g}, the rounding error of the Gram "
                "matrix's eigenvalues, so the fit is unreliable. Raise lam.",
                ConvergenceWarning,
                stacklevel + 1,
            )

    def _block_rows(self, width: int) -> list[slice]:
        entries = min(_BLOCK_ENTRIES, int(budget_bytes() / 64))
        return blocks(self.system.form.rows, entries // max(width, 1))


class GramSpectrum(Spectrum):
    """The eigendecomposition of the whole n × n matrix A."""

    def __init__(self, system: FilterSystem) -> None:
        super().__init__(system)
        Q = system.Q
        matrix = system.form.gram.block(None, None)
        matrix *= system.sqrt_weights
        matrix *= system.sqrt_weights.T
        size = float(np.trace(matrix)) or 1.0
        matrix = matrix.T  # LAPACK works in place on this order.
        if Q.size:
            # Project, and move the offset's directions to the eigenvalue −size, apart from the
            # null space of K, with which they would otherwise mix.
            image = matrix @ Q
            image -= Q @ (Q.T @ image - size * np.eye(Q.shape[1])) / 2
            matrix = linalg.blas.dsyr2k(-1.0, Q, image, 1.0, matrix, lower=1, overwrite_c=1)
        z, vectors = _eigh(matrix)
        z = z[Q.shape[1] :]
        self._vectors = vectors[:, Q.shape[1] :]
        self.noise = max(4 * EPS * size, -float(z.min(initial=0.0)))
        self.z = np.clip(z, 0.0, system.kappa2)
        self.coordinates = self._vectors.T @ system.target

    def rows(self) -> Iterator[tuple[slice, Array]]:
        return ((part, self._vectors[part]) for part in self._block_rows(len(self.z)))


class FeatureSpectrum(Spectrum):
    """The eigendecomposition of A = B·B' from the small matrix B'·B, for explicit features.

    B = Π V Φ is made a block of rows at a time.
    """

    def __init__(self, system: FilterSystem) -> None:
        super().__init__(system)
        form = system.form
        rank = int(form.gram.rank)
        self._parts = self._block_rows(rank)
        self._offset_part = np.zeros((0, rank))  # Q'·V·Φ, the part of the features that Π removes.
        if system.Q.size:
            self._offset_part = form.kernel.normal_form.feature_weights(
                form.gram.X, system.sqrt_weights * system.Q
            ).T
        moments = np.zeros((rank, rank))
        target_moments = np.zeros((rank, form.outputs))
        for part in self._parts:
            block = self._features(part)
            moments += block.T @ block
            target_moments += block.T @ system.target[part]
        self.noise = 4 * EPS * (float(np.trace(moments) + (self._offset_part**2).sum()) or 1.0)
        z, vectors = _eigh(moments.T)
        kept = z > self.noise
        self.z = np.minimum(z[kept], system.kappa2)
        self._rotation = vectors[:, kept] / np.sqrt(self.z)
        self.coordinates = self._rotation.T @ target_moments

    def rows(self) -> Iterator[tuple[slice, Array]]:
        return ((part, self._features(part) @ self._rotation) for part in self._parts)

    def combine(self, coordinates: Array) -> Array:
        weights = self._rotation @ coordinates
        return np.vstack([self._features(part) @ weights for part in self._parts])

    def _features(self, part: slice) -> Array:
        """Some rows of B."""
        system = self.system
        features = system.form.kernel.normal_form.feature_map(system.form.gram.X[part])
        features = system.sqrt_weights[part] * features
        features -= system.Q[part] @ self._offset_part
        return features


def side_by_side(factors: Array, columns: Array) -> Array:
    """The blocks diag(row) @ columns, for each row of ``factors``."""
    products = factors.T[:, :, None] * columns[:, None, :]
    return products.reshape(len(columns), len(factors) * columns.shape[1])


def _eigh(matrix: Array) -> tuple[Array, Array]:
    driver = "evd" if len(matrix) <= _MAX_DIVIDE_AND_CONQUER else "evr"
    return linalg.eigh(matrix, overwrite_a=True, check_finite=False, driver=driver)
