"""The Gram matrix of a packed dual vector: each output's rows, and then the rules' rows."""

from typing import Any

import numpy as np

from convexreg._arrays import Array
from convexreg._memory import require_memory
from convexreg.form.standard import Form


class PackedGram:
    """Outputs meet only in the rules' rows, which are few and are held whole."""

    cheap = True

    def __init__(self, form: Form) -> None:
        self.gram, self.outputs, self.first_rule = form.gram, form.outputs, form.y.size
        count = sum(len(rule.bound) for rule in form.rules)
        self.size = self.first_rule + count
        what = f"Imposing {count:,} constraints on {form.rows:,} rows"
        require_memory(32.0 * count * form.size * form.outputs, what, "Impose fewer")
        # Each rule row stands for a function: find its values at all the sites.
        borders = []
        for rule in form.rules:
            coef = rule.matrix.T.toarray().reshape(form.outputs, len(rule.sites), -1)
            values = [
                np.vstack([sites.apply(form.kernel, rule.sites, each) for each in coef])
                for sites in form.sites
            ]
            seen = [other.matrix @ at for other, at in zip(form.rules, values[1:], strict=True)]
            borders.append(np.vstack([values[0], *seen]).T)
        #: The rules' rows of the matrix.
        self.border = np.vstack(borders)
        squares = np.maximum(self.border[:, self.first_rule :].diagonal(), 0.0)
        self.reach = np.concatenate([np.tile(form.gram.reach, form.outputs), np.sqrt(squares)])

    def block(self, rows: Array, columns: Array | None, dtype: Any) -> Array:
        columns = np.arange(self.size) if columns is None else columns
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

    def product(self, rows: Array | None, columns: Array, coef: Array, dtype: Any) -> Array:
        spread = np.zeros(self.size)
        spread[columns] = coef
        values = spread[self.first_rule :] @ self.border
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
