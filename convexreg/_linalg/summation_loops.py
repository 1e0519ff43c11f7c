"""Kahan's step for compiled loops. It is apart from ``summation``, which must not load numba."""

from convexreg._linalg import summation
from convexreg._runtime.compilation import inner_in_order

kahan_step = inner_in_order(summation.kahan_step)
