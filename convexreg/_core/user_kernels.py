"""What must be tested of a kernel that is not built in: that it is one, and stays the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexreg._linalg.cholesky import semidefinite_noise
from convexreg._runtime.arrays import EPS, Array, Matrix
from convexreg._runtime.blocks import stack
from convexreg._runtime.memory import require_memory
from convexreg.constraints.base import Rule
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel

# A larger matrix is tested on a random part, and its certificates are not rigorous.
_MOST_ROWS_TESTED = 4000
_FINGERPRINT_ROWS = 16


def gram_noise(kernels: Sequence[Kernel], X: Matrix, rules: Sequence[Rule]) -> float:
    """How far from semidefinite the Gram matrices may be, on the rows and the rules' sites."""
    points = stack([X, *(rule.sites.points for rule in rules)]) if rules else X
    size = points.shape[0]
    tested = min(size, _MOST_ROWS_TESTED)
    require_memory(32.0 * tested**2, f"Testing that {kernels[0]!r} is semidefinite")
    if tested < size:
        points = points[np.sort(np.random.default_rng(0).choice(size, tested, replace=False))]
    noise = max(
        semidefinite_noise(kernel.gram(points, points), f"The Gram matrix of {kernel!r}")
        for kernel in kernels
    )
    # Shapes add sites while they are solved, and derivatives are not tested at all.
    whole = tested == size and all(rule.finite and not rule.sites.partial.order for rule in rules)
    return noise if whole else max(noise, 2 * EPS)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A few of a kernel's values. A function may read state that changes after they are cached."""

    kernel: Kernel
    points: Matrix
    values: Array

    @classmethod
    def of(cls, kernel: Kernel, X: Matrix) -> "Fingerprint":
        points = X[np.unique(np.linspace(0, X.shape[0] - 1, _FINGERPRINT_ROWS).astype(int))]
        return cls(kernel, points, kernel.gram(points, points))

    def require_unchanged(self) -> None:
        change = np.abs(self.kernel.gram(self.points, self.points) - self.values).max()
        if not change <= 16 * EPS * np.abs(self.values).max():
            raise InputError(
                f"{self.kernel!r} gives other values than when the problem was declared, by up to "
                f"{change:.1e}. Declare a new Problem after changing a kernel."
            )
