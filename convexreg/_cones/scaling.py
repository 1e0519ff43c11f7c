"""Units for each variable and each row of a cone program.

A solver's tolerances are relative to the largest entries of its data, and its own equilibration
spans only a few powers of ten. So we estimate each variable's size, divide each row by its largest
term, and move each curved cone, by one of its automorphisms, to where its entries are alike.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from convexreg._cones.program import ConeProgram, Cones, rescaled
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import spans_of

# Tolerances are relative only for an objective above 1, so it is put this far above.
_HEADROOM = 64.0
# Beside a constraint's entry, the weight of a cost's, and of a limit that x = 0 already meets.
_COST_WEIGHT, _IDLE_WEIGHT = 1e-2, 1e-4
_REWEIGHTINGS = 4
# A variable that came out as 0 keeps this share of its earlier unit.
_LEAST_SHRINKAGE = 1e-2


@dataclass(frozen=True, eq=False)
class Units:
    """What the solver sees as 1: in each variable, and in the objective."""

    variables: Array
    objective: float

    @classmethod
    def estimated(cls, program: ConeProgram, groups: Array, objective: float = 0.0) -> "Units":
        """Units estimated from the program's data. The variables of one group share a unit.

        A positive ``objective`` caps the objective's unit.
        """
        variables = _estimated_sizes(program, groups)
        linear = np.abs(program.c) * variables
        terms = linear if linear.any() else program.P.diagonal() * variables**2
        typical = float(np.median(terms[terms > 0])) if terms.any() else _HEADROOM
        objective = min(objective, typical) if objective > 0 else typical
        return cls(variables, objective / _HEADROOM)

    def around(self, x: Array, objective: float) -> "Units":
        """New units, from the size of a solution that was found in these."""
        largest = min(float(np.abs(x / self.variables).max()), 1.0) or 1.0
        variables = np.maximum(np.abs(x), _LEAST_SHRINKAGE * largest * self.variables)
        return Units(variables, max(abs(objective) / _HEADROOM, 1e-9 * self.objective))


@dataclass(frozen=True, eq=False)
class ScaledProgram:
    """A ``program`` in other units, and the way back from its solutions."""

    program: ConeProgram
    units: Units
    #: The matrices that were applied to the rows, in order.
    row_maps: tuple[sparse.csr_array, ...] = ()

    @classmethod
    def as_written(cls, program: ConeProgram) -> "ScaledProgram":
        return cls(program, Units(np.ones(len(program.c)), 1.0))

    @classmethod
    def of(cls, original: ConeProgram, units: Units, *, ordered: bool = True) -> "ScaledProgram":
        """Rescale a program. ``ordered`` says that its curved cones are in Clarabel's order."""
        units = Units(_power_of_two(units.variables), float(_power_of_two(units.objective)))
        rotation, columns = original.cones.rotation, units.variables
        # One map at a time: their product would lose the smaller of p and q to rounding.
        A, b = rescaled(rotation @ original.A, columns=columns), rotation @ original.b
        terms = np.abs(b)
        np.maximum.at(terms, _row_numbers(A), np.abs(A.data))
        rows = _row_map(original.cones, terms, ordered)
        program = ConeProgram(
            rescaled(original.P, rows=columns / units.objective, columns=columns),
            original.c * units.variables / units.objective,
            original.constant / units.objective,
            rotation @ (rows @ A),
            rotation @ (rows @ b),
            original.cones,
        )
        return cls(program, units, (rotation, rows, rotation))

    def original_primal(self, x: Array) -> Array:
        return self.units.variables * x

    def original_dual(self, z: Array) -> Array:
        for matrix in reversed(self.row_maps):
            z = np.bincount(matrix.indices, matrix.data * z[_row_numbers(matrix)], len(z))
        return self.units.objective * z


def _row_map(cones: Cones, terms: Array, ordered: bool) -> sparse.csr_array:
    """The map of the rotated rows that keeps each cone, and takes these sizes to about 1."""
    own = _power_of_two(np.where(terms > 0, terms, 1.0))
    units = own.copy()
    for rows in cones.curved:
        largest = terms[rows].max(axis=1, keepdims=True)
        units[rows] = _power_of_two(np.where(largest > 0, largest, 1.0))
    for rows in (each for each in cones.soc if each.shape[1] > 2):
        # p·q ≥ ‖x‖² survives any units of p and q whose product is the square of the unit of x.
        p, q = own[rows[:, :2].T]
        ratio = _power_of_two(np.sqrt(p / q))
        middle = _power_of_two(np.maximum(terms[rows[:, 2:]].max(axis=1), p / ratio))
        units[rows] = middle[:, None]
        units[rows[:, 0]] *= ratio
        units[rows[:, 1]] /= ratio
    for rows in (each for each in cones.soc if each.shape[1] > 1):
        units[rows[:, :2]] *= 2  # Rotating there and back doubles them.
    every = np.arange(len(units))
    if not ordered:
        return sparse.csr_array((1 / units, (every, every)), (len(units),) * 2)
    # X ⪰ 0 survives D·X·D, for any positive diagonal D.
    i, j, between = cones.off_diagonal.T
    roots = _power_of_two(np.sqrt(own))
    units[i], units[j], units[between] = roots[i] ** 2, roots[j] ** 2, roots[i] * roots[j]
    # y·exp(x/y) ≤ z survives any unit k·y of z, if x becomes x − y·log k.
    x, y, z = cones.exp.T
    units[x] = units[y] = own[y]
    units[z] = own[z]
    entries = np.append(1 / units, -np.log(own[z] / own[y]) / own[y])
    positions = np.append(every, x), np.append(every, y)
    return sparse.csr_array((entries, positions), (len(units),) * 2)


class _Equations(NamedTuple):
    """Σ_k factors[k]·(unknown number unknowns[k]) + log(entries) = 0, once for each entry."""

    unknowns: tuple[Array, ...]
    factors: tuple[float, ...]
    entries: Array
    weight: Array | float = 1.0


def _estimated_sizes(program: ConeProgram, groups: Array) -> Array:
    """Sizes at which the terms of each row, and of the cost, are about equal.

    This is Curtis and Reid's scaling: least squares on the entries' logarithms, whose result does
    not depend on the units that the data came in. The unknowns are the log size of each group of
    variables, of each row, and of the cost. Entries that stay small are then weighted down.
    """
    cones, count = program.cones, int(groups.max()) + 1
    A = cones.rotation @ program.A
    # The constructor adds up the entries that fall on one group.
    squares = sparse.csr_array((A.data**2, (_row_numbers(A), groups[A.indices])), A.shape)
    b = cones.rotation @ program.b
    idle = np.zeros(len(b), bool)
    idle[cones.nonneg] = b[cones.nonneg] > 0

    row_of = np.arange(len(b))
    for rows in cones.curved:
        row_of[rows] = rows[:, -1:]
    for rows in cones.soc:
        row_of[rows[:, :2]] = rows[:, :2]
    row_of[cones.off_diagonal] = cones.off_diagonal
    row_of[cones.exp[:, :2]] = cones.exp[:, :1]
    row, cost = count + row_of, np.full(len(groups), count + len(b))

    blocks = [
        _Equations((squares.indices, row[_row_numbers(squares)]), (1, -1), np.sqrt(squares.data)),
        _Equations((row,), (-1,), np.abs(b), np.where(idle, _IDLE_WEIGHT, 1.0)),
        _Equations((groups, cost), (1, -1), np.abs(program.c), _COST_WEIGHT),
        _Equations((groups, cost), (2, -1), program.P.diagonal(), _COST_WEIGHT),
    ]
    # In p·q ≥ x², the sizes of p and q multiply to that of x².
    products = [rows[:, :3] for rows in cones.soc if rows.shape[1] > 2]
    p, q, x = np.vstack([*products, cones.off_diagonal]).T
    blocks.append(_Equations((row[p], row[q], row[x]), (1, 1, -2), np.ones(len(p))))
    return np.exp(_reweighted_least_squares(blocks, count + len(b) + 1)[groups])


def _reweighted_least_squares(blocks: list[_Equations], size: int) -> Array:
    """The unknowns. An equation counts for less if its entry comes out far below 1."""
    entries = np.concatenate([block.entries for block in blocks])
    weights = np.concatenate([np.full(len(block.entries), block.weight) for block in blocks])
    # A table of each equation's three unknowns and factors, padded with zeros.
    unknowns, factors = np.zeros((len(entries), 3), int), np.zeros((len(entries), 3))
    for block, span in zip(blocks, spans_of(len(each.entries) for each in blocks), strict=True):
        unknowns[span, : len(block.factors)] = np.column_stack(block.unknowns)
        factors[span, : len(block.factors)] = block.factors
    kept = (entries > 0) & (entries < np.inf)
    unknowns, factors, weights = unknowns[kept], factors[kept], weights[kept]
    logs = np.log(entries[kept])

    # The normal matrix keeps its pattern, so only its entries are computed in the loop.
    products = factors[:, :, None] * factors[:, None, :]
    equation, first, second = np.nonzero(products)
    products, every = products[equation, first, second], np.arange(size)
    cells = size * unknowns[equation, first] + unknowns[equation, second]
    cells, slots = np.unique(np.append(cells, (size + 1) * every), return_inverse=True)
    normal = sparse.csc_array((np.ones(len(cells)), np.divmod(cells, size)[::-1]), (size, size))

    residuals = np.zeros(len(logs))
    for _ in range(_REWEIGHTINGS):
        own = weights / (1 + np.minimum(residuals, 0.0) ** 2)
        normal.data = np.bincount(slots, np.append(own[equation] * products, np.full(size, 1e-11)))
        moments = np.bincount(unknowns.ravel(), (factors * (own * logs)[:, None]).ravel(), size)
        # It is positive definite. SuperLU's default, unsymmetric ordering fills in a hundredfold.
        factor = splu(normal, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        solution = factor.solve(-moments)
        residuals = (factors * solution[unknowns]).sum(axis=1) + logs
    return solution


def _row_numbers(matrix: sparse.csr_array) -> Array:
    """Of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _power_of_two(sizes: Array | float) -> Array:
    """The nearest power of two, by which scaling is exact."""
    return np.exp2(np.round(np.log2(np.clip(sizes, 1e-100, 1e100))))
