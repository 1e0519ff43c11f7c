"""Witnesses for linear systems, on plain arrays: escape directions, interior points, Farkas rays.

A linear program proposes each one, and its status is never believed. The witness is checked row by
row: in float64 with an error bound where that can tell, and otherwise in exact fractions.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import EPS, RESOLUTION, Array, Matrix, dense, usual_size

# Operations on fractions after which a check gives up. They take a few seconds.
_MOST_WORK = 200_000
_fractions = np.vectorize(Fraction, otypes=[object])


class Direction(NamedTuple):
    vector: Array
    #: matrix @ vector, with the exact sign in each row.
    moves: Array
    #: Whether the rate along it is surely negative.
    falling: bool


@dataclass(frozen=True, eq=False)
class Recession:
    """The rate at which a convex objective changes far along a direction d:

        Σ max(lower_i·t_i, upper_i·t_i) + linear·d,    t = matrix @ d.

    ``lower`` and ``upper`` are each row's limiting slopes. An infinite one forbids that move.
    """

    matrix: Array
    lower: Array
    upper: Array
    linear: Array

    def checked(self, guess: Array) -> Direction | None:
        """A direction near the guess that makes no forbidden move, exactly, if one is found."""
        used = np.flatnonzero(guess)
        matrix = self.matrix[:, used]
        # The direction is the sum of these. Each row that is held at 0 eliminates one of them.
        basis, work = np.diag(_fractions(guess[used])), 0
        while len(basis) and work < _MOST_WORK:
            exact = basis.sum(axis=0)
            moves, errors = _products(matrix, exact)
            slopes = np.where(moves > 0, self.upper, self.lower)
            slopes[moves == 0] = 0.0
            forbidden = np.flatnonzero(np.isinf(slopes))
            if not forbidden.size:
                vector = np.zeros(len(guess))
                vector[used] = exact.astype(float)
                terms = np.append(slopes * moves, self.linear * vector)
                # The slopes are rounded too: weights that add up to lam may miss it slightly.
                doubt = np.abs(slopes) @ errors + 8 * RESOLUTION * np.abs(terms).sum()
                return Direction(vector, moves, bool(terms.sum() < -doubt))
            # Equalities must all be held. Of the other rows, holding the worst may mend the rest.
            held = forbidden[np.isinf(self.lower[forbidden]) & np.isinf(self.upper[forbidden])]
            if not held.size:
                held = forbidden[[np.argmax(np.abs(moves[forbidden]) / errors[forbidden])]]
            for row in held[: len(basis)]:
                work += basis.size
                if len(basis) and work < _MOST_WORK:
                    basis = _orthogonal_to(basis, matrix[row])
        return None

    def is_interior(self, slopes: Array, noise: float = 0.0) -> bool:
        """Whether some a near ``slopes`` has matrix'a + linear = 0, strictly within its limits.

        Then the rate is positive along every direction that moves a row. ``noise`` is the relative
        error of the matrix. Its columns must be independent, apart from those that are 0.
        """
        room = np.minimum(slopes - self.lower, self.upper - slopes)
        if not np.all((room > 0) | (self.lower == self.upper)):
            return False
        room = np.minimum(room, 1e3 * (np.abs(slopes).max(initial=0.0) or 1.0))
        terms = np.abs(slopes) @ np.abs(self.matrix) + np.abs(self.linear)
        scaled = room[:, None] * self.matrix
        sizes = np.linalg.norm(scaled, axis=0)
        seen = sizes > 0
        if terms[~seen].any() or seen.sum() > len(scaled):
            return False
        if not seen.any():
            return True
        # a = slopes + room·z is interior if |z| < 1. Least squares finds z, up to a bounded error.
        left, singular, right = np.linalg.svd(scaled[:, seen] / sizes[seen], full_matrices=False)
        share = noise + 8 * RESOLUTION + EPS * len(scaled)
        blur = share * np.sqrt(seen.sum())
        if not singular[-1] > 2 * blur:
            return False
        residual = (slopes @ self.matrix + self.linear)[seen] / sizes[seen]
        z = left @ (right @ residual / singular)
        error = share * np.linalg.norm(terms[seen] / sizes[seen]) + blur * np.linalg.norm(z)
        return bool(np.abs(z).max() + 2 * error / singular[-1] < 1)

    def is_interior_on_face(self, slopes: Array, held: Array, noise: float = 0.0) -> bool:
        """As ``is_interior``, with the ``held`` rows' slopes fixed. Columns may be dependent.

        Along directions that move no other row, the caller answers for the balance of the slopes.
        """
        whitening = _whitening(self.matrix[~held])[0]
        matrix = without_rounding(self.matrix, whitening)
        lower, upper = np.where(held, slopes, self.lower), np.where(held, slopes, self.upper)
        return Recession(matrix, lower, upper, self.linear @ whitening).is_interior(slopes, noise)

    def interior_or_falling(self, noise: float = 0.0) -> bool | Direction:
        """True for an interior point, a direction of negative rate, or False if neither is found.

        From a centre c inside the limits, a linear program finds the largest k for which c + z is
        within them and c + z/k balances. k > 1 gives the point, and for k < 1 the dual
        solution is the direction.
        """
        from_middle = _centre(self.lower, self.upper, usual_size(_finite(self.upper - self.lower)))
        if self.is_interior(from_middle, noise):
            return True
        from scipy.optimize import linprog

        whitening, null = _whitening(self.matrix)
        rows, norms = _unit_rows(self.matrix @ whitening)
        lower, upper, linear = self.lower * norms, self.upper * norms, self.linear @ whitening
        unit = usual_size(_finite(upper - lower)) or usual_size(linear) or 1.0
        centre = _centre(lower, upper, unit)
        equalities = np.column_stack([rows.T, (linear + centre @ rows) / unit])
        limits = np.column_stack([lower - centre, upper - centre]) / unit
        cost = np.append(np.zeros(len(rows)), -1.0)
        found = linprog(cost, A_eq=equalities, b_eq=0 * linear, bounds=np.vstack([limits, [0, 2]]))
        guesses = [-null @ (self.linear @ null)]
        if found.x is not None:
            z, k = unit * found.x[:-1], found.x[-1]
            if k > 1 and self.is_interior((centre + z / k) / norms, noise):
                return True
            guesses += [whitening @ found.eqlin.marginals] if k < 1 else []
        return next((d for d in self._checked_near(guesses) if d.falling), False)

    def level_direction(self, wanted: Array) -> Direction | None:
        """A direction that moves rows only in ways that cost nothing, the ``wanted`` ones first."""
        from scipy.optimize import linprog

        lower = np.append(np.where(self.lower < 0, -np.inf, 0.0), 0.0)
        upper = np.append(np.where(self.upper > 0, np.inf, 0.0), np.inf)
        # A row whose slopes exclude 0 would cost or gain, so it stays where it is.
        sloped = np.append((self.lower > 0) | (self.upper < 0), False)
        lower[sloped], upper[sloped] = -np.inf, np.inf
        cone = Recession(np.vstack([self.matrix, self.linear]), lower, upper, self.linear)
        signs = np.isinf(lower) * 1.0 - np.isinf(upper)
        whitening = _whitening(cone.matrix)[0]
        rows, norms = _unit_rows(cone.matrix @ whitening)
        # Rows of ordinary size keep it, so that the direction does not depend on the basis.
        rows = rows * np.clip(norms / usual_size(norms), 1e-2, 1e2)[:, None]
        is_free = (signs != 0) & rows.any(axis=1)
        free, wanted = (signs[:, None] * rows)[is_free], np.append(wanted, False)[is_free]
        held = np.pad(rows[np.isinf(lower) & np.isinf(upper)], ((0, 0), (0, 1)))
        if not free.size:
            return None
        # least ≤ move ≤ 1 in each free row. A least move above 0 comes first, and then their sum.
        ones = np.ones((len(free), 1))
        limits = np.block([[-free, ones], [free, 0 * ones]]), np.append(0 * ones, ones)
        cost = -np.append((free[wanted] if wanted.any() else free).mean(axis=0), 1e3)
        bounds = [(None, None)] * free.shape[1] + [(0, 1)]
        x = linprog(cost, *limits, held, np.zeros(len(held)), bounds).x
        guesses = [] if x is None else [whitening @ x[:-1]]
        found = next((d for d in cone._checked_near(guesses) if d.moves.any()), None)
        return found and found._replace(moves=found.moves[:-1])

    def _checked_near(self, guesses: list[Array]) -> list[Direction]:
        """The checked directions near these guesses, tried first without their tiny entries."""
        found = []
        for guess in filter(np.any, guesses):
            sizes = np.abs(guess) * _column_sizes(self.matrix)
            direction = self.checked(guess * (sizes > 1e-9 * sizes.max())) or self.checked(guess)
            found += [direction] if direction else []
        return found


def farkas_ray(matrix: Matrix, bound: Array) -> tuple[Array | None, Array]:
    """A checked y ≥ 0 with matrix'y = 0 and bound'y < 0, if one is found; and the best x tried.

    The ray proves that no x has matrix @ x ≤ bound.
    """
    from scipy.optimize import linprog

    x = np.zeros(matrix.shape[1])
    if not (bound < 0).any():
        return None, x
    if sparse.issparse(matrix):
        sizes = dense(abs(matrix).max(axis=0)).ravel()
        whitening = sparse.diags_array(1 / np.where(sizes > 0, sizes, 1.0))
    else:
        whitening = _whitening(matrix)[0]
    rows, norms = _unit_rows(matrix @ whitening)
    # Each pass works at the size of the last one's largest breach, since tolerances are absolute.
    for _ in range(3):
        slack = (bound - matrix @ x) / norms
        rounding = 8 * RESOLUTION * (np.abs(bound) + abs(matrix) @ np.abs(x)) / norms
        if not (slack < -rounding).any():
            break
        unit = -slack.min()
        cost = np.minimum(slack / unit, 1e6)
        found = linprog(cost, np.ones((1, len(cost))), [1.0], rows.T, np.zeros(rows.shape[1]))
        if found.x is None:
            break
        x = x + unit * (whitening @ found.eqlin.marginals)
        if found.fun < 0 and is_ray(matrix, bound, found.x / norms):
            return found.x / norms, x
    return None, x


def is_ray(matrix: Matrix, bound: Array, guess: Array) -> bool:
    """Whether an exact Farkas ray lies near the guess, on the same rows."""
    used = np.flatnonzero(guess > 0)
    rows = matrix[used]
    rows = dense(rows[:, np.flatnonzero(abs(rows).sum(axis=0))])
    total = float(bound[used] @ guess[used])
    linear, zeros = np.append(np.zeros(rows.shape[1]), -total), np.zeros(len(used))
    system = Recession(np.column_stack([rows, bound[used]]), zeros, zeros + np.inf, linear)
    if total < 0 and system.is_interior(guess[used]):
        return True
    exact = balanced(rows, bound[used], guess[used])
    return exact is not None and exact.falling


def balanced(matrix: Array, bound: Array, guess: Array) -> Direction | None:
    """A y ≥ 0 near the guess with matrix'y = 0 exactly. It is ``falling`` if bound'y < 0."""
    stacked = np.vstack([matrix.T, np.eye(len(guess))])
    upper = np.append(np.full(matrix.shape[1], np.inf), np.zeros(len(guess)))
    return Recession(stacked, np.full(len(upper), -np.inf), upper, bound).checked(guess)


def without_rounding(left: Matrix, right: Matrix) -> Matrix:
    """left @ right, with 0 where the terms cancel to rounding, as two means of a constant do."""
    product = left @ right
    return product * (abs(product) > RESOLUTION * (abs(left) @ abs(right)))


def _products(matrix: Array, exact: Array) -> tuple[Array, Array]:
    """matrix @ exact with the right signs, and a bound on each entry's error."""
    vector = exact.astype(float)
    products = matrix @ vector
    errors = (len(vector) + 2) * EPS * (np.abs(matrix) @ np.abs(vector))
    doubtful = np.flatnonzero((np.abs(products) <= errors) & (errors > 0))
    rows, inverse = np.unique(matrix[doubtful], axis=0, return_inverse=True)
    values = [_fractions(row[row != 0]) @ exact[row != 0] for row in rows]
    products[doubtful] = np.array(values, float)[inverse.ravel()]
    return products, errors


def _orthogonal_to(basis: Array, row: Array) -> Array:
    """One step of Gaussian elimination: combinations of the basis on which the row is 0."""
    products = basis[:, row != 0] @ _fractions(row[row != 0])
    if not products.any():
        return basis
    pivot, moved = np.argmax(np.abs(products)), np.flatnonzero(products)
    basis[moved] -= np.outer(products[moved] / products[pivot], basis[pivot])
    return np.delete(basis, pivot, axis=0)


def _whitening(matrix: Array) -> tuple[Array, Array]:
    """T for which the rows of matrix @ T, at unit length, point all ways; and the null space.

    Each row counts alike, so one far row cannot flatten the others.
    """
    scale = 1 / _column_sizes(matrix)
    triangle = np.linalg.qr(_unit_rows(matrix * scale)[0], mode="r")
    _, singular, right = np.linalg.svd(triangle)
    rank = int((singular > 8 * RESOLUTION * singular.max(initial=0.0)).sum())
    return scale[:, None] * right[:rank].T / singular[:rank], scale[:, None] * right[rank:].T


def _column_sizes(matrix: Array) -> Array:
    return np.array([usual_size(column) or 1.0 for column in matrix.T])


def _unit_rows(matrix: Matrix) -> tuple[Matrix, Array]:
    norms = np.sqrt((matrix * matrix).sum(axis=1))
    norms = np.where(norms > 0, norms, 1.0)
    return sparse.diags_array(1 / norms) @ matrix, norms


def _centre(lower: Array, upper: Array, depth: float) -> Array:
    """The point nearest to 0 that is ``depth`` inside each interval, or else its middle."""
    inward = np.minimum((upper - lower) / 2, depth or 1.0)
    return np.clip(0.0, lower + inward, upper - inward)


def _finite(values: Array) -> Array:
    return values[np.isfinite(values)]
