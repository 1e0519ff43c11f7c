"""Several classes, as binary problems on subsets of one form's rows.

A code has a row for each class and a column for each binary problem. An entry is the class's label
in that problem, ±1, or 0 if the class takes no part. One against one has a column for each pair.

The binary problems are what the user declared, so the judge grades each on its own.
"""

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.nu import FIXED, Width
from convexreg._runtime.arrays import Array


def binary_problems(form: Form, code: Array) -> list[slice]:
    """The columns of the code that are solved together: all, if one factorization serves them."""
    linear = form.loss.quadratic and form.regularizer.strongly_convex and not form.constraints
    if code.all() and linear:
        return [slice(0, code.shape[1])]
    return [slice(column, column + 1) for column in range(code.shape[1])]


class BinaryProblems:
    """Splits a form by a code, and collects the solutions in LIBSVM's layout."""

    def __init__(self, form: Form, labels: Array, code: Array, width: Width = FIXED) -> None:
        """``labels`` gives each row of the form its row of the code."""
        self.width = width
        self.form = form
        self.labels = labels
        self.code = code
        #: For each class and binary problem, the column of ``coef`` that the problem fills.
        self._slots = np.cumsum(code != 0, axis=1) - 1
        #: For each row, its coefficient in each problem that its class takes part in.
        self.coef = np.zeros((form.rows, self._slots.max() + 1))
        self.offset = np.zeros((form.offset.basis.shape[1] + width.coefficients, code.shape[1]))

    def apply(self, columns: slice) -> Form:
        """The binary problem of one column, or of several that share all the rows."""
        rows = self._rows(columns)
        signs = self.code[:, columns].astype(float)
        return self.width.apply(self.form.on_rows(rows, signs.take(self.labels[rows], axis=0)))

    def invert(self, columns: slice, coef: Array, offset: Array) -> None:
        """Store the solution of ``apply(columns)``."""
        rows = self._rows(columns)
        self.coef[self._entries(rows, columns)] = coef[: len(rows)]
        self.offset[:, columns] = offset

    def store(self, rows: Array, columns: Array, coef: Array) -> None:
        """Store coefficients of many problems, each given with its row and its column."""
        self.coef[rows, self._slots[self.labels[rows], columns]] = coef

    def stored(self, columns: slice, part: Form) -> Candidate:
        """What is stored so far for the problem ``part``, as a start."""
        coef = self.coef[self._entries(self._rows(columns), columns)]
        return Candidate.of(part, coef, self.offset[:, columns], coef.copy())

    def rescale(self, factors: Array) -> None:
        """Multiply each problem's function by its factor."""
        own_columns = np.nonzero(self.code)[1].reshape(len(self.code), -1)
        self.coef *= factors[own_columns][self.labels]
        self.offset *= factors

    def _rows(self, columns: slice) -> Array:
        takes_part = self.code[:, columns.start] != 0
        return np.flatnonzero(takes_part.take(self.labels))

    def _entries(self, rows: Array, columns: slice) -> tuple[Array, Array]:
        return rows[:, None], self._slots[:, columns].take(self.labels[rows], axis=0)
