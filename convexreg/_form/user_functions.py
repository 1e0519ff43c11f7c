"""Checks of user-supplied functions: that a kernel is semidefinite, and that none changes later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from convexreg._gram.sites import Sites
from convexreg._linalg.cholesky import semidefinite_noise
from convexreg._runtime.arrays import EPS, Array, Matrix
from convexreg._runtime.blocks import stack
from convexreg._runtime.memory import require_memory
from convexreg._shapes.rule import Rule
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel
from convexreg.kernels.contract import require_true_derivatives
from convexreg.offsets.spaces import Space

# A larger matrix is tested on a random part, and its certificates are not rigorous.
_MOST_ROWS_TESTED = 4000
_FINGERPRINT_ROWS = 16


def gram_noise(
    kernels: Sequence[Kernel], X: Matrix, rules: Sequence[Rule], name: str = ""
) -> float:
    """Test that the kernels are semidefinite at all the sites, and give their relative error.

    ``name`` replaces the kernel's own in messages, as for a precomputed matrix.
    """
    points = stack([X, *(rule.sites.points for rule in rules)]) if rules else X
    size = points.shape[0]
    tested = min(size, _MOST_ROWS_TESTED)
    require_memory(32.0 * tested**2, f"Testing that {name or kernels[0]} is semidefinite")
    if tested < size:
        points = points[np.sort(np.random.default_rng(0).choice(size, tested, replace=False))]
    for kernel in kernels:
        require_true_derivatives(kernel, points)
    noise = max(
        semidefinite_noise(kernel.gram(points, points), f"The Gram matrix of {name or kernel}")
        for kernel in kernels
    )
    # Shapes add sites while they are solved, and derivatives are tested on a few rows only.
    whole = tested == size and all(rule.finite and not rule.sites.partial.order for rule in rules)
    return noise if whole else max(noise, 2 * EPS)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A few values of a user's function, kept to detect that it has changed since binding."""

    name: str
    evaluate: Callable[[], Array]
    values: Array

    def require_unchanged(self) -> None:
        now, rounding = self.evaluate(), 1e-12 * np.abs(self.values).max(axis=0)
        if now.shape != self.values.shape or not (np.abs(now - self.values) <= rounding).all():
            raise InputError(
                f"{self.name} gives other values than when the problem was declared. Declare a "
                "new Problem after changing what its function reads."
            )


def fingerprints_of(kernels: Sequence[Kernel], space: Space, X: Matrix) -> tuple[Fingerprint, ...]:
    """One for each kernel that runs a user's code, and one for an offset that reads X."""
    functions: list[tuple[str, Callable[[], Array]]] = []
    for kernel in kernels:
        if not all(part.normal_form.known_semidefinite() for part in kernel.subkernels()):
            points = _few_rows(X)
            functions.append((repr(kernel), partial(kernel.gram, points, points)))
    if space.columns_read(X.shape[1]):
        functions.append(("The offset", partial(space.at, Sites(_few_rows(X)))))
    return tuple(Fingerprint(name, evaluate, evaluate()) for name, evaluate in functions)


def _few_rows(X: Matrix) -> Matrix:
    return X[np.unique(np.linspace(0, X.shape[0] - 1, _FINGERPRINT_ROWS).astype(int))]
