"""The Nyström kernel in a form: its Gram matrix, and its models under the full kernel."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._gram.operator import Gram
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError
from convexreg.kernels.nystrom import Projected, centre_rows


class ProjectedGram(Gram):
    """The Gram matrix of a Nyström kernel, whose entries are products of features."""

    def hold_if_room(self, share: float) -> None:
        """Keep the matrix only if so many rows are centres that products through them cost more."""
        if 4 * self.rank > self.size:
            super().hold_if_room(share)

    def _compute(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        left, right = self._points(rows), self._points(columns)
        count = left.shape[0] + right.shape[0]
        require_memory(
            16.0 * count * self.rank,
            f"Holding {self.rank:,} Nyström features of {count:,} rows",
            'Use solver="auto" with a built-in loss and no constraints, which streams',
        )
        return self.kernel.gram(left, right).astype(dtype, copy=False)


def on_centres(form: Form, candidate: Candidate) -> Candidate:
    """A Nyström candidate with its coefficients moved onto the centres, if those are rows."""
    if not isinstance(form.kernel, Projected) or candidate.coef[form.rows :].any():
        return candidate
    rows = centre_rows(form.kernel, form.gram.X)
    if (rows < 0).any() or np.isin(np.flatnonzero(candidate.coef.any(axis=1)), rows).all():
        return candidate
    return replace(candidate, coef=_centres_coef(form, candidate))


def through_centres(form: Form, values: Array, coef: Array) -> Array:
    """Coefficients on the Nyström centres for the function that has these values at the rows.

    ``coef`` describes the same function, and is returned if there are no such centres. Under
    constraints its terms can cancel to few digits, so the values are the safer source.
    """
    kernel = form.kernel
    rows = centre_rows(kernel, form.gram.X)
    if not isinstance(kernel, Projected) or (rows < 0).any():
        return coef
    moved = np.zeros(coef.shape)
    moved[rows] = linalg.cho_solve((kernel.factor, True), values[rows])
    return moved


def under_full_kernel(solved: Form, found: Candidate, form: Form) -> Candidate | None:
    """A Nyström model and its dual point as a candidate for ``form``, which has the full kernel.

    None if the two kernels are not of those kinds. Grading it takes one pass over the Gram matrix.
    """
    if not solved.kernel.has_centres or form.kernel.has_centres:
        return None
    kernel = cast(Projected, solved.kernel)
    alike = solved.y.shape == form.y.shape and len(found.offset) == len(form.offset.free)
    if form.kernel != kernel.kernel or form.constraints or solved.constraints or not alike:
        raise InputError(
            f"This solution approximates {kernel.kernel!r}. To grade it against that kernel, "
            "declare the same rows, weights and offset with it, and no constraints."
        )
    if (centre_rows(kernel, form.gram.X) < 0).any():
        raise InputError(
            "This solution's centres are not rows of this problem. Declare it on the same X."
        )
    dual = found.dual * (found.lam / form.lam)
    return Candidate.of(form, _centres_coef(solved, found), found.offset, dual)


def _centres_coef(form: Form, candidate: Candidate) -> Array:
    """A coefficient for each row: the model's own on the centres, and 0 on the others."""
    coef = np.zeros(candidate.coef.shape)
    coef[cast(Projected, form.kernel).rows] = (
        form.function(candidate.coef, candidate.offset).terms[0].coef
    )
    return coef
