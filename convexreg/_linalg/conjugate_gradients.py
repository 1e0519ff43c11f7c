"""Preconditioned conjugate gradients."""

from collections.abc import Callable

import numpy as np

from convexreg._runtime.arrays import Array

Operator = Callable[[Array], Array]


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    right: Array,
    unsolved: Callable[[int, Array, Array], Array],
    most_steps: int,
) -> Array:
    """x with multiply(x) = right, a system for each column.

    ``unsolved(step, x, residual)`` says which columns go on. It may project the residual in place.
    """
    x, direction, residual = np.zeros(right.shape), np.zeros(right.shape), right.copy()
    previous = np.full(right.shape[1], np.inf)
    for step in range(most_steps):
        if not (moving := unsolved(step, x, residual)).any():
            break
        improved = precondition(residual)
        energy = (residual * improved).sum(axis=0)
        direction = improved + energy / previous * direction
        image = multiply(direction)
        curvature = (direction * image).sum(axis=0)
        if not (moving := moving & (curvature > 0) & (energy > 0)).any():
            break
        length = moving * energy / np.where(moving, curvature, 1.0)
        x, residual = x + length * direction, residual - length * image
        previous = np.where(moving, energy, np.inf)
    return x
