"""Each kernel's values as balls, written afresh from the formulas, and products with them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq
from scipy import sparse

from convexreg._certify.proof.numbers import (
    as_array,
    ball,
    ball_matrix,
    ball_product,
    exp,
    rational,
    root,
)
from convexreg._certify.proof.refusal import uncovered
from convexreg._hulls.mixture import Mixture
from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg.kernels import Gaussian, Kernel, Laplacian, Linear, Matern, Periodic, Polynomial
from convexreg.kernels.base import OnColumns, Product, Scaled, Sum, Zero

# Rows on each side of a tile: about 20 ms of work, between which progress is told.
_TILE = 128


def require_formula(kernel: Kernel) -> None:
    """Refuse a kernel that the proof has no formula for. A subclass may differ, so it is too."""
    for part in kernel.subkernels():
        if type(part) not in _FORMULAS:
            raise uncovered(
                f"{part!r}: it has formulas only for the Linear, Polynomial, Gaussian, Laplacian, "
                "Matern and Periodic kernels, with their sums, products, multiples and .on"
            )


def gram(kernel: Kernel, X: Matrix, Z: Matrix) -> Array:
    return _FORMULAS[type(kernel)](kernel, X, Z)


def diagonal(kernel: Kernel, X: Matrix) -> Array:
    return np.concatenate([gram(kernel, X[s], X[s]).diagonal() for s in blocks(X.shape[0], 8)])


def gram_product(kernel: Kernel, X: Matrix, coef: Array, tell: Callable[[float], None]) -> Array:
    """K(X, X) @ coef for rational ``coef``. ``tell`` is given the share of the work done."""
    if type(kernel) is Linear:
        return _linear_product(X, coef, tell)
    used = (coef != 0).any(axis=1)
    support, rest = (
        [rows[part] for part in blocks(len(rows), _TILE)]
        for rows in (np.flatnonzero(used), np.flatnonzero(~used))
    )
    total, factors = np.full(coef.shape, arb(0)), [ball_matrix(coef[rows]) for rows in support]
    tiles = len(support) * (len(rest) + (len(support) + 1) / 2)
    done = 0
    for i, rows in enumerate(support + rest):
        for j, columns in enumerate(support[: i + 1]):
            tile = ball_matrix(gram(kernel, X[rows], X[columns]))
            total[rows] += as_array(tile * factors[j])
            if j < i < len(support):  # K is symmetric, so the tile serves twice.
                total[columns] += as_array(factors[i].transpose() * tile).T
            done += 1
            tell(done / tiles)
    return total


def _linear_product(X: Matrix, coef: Array, tell: Callable[[float], None]) -> Array:
    """X @ (X' @ coef), in time proportional to the entries of X that are not 0."""
    X, coef = sparse.csr_array(X), ball(coef)
    rows = [(X.indices[s], X.data[s, None]) for s in map(slice, X.indptr, X.indptr[1:])]
    weights, total = np.full((X.shape[1], coef.shape[1]), arb(0)), np.full(coef.shape, arb(0))
    for i, (columns, values) in enumerate(rows):
        np.add.at(weights, columns, values * coef[i])
        tell(i / len(rows) / 2)
    for i, (columns, values) in enumerate(rows):
        total[i] += (values * weights[columns]).sum(axis=0)
        tell(0.5 + i / len(rows) / 2)
    return total


def _points(X: Matrix, Z: Matrix, factors: Any) -> tuple[Array, Array, Array]:
    """X, Z and a factor for each column, less the columns of sparse rows that are all 0."""
    kept = np.union1d(X.indices, Z.indices) if sparse.issparse(X) else slice(None)
    return dense(X[:, kept]), dense(Z[:, kept]), np.broadcast_to(factors, X.shape[1])[kept]


def _squared_distances(X: Matrix, Z: Matrix, factors: Any) -> Array:
    """Σ factor·(x − z)² over the columns, as one product: (−2x, ‖x‖², 1)·(z, 1, ‖z‖²)."""
    X, Z, factors = _points(X, Z, ball(factors))
    left, right = X * factors, Z * factors
    x_squares, z_squares = (left * X).sum(axis=1), (right * Z).sum(axis=1)
    return ball_product(
        np.column_stack([-2 * left, x_squares, np.ones(len(X))]),
        np.column_stack([Z, np.ones(len(Z)), z_squares]).T,
    )


def _inner_products(X: Matrix, Z: Matrix, factors: Any) -> Array:
    X, Z, factors = _points(X, Z, ball(factors))
    return ball_product(X * factors, Z.T)


def _polynomial(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    base = _inner_products(X, Z, rational(kernel.gamma)) + arb(float(kernel.coef0))
    return math.prod([base] * (kernel.degree - 1), start=base)


def _gaussian(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    return exp(_squared_distances(X, Z, -rational(kernel.gamma)))


def _laplacian(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    # |x − z| = x + z − 2·min(x, z), and floats compare exactly.
    X, Z, gammas = _points(X, Z, ball(rational(kernel.gamma)))
    left, right = X * gammas, Z * gammas
    exponents = -left.sum(axis=1, initial=arb(0))[:, None] - right.sum(axis=1)
    for x, z, x_term, z_term in zip(X.T, Z.T, 2 * left.T, 2 * right.T, strict=True):
        exponents += np.where(x[:, None] < z, x_term[:, None], z_term)
    return exp(exponents)


def _matern(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    nu, length = rational(kernel.nu), rational(kernel.length_scale)
    with ctx.workprec(2 * ctx.prec):  # The square root halves the digits of a distance near 0.
        squares = _squared_distances(X, Z, 2 * nu / (length * length))
    r = root(squares)
    if nu.q != 2:  # The profile falls, so its values at a ball's ends enclose the rest.
        at = partial(_bessel_profile, arb(nu))
        return np.frompyfunc(lambda each: at(each.lower()).union(at(each.upper())), 1, 1)(r)
    # For nu = p + ½ it is exp(−r)·Σ C(p, k)·(2r)ᵏ·(2p − k)!/(2p)!, summed by Horner's rule.
    p, total = int(nu), arb(0)
    for k in range(p, -1, -1):
        term = arb(fmpq(math.comb(p, k) * 2**k, math.perm(2 * p, k)))
        total = term if k == p else r * total + term
    return exp(-r) * total


def _bessel_profile(nu: arb, r: arb) -> arb:
    if r <= 0:
        return arb(1)
    # These precisions suit Arb's asymptotic and power series. At others it may integrate
    # numerically, which is a hundred times slower.
    size, bits = float(r.min(ctx.prec)), ctx.prec
    with ctx.workprec(int(1.9 * size if size > bits / 3 + float(nu) / 2 else bits + 64 + 4 * size)):
        return 2 * (r / 2) ** nu * r.bessel_k(nu) * nu.rgamma()


def _periodic(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    # With the angles a and b of x and z, −2·sin²((a − b)/2) = cos a·cos b + sin a·sin b − 1.
    width, length = X.shape[1], rational(kernel.length_scale)
    factors = np.broadcast_to(ball(1 / (length * length)), width)
    sin_cos = np.frompyfunc(arb.sin_cos_pi_fmpq, 1, 2)
    left, right = (
        np.hstack(sin_cos(2 * rational(dense(points)) / rational(kernel.period)))
        for points in (X, Z)
    )
    return exp(ball_product(left * np.tile(factors, 2), right.T) - factors.sum())


def _zero(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    return np.full((X.shape[0], Z.shape[0]), arb(0))


def _sum(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    first, *others = kernel.terms
    return sum((gram(term, X, Z) for term in others), gram(first, X, Z))


def _mixture(kernel: Any, X: Matrix, Z: Matrix) -> Array:
    pairs = zip(kernel.components, kernel.weights, strict=True)
    return _sum(Sum(tuple(Scaled(part, weight) for part, weight in pairs if weight > 0)), X, Z)


_FORMULAS: dict[type, Callable[[Any, Matrix, Matrix], Array]] = {
    Linear: lambda k, X, Z: _inner_products(X, Z, 1),
    Polynomial: _polynomial,
    Gaussian: _gaussian,
    Laplacian: _laplacian,
    Matern: _matern,
    Periodic: _periodic,
    Zero: _zero,
    Sum: _sum,
    Mixture: _mixture,
    Product: lambda k, X, Z: gram(k.first, X, Z) * gram(k.second, X, Z),
    Scaled: lambda k, X, Z: gram(k.kernel, X, Z) * arb(float(k.factor)),
    OnColumns: lambda k, X, Z: gram(k.kernel, X[:, list(k.columns)], Z[:, list(k.columns)]),
}
