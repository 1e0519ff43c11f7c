"""The route that needs no eigenvalues, and so streams over K where it does not fit."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.progress import progress_line
from convexreg._solvers.base import Settings
from convexreg._solvers.smooth.ridge_system import RidgeSystem, require_streamable
from convexreg.errors import ConvergenceWarning
from convexreg.spectral.iterative import Iterative
from convexreg.spectral.system import System

# Early stopping gives up once lam has fallen by this factor since the best step.
_PATIENCE = 16.0
# It looks at the validation data whenever the steps have grown by this factor.
_CHECK_GROWTH = 1.05


def iterate(system: System, filter: Iterative, steps: int) -> Iterator[tuple[int, Array]]:
    """Each step's number and its x = g(A)·b."""
    filter._require_few(steps)
    if steps > 2 and not system.low_rank:
        system.form.gram.hold_if_room(1.0)
    iterates = filter._iterates(system.multiply, system.target, system.top)
    with progress_line(None) as tell:
        for step, x in zip(range(1, steps + 1), iterates, strict=False):
            tell(f"{filter!r}: step {step:,} of {steps:,}")
            yield step, x


def stop_early(system: System, filter: Iterative, steps: int, validation: Any) -> tuple[int, Array]:
    """The step, of at most ``steps``, with the least squared error on the validation data."""
    X, y = system.read_validation(validation)
    best, least, due = (0, system.target), math.inf, 1.0
    for step, x in iterate(system, filter, steps):
        if step < min(due, steps):
            continue
        due = step * _CHECK_GROWTH
        error = float(((system.predict(x, X) - y) ** 2).mean())
        if error < least:
            best, least = (step, x), error
        elif filter._lam(step, 1.0) * _PATIENCE < filter._lam(best[0], 1.0):
            break
    if best[0] == steps:
        message = f"The validation error was still falling at step {steps:,}. Allow more steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return best


def ridge_solves(system: System, lam: float, solves: int) -> Array | None:
    """x_i = (A + lam)⁻¹·(b + lam·x_{i−1}) after ``solves`` steps; None if a solve stalls."""
    form, root = system.form, system.root
    require_streamable(form, streaming="filter=spectral.NuMethod()")
    solver = RidgeSystem(form, lam / form.weights)
    rhs, x = np.zeros((system.frame.shape[1], form.outputs)), np.zeros(form.y.shape)
    for _ in range(solves):
        right = system.target + lam * x
        x = solver.solve(right / root, rhs, EPS, Settings(EPS))[0] / root
        left = np.linalg.norm(right - system.multiply(x) - lam * x, axis=0)
        scale = np.linalg.norm(right, axis=0) + system.top * np.linalg.norm(x, axis=0)
        if not (left <= 1e4 * EPS * scale).all():
            return None
    return x
