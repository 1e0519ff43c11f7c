"""A separable program as a ``Form``, and the way back.

The form's rows are the program's loss rows, and its one rule holds the constraints. Its offset is
the functions' offsets and then the variables. Its kernel is A·K·A' on row numbers; but where each
row is one value of one function, it is that function's own, and the form is a ``Problem``'s.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from convexreg._compiler.affine import Affine, NotSeparable, cleaned_vector
from convexreg._compiler.grams import Grams, SiteColumns
from convexreg._compiler.losses import weighted_loss
from convexreg._compiler.penalties import Penalty
from convexreg._compiler.rows import Rows, Separable
from convexreg._compiler.scales import row_scales
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.observations import Observations
from convexreg._form.offset_frame import OffsetFrame
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.memory import require_memory
from convexreg._shapes.rule import Rule
from convexreg.offsets.spaces import BoundOffset, Space, block_diagonal

# Each free variable is an equality of the dual, and the native solvers take few.
_MOST_FREE_VARIABLES, _MOST_VARIABLES = 300, 2000


class TooManyVariables(NotSeparable):
    def __init__(self, columns: Array) -> None:
        super().__init__(f"it has {len(columns):,} variables that are not slacks")
        self.columns = columns


@dataclass(frozen=True, eq=False)
class Standard:
    """The program's cost is unit·P + constant, where P is the form's objective."""

    form: Form
    unit: float
    constant: float
    program: Separable
    #: For each site of the form, the program's row, and what that row was divided by.
    rows: Array
    scales: Array
    #: The program's rows that became a penalty on the offset.
    penalty_rows: Array
    #: For each function: the matrix from the form's kernel coefficients to those of its sites.
    to_sites: tuple[sparse.csr_array, ...]
    #: The columns of x that end the form's offset, and each one's value for a coefficient of 1.
    variables: Array
    variable_units: Array

    def variable_values(self, offset: Array) -> Array:
        """x with the variables that the form's offset gives, and 0 elsewhere. Columns are kept."""
        x = np.zeros((len(self.program.linear), *offset.shape[1:]))
        own = offset[len(offset) - len(self.variables) :]
        x[self.variables] = (self.variable_units * own.T).T
        return x

    def slopes(self, candidate: Candidate, x: Array) -> Array:
        """The rows' ``Point.slopes`` at a candidate's dual point."""
        table = self.program.rows
        own = np.concatenate([-2 * candidate.lam * candidate.dual[:, 0], *candidate.multipliers])
        slopes = np.zeros(len(table) + 1)
        slopes[self.rows] = self.unit * own / self.scales
        squares = self.penalty_rows
        slopes[squares] = 2 * table.weight[squares] * table.argument.take(squares)(x)
        return slopes[:-1]

    def candidate(self, slopes: Array, offsets: Sequence[Array], x: Array) -> Candidate:
        """The form's candidate with these slopes, functions' offsets and variables."""
        form = self.form
        # The last row, if there is one, is the linear term or costs nothing.
        own = np.append(slopes, 1.0)[self.rows] * self.scales / self.unit
        of_losses = own[: form.rows, None] / form.weights
        dual = -form.dual_scale * np.clip(of_losses, *form.loss.slopes(form.y))
        multipliers = (own[form.rows :],) if form.constraints else ()
        offset = np.concatenate([*offsets, x[self.variables] / self.variable_units])[:, None]
        return Candidate.of(form, form.expand(dual, multipliers), offset, dual, multipliers)


def standard_form(
    program: Separable, functions: Sequence[SiteColumns], penalty: Penalty, grams: Grams
) -> Standard:
    variables = np.flatnonzero(program.is_variable)
    penalty_rows, curvatures = _penalized_variables(program, penalty)
    free = variables[curvatures[variables] == 0]
    if len(free) > _MOST_FREE_VARIABLES or len(variables) > _MOST_VARIABLES:
        raise TooManyVariables(variables)

    table, linear = _with_linear_row(program, penalty_rows, penalty)
    losses = np.flatnonzero(table.is_loss)
    losses = losses[np.argsort(table.curve[losses], kind="stable")]
    rows = np.concatenate([losses, np.flatnonzero(table.is_constraint)])
    chosen = table.take(rows)
    argument = chosen.argument
    scales = row_scales(chosen, program.linear, program.is_value)
    scales[len(losses) :] = np.abs(scales[len(losses) :])  # An inequality keeps its direction.
    matrix = argument.matrix.copy()
    matrix.data /= np.repeat(scales, argument.entry_counts)

    weighted = weighted_loss(table.take(losses), scales[: len(losses)])
    unit = float(weighted.weights.sum())
    y, weights = weighted.y[:, None], weighted.weights[:, None] / unit
    at_zero = abs(float((weights * weighted.loss.value(y, np.zeros(y.shape))).sum()))
    regularizer = penalty.regularizer(unit, at_zero if 0 < at_zero < math.inf else 1.0)

    combinations = [matrix[:, function.columns] for function in functions]
    kernel = grams.of(combinations, penalty.shares, len(losses), len(rows) == len(losses))
    if kernel.gram.rank == 0 and not weighted.loss.is_uniform:
        raise NotSeparable("it has no function with a kernel")
    basis, units = _offset_basis(functions, combinations, matrix[:, variables])
    lam = penalty.terms.lam or 1.0
    bound = _bound_offset(
        kernel.offset_space(basis),
        functions,
        penalty.shares,
        np.sqrt(curvatures[variables] / lam) * units,
        linear[variables] / lam * units,
    )
    frame = OffsetFrame.of(bound, basis, weights[:, 0])
    noise = max((function.unknown.space.noise for function in functions), default=EPS)
    observations = Observations(y, weights, kernel.gram, frame, noise=noise)

    rules = []
    count = len(rows) - len(losses)
    if count:
        own = slice(len(losses), None)
        sites = Sites(np.arange(len(rows), dtype=float)[own, None])
        limits = -argument.shift[own] / scales[own]
        identity = sparse.eye_array(count, format="csr")
        rules.append(Rule(sites, identity, limits, table.is_equality[rows[own]]))
    form = Form(observations, weighted.loss, kernel.regularizer(regularizer), tuple(rules))
    to_sites = tuple(
        sparse.csr_array(each.T * (1 / share if share else 0.0))
        for each, share in zip(combinations, penalty.shares, strict=True)
    )
    constant = program.constant + weighted.constant
    return Standard(
        form, unit, constant, program, rows, scales, penalty_rows, to_sites, variables, units
    )


def _penalized_variables(program: Separable, penalty: Penalty) -> tuple[Array, Array]:
    """The rows that are squares of one variable, and each column's coefficient of its square."""
    table, size = program.rows, len(program.linear)
    matrix = table.argument.matrix
    alone = (table.argument.entry_counts == 1) & (table.argument.shift == 0)
    rows = np.flatnonzero(table.is_square & alone & penalty.is_squared)
    columns = matrix.indices[matrix.indptr[rows]]
    # The standard form has no linear term in the penalized part of its offset.
    kept = program.is_variable[columns] & (program.linear[columns] == 0)
    rows, columns = rows[kept], columns[kept]
    curvatures = table.weight[rows] * matrix.data[matrix.indptr[rows]] ** 2
    return rows, np.bincount(columns, curvatures, minlength=size)


def _with_linear_row(program: Separable, dropped: Array, penalty: Penalty) -> tuple[Rows, Array]:
    """The rows, with a last one for the linear term; and the part that the offset takes instead."""
    in_row = program.linear * (program.is_value | (not penalty.is_squared))
    table = program.rows.changed(dropped, weight=0.0)
    slope = float(in_row.any())
    # A form needs a row, so a program with constraints alone gets one that costs nothing.
    if slope or not table.is_loss.any():
        argument = Affine(sparse.csr_array(in_row[None]), np.zeros(1))
        table = Rows.stacked([table, Rows.of(argument, 1.0, slope, slope)])
    return table, program.linear - in_row


def _offset_basis(
    functions: Sequence[SiteColumns],
    combinations: Sequence[sparse.csr_array],
    of_variables: sparse.csr_array,
) -> tuple[Array, Array]:
    """The offset's functions at the rows, and the powers of two by which variables were scaled."""
    rows, count = of_variables.shape
    count += sum(function.unknown.frame.basis.shape[1] for function in functions)
    require_memory(48.0 * rows * count, f"Fitting {count:,} variables to {rows:,} rows")
    parts = []
    for function, matrix in zip(functions, combinations, strict=True):
        basis = function.unknown.frame.basis
        parts.append(cleaned_vector(matrix @ basis, abs(matrix) @ np.abs(basis)))
    columns = of_variables.toarray()
    largest = np.abs(columns).max(axis=0)
    units = np.ldexp(1.0, 1 - np.frexp(np.where(largest > 0, largest, 1.0))[1])
    return np.hstack([*parts, columns * units]), units


def _bound_offset(
    space: Space, functions: Sequence[SiteColumns], shares: Array, roots: Array, linear: Array
) -> BoundOffset:
    """The space with the functions' own penalties, and these coefficients for the variables."""
    offsets = [function.unknown.space.offset for function in functions]
    pairs = list(zip(offsets, shares, strict=True))
    root = block_diagonal(
        [*(math.sqrt(share) * each.root for each, share in pairs), np.diag(roots)]
    )
    linear = np.concatenate([*(share * each.linear for each, share in pairs), linear])
    noise = max((each.noise for each in offsets), default=0.0)
    return BoundOffset(space, root[root.any(axis=1)], linear, noise)
