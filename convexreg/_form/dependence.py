"""Whether offset functions that were dropped as linearly dependent really are dependent.

A lower bound over the functions that remain says nothing of one that was left out. So a
combination must vanish exactly, or be no more than the rounding of its functions' values.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import linalg

from convexreg._runtime.arrays import EPS, Array

# Rounding errors are unrelated to a dual point, and so correlate with it like noise: within this
# many standard deviations.
_CHANCE = 6.0
# A coefficient this small beside the largest is the SVD's own error.
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True, eq=False)
class Residue:
    """The values of combinations of offset functions that are nearly, but not exactly, zero."""

    functions: Array
    values: Array
    distinct_row: Array
    within_rounding: bool

    @classmethod
    def of(cls, basis: Array, idle: Array, kept: Array) -> "Residue | None":
        """The residue of the ``idle`` combinations, or None if they vanish in exact arithmetic."""
        if not idle.size:
            return None
        functions = taking_part(idle)
        rows, first, distinct_row = np.unique(
            basis[:, functions], axis=0, return_index=True, return_inverse=True
        )
        idle = idle[functions]
        too_few_rows = rows.any(axis=1).sum() <= len(functions) - idle.shape[1]
        if too_few_rows or _vanish_exactly(rows, idle):
            return None
        values = rows @ idle
        values -= kept[first] @ np.linalg.lstsq(kept[first], values)[0]
        rounding = 4 * EPS * (np.abs(rows) @ np.abs(idle)).max()
        return cls(functions, values, distinct_row.ravel(), np.abs(values).max() <= rounding)

    def is_noise_to(self, dual_coef: Array) -> bool:
        """Whether the residue is rounding error: tiny, and uncorrelated with the dual point."""
        merged = np.zeros((len(self.values), dual_coef.shape[1]))
        np.add.at(merged, self.distinct_row, dual_coef)
        spread = np.sqrt((self.values**2).T @ merged**2)
        by_chance = abs(self.values.T @ merged) <= _CHANCE * spread
        return self.within_rounding and bool(by_chance.all())


def taking_part(combinations: Array, share: float = _NEGLIGIBLE) -> Array:
    return np.flatnonzero(np.abs(combinations).max(axis=1) > share * np.abs(combinations).max())


def named(functions: Array) -> str:
    listed = ", ".join(map(str, functions[:12]))
    if len(functions) > 12:
        listed += ", ..."
    return f"the offset's functions {listed} (in the order of offset_coef)"


def _vanish_exactly(rows: Array, idle: Array) -> bool:
    """Guess each combination's coefficients as simple fractions, and test them in rationals."""
    pivots = linalg.qr(idle.T, mode="r", pivoting=True)[1][: idle.shape[1]]
    for combination in np.linalg.solve(idle[pivots].T, idle.T):
        used = taking_part(combination[:, None])
        guess = [_simple_fraction(value) for value in combination[used]]
        for row in rows[:, used]:
            if sum(guess[j] * Fraction(row[j]) for j in np.flatnonzero(row)):
                return False
    return True


def _simple_fraction(value: float) -> Fraction:
    mantissa, exponent = math.frexp(value)
    return Fraction(mantissa).limit_denominator(4096) * Fraction(2) ** exponent
