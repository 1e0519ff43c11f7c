"""Every partial derivative of a kernel k(s), from those of its profile k and of its measure s.

The measure is a sum over the columns, s = Σ_j s_j(x_j, z_j). One derivative along column j gives

    ∂ k⁽ᵐ⁾(s) = ∂s_j · k⁽ᵐ⁺¹⁾(s),

and the remaining ones are taken of that product, by Leibniz's rule. For the Gaussian this is the
three-term recurrence of the Hermite polynomials, which is stable.
"""

import math

import numpy as np

from convexreg._formulas.partials import Partial
from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg._tiles.measures import Measure
from convexreg._tiles.profiles import Profile

# The recurrence holds up to order² arrays of a block's size, which should stay in the cache.
_ENTRIES = 2**15
#: For each column that is still to be differentiated: the column, and the orders in x and in z.
_Orders = tuple[tuple[int, int, int], ...]


def differentiate(
    profile: Profile, measure: Measure, X: Matrix, Z: Matrix, left: Partial, right: Partial
) -> Array:
    """profile(measure(x, z)) differentiated by ``left`` in x and by ``right`` in z."""
    columns = sorted({*left.columns, *right.columns})
    pairs = [(j, left.along(j), right.along(j)) for j in columns]
    orders = tuple((j, in_x, in_z) for j, in_x, in_z in pairs if in_x or in_z)
    sign = 1
    if measure.stationary:  # Here ∂/∂z = −∂/∂x, which leaves far fewer distinct terms.
        orders = tuple((j, in_x + in_z, 0) for j, in_x, in_z in orders)
        sign = (-1) ** right.order
    result = np.empty((X.shape[0], Z.shape[0]))
    for rows in blocks(len(result), max(_ENTRIES // max(result.shape[1], 1), 16)):
        values = _Recurrence(profile, measure, X[rows], Z).at(orders, 0)
        np.multiply(sign, values, out=result[rows])
    return result


class _Recurrence:
    """The derivatives on one block of rows. Each intermediate result is computed once."""

    def __init__(self, profile: Profile, measure: Measure, X: Matrix, Z: Matrix) -> None:
        self._measure, self._X, self._Z = measure, X, Z
        self._of_profile = profile.derivatives(measure.between(X, Z))
        self._known: dict[tuple[_Orders, int], Array] = {}
        self._known_of_measure: dict[tuple[int, int, int], Array | float | None] = {}

    def at(self, orders: _Orders, m: int) -> Array:
        """The m-th derivative of the profile at s(x, z), differentiated further by ``orders``."""
        if (orders, m) not in self._known:
            self._known[orders, m] = self._step(orders, m) if orders else self._of_profile(m)
        return self._known[orders, m]

    def _step(self, orders: _Orders, m: int) -> Array:
        (column, in_x, in_z), later = orders[0], orders[1:]
        # Take one derivative, in x if one is left there. Then i and j of the rest fall on ∂s.
        rest_x, rest_z = (in_x - 1, in_z) if in_x else (0, in_z - 1)
        terms = []
        for i in range(rest_x + 1):
            for j in range(rest_z + 1):
                factor = self._of_measure(column, in_x - rest_x + i, in_z - rest_z + j)
                if factor is None:
                    continue
                remaining = later
                if i < rest_x or j < rest_z:
                    remaining = ((column, rest_x - i, rest_z - j), *later)
                ways = math.comb(rest_x, i) * math.comb(rest_z, j)
                factor = factor if ways == 1 else ways * factor
                terms.append(factor * self.at(remaining, m + 1))
        total, *others = terms
        for term in others:
            total += term
        return total

    def _of_measure(self, column: int, in_x: int, in_z: int) -> Array | float | None:
        key = column, in_x, in_z
        if key not in self._known_of_measure:
            x = dense(self._X[:, column : column + 1])
            z = dense(self._Z[:, column : column + 1]).T
            self._known_of_measure[key] = self._measure.derivative(column, x, z, in_x, in_z)
        return self._known_of_measure[key]
