"""The matrix K of a dual program, as an operator: with the constraints' rows, or rescaled."""

from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from convexreg._form.form import Form
from convexreg._formulas.formula import BLOCK_ENTRIES
from convexreg._gram.operator import Gram
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array, blocks
from convexreg._runtime.memory import require_memory
from convexreg._shapes.rule import Rule


class Entries(Protocol):
    """What the dual solvers read of a ``Gram``. None stands for all rows or columns."""

    def block(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array: ...

    def product(
        self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike
    ) -> Array: ...


def gram_of(form: Form) -> "Gram | PackedGram":
    """K for a packed dual vector: each output's rows, and then the constraints' rows."""
    if not form.constraints:
        return form.gram
    points = [sites.points for sites in form.sites]
    plain = form.outputs == 1 and all(isinstance(each, np.ndarray) for each in points)
    if plain and all(map(_bounds_values, form.constraints)):
        return Gram.of(form.kernel, np.vstack(points))
    return PackedGram(form)


def _bounds_values(rule: Rule) -> bool:
    """Whether each of the rule's rows is the value at one site, just as a training row is."""
    size = len(rule.sites)
    if rule.sites.partial.order or rule.matrix.shape != (size, size):
        return False
    return not (sparse.csr_array(rule.matrix) - sparse.eye_array(size)).count_nonzero()


class ScaledGram:
    """diag(units)·K·diag(units)."""

    def __init__(self, matrix: Entries, units: Array) -> None:
        self.matrix = matrix
        self.units = units

    def block(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        entries = self.matrix.block(rows, columns, dtype)
        entries *= self._units(rows).astype(dtype)[:, None]
        entries *= self._units(columns).astype(dtype)
        return entries

    def product(self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike) -> Array:
        values = self.matrix.product(rows, columns, coef * self.units[columns], dtype)
        return self._units(rows) * values

    def _units(self, rows: Array | None) -> Array:
        return self.units if rows is None else self.units[rows]


class PackedGram:
    """K for a packed dual vector: a block for each output, bordered by the constraints' rows.

    The border is held whole, and is the only part that couples the outputs.
    """

    def __init__(self, form: Form) -> None:
        self.gram, self.outputs, self.first_rule = form.gram, form.outputs, form.y.size
        count = sum(len(rule.bound) for rule in form.constraints)
        self.size = self.first_rule + count
        what = f"Imposing {count:,} constraints on {form.rows:,} rows"
        require_memory(32.0 * count * form.size * form.outputs, what, "Impose fewer")
        # Each rule row stands for a function: find its values at all the sites.
        borders = []
        for rule in form.constraints:
            values = [_values(form, rule, sites) for sites in form.sites]
            seen = [
                other.matrix @ at for other, at in zip(form.constraints, values[1:], strict=True)
            ]
            borders.append(np.vstack([values[0], *seen]).T)
        #: The rules' rows of the matrix.
        self.border = np.vstack(borders)
        # Term by term, since a row's rounding errors are those of its terms, which may cancel.
        site_norms = [np.tile(form.norms[span], form.outputs) for span in form.spans]
        summed = [
            abs(rule.matrix) @ at for rule, at in zip(form.constraints, site_norms[1:], strict=True)
        ]
        self.norms = np.concatenate([site_norms[0], *summed])

    def block(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        rows, columns = (np.arange(self.size) if side is None else side for side in (rows, columns))
        entries = np.zeros((len(rows), len(columns)), dtype)
        (*row_groups, rule_rows), (*column_groups, rule_columns) = map(
            self._groups, (rows, columns)
        )
        for left, right in zip(row_groups, column_groups, strict=True):
            if left.size and right.size:
                numbers = rows[left] % self.gram.size, columns[right] % self.gram.size
                entries[np.ix_(left, right)] = self.gram.block(*numbers, dtype)
        entries[rule_rows] = self.border[np.ix_(rows[rule_rows] - self.first_rule, columns)]
        entries[:, rule_columns] = self.border[
            np.ix_(columns[rule_columns] - self.first_rule, rows)
        ].T
        return entries

    def product(self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike) -> Array:
        spread = np.zeros(self.size)
        spread[columns] = coef
        moved = columns[columns >= self.first_rule]
        values = spread[moved] @ self.border[moved - self.first_rule]
        values[self.first_rule :] = self.border @ spread
        for output, group in enumerate(self._groups(columns)[:-1]):
            if group.size:
                part = self.gram.product(None, columns[group] % self.gram.size, coef[group], dtype)
                values[output * self.gram.size : (output + 1) * self.gram.size] += part
        return values if rows is None else values[rows]

    def _groups(self, numbers: Array) -> list[Array]:
        """The positions in ``numbers`` of each output's rows, and last of the rules' rows."""
        owner = np.minimum(numbers // self.gram.size, self.outputs)
        return [np.flatnonzero(owner == output) for output in range(self.outputs + 1)]


def _values(form: Form, rule: Rule, sites: Sites) -> Array:
    """K between the sites and the rule's rows: a column for each row, with outputs stacked."""
    count = len(rule.sites)
    mixes = [rule.matrix[:, t * count : (t + 1) * count] for t in range(form.outputs)]
    values = np.empty((form.outputs, len(sites), len(rule.bound)))
    for part in blocks(len(sites), 4 * BLOCK_ENTRIES // count):
        gram = rule.sites.gram(form.kernel, sites.take(part))
        for output, mix in enumerate(mixes):
            values[output, part] = (mix @ gram).T
    return values.reshape(-1, len(rule.bound))
