"""Means of kernels over boxes.

A mean over a box, a value and a derivative all act on one column after another. So each is a list
of ``ColumnFunctional``s, and every formula here takes any of them on either side of the kernel.

A closed form is a difference of antiderivatives, which cancels on an interval across which the
kernel barely bends. Gauss–Legendre quadrature is exact to rounding there, and is used instead.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial.hermite import hermval
from numpy.polynomial.legendre import leggauss
from scipy import special

from convexreg._formulas.partials import VALUE, Partial
from convexreg._runtime.arrays import Array, Matrix, dense

# Seven nodes take the mean of exp(−t²) to rounding on intervals of up to this half-width.
_NARROW, _GAUSSIAN_NODES = 0.25, 7
# Five nodes do so for a spline's kernel, between boxes this many half-diagonals apart.
_FAR, _SPLINE_NODES = 8.0, 5


class ColumnFunctional(NamedTuple):
    """A linear functional of one variable: a mean over centre ± half, or a derivative at centre.

    It is the derivative of this ``order`` if ``half`` is None. The arrays hold one for each site.
    """

    centre: Array
    half: Array | None = None
    order: int = 0

    def take(self, index: Array) -> "ColumnFunctional":
        half = None if self.half is None else self.half[index]
        return ColumnFunctional(self.centre[index], half, self.order)

    def scaled(self, by: float) -> "ColumnFunctional":
        return ColumnFunctional(
            by * self.centre, None if self.half is None else by * self.half, self.order
        )

    def stencil(self, nodes: int) -> tuple[int, list[tuple[Array | float, Array | float]]]:
        """Write the functional as Σ weight·f⁽ᵐ⁾(centre + shift); give m and the (shift, weight)s.

        A mean uses Gauss–Legendre quadrature with this many ``nodes``. With none it is exact: m is
        −1, and the antiderivative is taken at the two ends.
        """
        if self.half is None:
            return self.order, [(0.0, 1.0)]
        if not nodes:
            return -1, [(end * self.half, end / (2 * self.half)) for end in (1, -1)]
        return 0, [(t * self.half, w / 2) for t, w in zip(*leggauss(nodes), strict=True)]

    def of_power(self, power: int) -> Array:
        """The functional applied to x^power."""
        order, stencil = self.stencil(power // 2 + 1)
        values = sum(w * (self.centre + shift) ** max(power - order, 0) for shift, w in stencil)
        return math.perm(power, order) * np.asarray(values)


Functionals: TypeAlias = Sequence[ColumnFunctional]


def at_points(points: Matrix, partial: Partial = VALUE) -> Functionals:
    """Values at the points, or one partial derivative."""
    return [ColumnFunctional(x, None, partial.along(j)) for j, x in enumerate(dense(points).T)]


def zeros(left: Functionals, right: Functionals) -> Array:
    return np.zeros((len(left[0].centre), len(right[0].centre)))


def gaussian(gammas: Array, left: Functionals, right: Functionals) -> Array:
    result = zeros(left, right) + 1.0
    for root, x, z in zip(np.sqrt(gammas), left, right, strict=True):
        x, z = x.scaled(root), z.scaled(root)
        for (rows, p), (columns, q) in product(_by_width(x), _by_width(z)):
            pair = [x.take(rows[:, None])], [z.take(columns)]
            result[np.ix_(rows, columns)] *= _stationary(gaussian_derivative, *pair, p, q)
        result *= root ** (x.order + z.order)
    return result


def polynomial(
    degree: int, gammas: Array, coef0: float, left: Functionals, right: Functionals
) -> Array:
    """The functionals applied to both sides of the kernel (Σ gamma_j·x_j·z_j + coef0)^degree.

    The kernel is degree! times the coefficient of t^degree in exp(t·coef0)·Π
    exp(t·gamma_j·x_j·z_j), which separates the columns.
    """
    powers = range(degree + 1)
    series = [zeros(left, right) + coef0**k for k in powers]
    for gamma, x, z in zip(gammas, left, right, strict=True):
        own = [gamma**k * np.outer(x.of_power(k), z.of_power(k)) for k in powers]
        series = [
            np.asarray(sum(math.comb(n, k) * own[k] * series[n - k] for k in range(n + 1)))
            for n in powers
        ]
    return series[degree]


def spline(left: Functionals, right: Functionals) -> Array:
    """The functionals applied to both sides of the cubic or thin-plate spline's radial kernel."""
    result, profile = zeros(left, right), cubic if len(left) == 1 else _thin_plate
    distance = sum((x.centre[:, None] - z.centre) ** 2 for x, z in zip(left, right, strict=True))
    far = distance > (_FAR * (_half_diagonal(left)[:, None] + _half_diagonal(right))) ** 2
    for chosen, nodes in ((far, _SPLINE_NODES), (~far, 0)):
        rows, columns = np.nonzero(chosen)
        pairs = [x.take(rows) for x in left], [z.take(columns) for z in right]
        result[rows, columns] = _stationary(profile, *pairs, nodes, nodes)
    return result


def _stationary(
    profile: Callable[..., Array],
    left: Functionals,
    right: Functionals,
    left_nodes: int,
    right_nodes: int,
) -> Array:
    """The functionals ``left`` in x and ``right`` in z, applied to a kernel h(x − z).

    ``profile(order, *steps)`` is a derivative of h, or an antiderivative if the order is negative.
    """
    columns = []
    for x, z in zip(left, right, strict=True):
        (i, own), (j, other) = x.stencil(left_nodes), z.stencil(right_nodes)
        step, order = x.centre - z.centre, i + j
        columns.append([(step, s - t, (-1) ** j * v * w) for (s, v), (t, w) in product(own, other)])
    total = np.zeros(())
    for corner in product(*columns):
        weight = math.prod(each for _, _, each in corner)
        total = total + weight * profile(order, *(step + shift for step, shift, _ in corner))
    return total


def _by_width(functional: ColumnFunctional) -> list[tuple[Array, int]]:
    """Split the intervals into narrow and wide; give each group's indices and quadrature nodes."""
    narrow = (
        np.ones(len(functional.centre), bool)
        if functional.half is None
        else functional.half <= _NARROW
    )
    groups = (np.flatnonzero(narrow), _GAUSSIAN_NODES), (np.flatnonzero(~narrow), 0)
    return [group for group in groups if group[0].size]


def _half_diagonal(functionals: Functionals) -> Array:
    squares = (each.half**2 for each in functionals if each.half is not None)
    return np.sqrt(sum(squares, np.zeros(len(functionals[0].centre))))


def gaussian_derivative(order: int, t: Array) -> Array:
    """A derivative of exp(−t²), from order −2 up."""
    if order >= 0:
        return hermval(t, [0] * order + [(-1) ** order]) * np.exp(-t * t)
    once = math.sqrt(math.pi) / 2 * special.erf(t)
    return once if order == -1 else t * once + np.exp(-t * t) / 2


def cubic(order: int, t: Array) -> Array:
    """A derivative of |t|³/12, up to the third, which at 0 is the limit from the right."""
    return np.where(t < 0, -1.0, 1.0) * t ** (3 - order) / (2 * math.factorial(3 - order))


def _thin_plate(order: int, x: Array, y: Array) -> Array:
    """r²·ln r/(8π), integrated −order times along each of its two columns."""
    u, w = x * x, y * y
    s = u + w
    if order == 0:
        return special.xlogy(s, s) / (16 * math.pi)
    angle = np.arctan2(np.abs(y), np.abs(x))
    arcs = np.sign(x * y) * (u * u * angle + w * w * (math.pi / 2 - angle))
    if order == -1:
        value = (special.xlogy(x * y * s, s) + arcs) / 3 - 5 / 9 * x * y * s
    else:
        logarithm = special.xlogy(s * (6 * u * w - u * u - w * w), s) / 120
        value = logarithm + x * y * arcs / 15 - 77 / 720 * u * w * s
    return value / (16 * math.pi)
