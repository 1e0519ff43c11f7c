"""Arrays of exact rationals and of balls, and the way back to floats.

They are NumPy arrays of objects, so each operation is python-flint's. A rational refuses to mix
with a float, and a ball takes a float exactly: no rounding can slip in unnoticed.
"""

import math
from typing import Any

import numpy as np
from flint import arb, arb_mat, fmpq, fmpq_mat

from convexreg._runtime.arrays import Array

ZERO, ONE = fmpq(0), fmpq(1)

#: Each takes a number or an array.
rational: Any = np.frompyfunc(lambda x: fmpq(*float(x).as_integer_ratio()), 1, 1)
ball: Any = np.frompyfunc(arb, 1, 1)
log: Any = np.frompyfunc(lambda x: arb(x).log(), 1, 1)
#: These take balls.
exp: Any = np.frompyfunc(arb.exp, 1, 1)
positive: Any = np.frompyfunc(lambda x: x.max(0), 1, 1)
root: Any = np.frompyfunc(lambda x: x.nonnegative_part().sqrt(), 1, 1)


def rational_matrix(array: Array) -> fmpq_mat:
    return fmpq_mat(*array.shape, array.ravel().tolist())


def ball_matrix(array: Array) -> arb_mat:
    return arb_mat(*array.shape, array.ravel().tolist())


def as_array(matrix: arb_mat | fmpq_mat) -> Array:
    return np.fromiter(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols())


def rational_product(left: Array, right: Array) -> Array:
    return as_array(rational_matrix(left) * rational_matrix(right))


def ball_product(left: Array, right: Array) -> Array:
    return as_array(ball_matrix(left) * ball_matrix(right))


def float_above(value: arb) -> float:
    """A float that is at least every number of the ball."""
    if not value.is_finite():
        return math.inf
    found = float(value.upper())
    while not arb(found) >= value.upper():
        found = math.nextafter(found, math.inf)
    return found + 0.0


def float_below(value: arb) -> float:
    return 0.0 - float_above(-value)
