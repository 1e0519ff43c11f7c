"""A form on some of its rows: a fold, or a pair of classes."""

from dataclasses import replace

import numpy as np

from convexreg._core.form import Form
from convexreg._core.gram import Gram
from convexreg._core.offset_frame import OffsetFrame
from convexreg._runtime.arrays import Array


def on_rows(form: Form, rows: Array, y: Array, gram: Gram | None = None) -> Form:
    """The form without the other rows' terms, and with targets y.

    The weights and lam stay as they are, and so C does too.
    """
    if len(rows) == form.rows:
        return replace(form, y=y, gram=gram or form.gram)
    frame, weights = form.offset, form.weights.take(rows, axis=0)
    basis = frame.basis.take(np.append(rows, np.arange(form.rows, form.size)), axis=0)
    if (
        frame.is_intercept and not form.constraints
    ):  # It needs rescaling only, and no factorization.
        unit = float(weights.sum() * frame.normals[0, 0] ** 2) ** -0.5
        normals, absorbed = unit * frame.normals[: len(rows)], frame.absorbed[: len(rows)]
        free, rhs = unit * frame.free, unit * frame.rhs
        frame = replace(frame, basis=basis, free=free, normals=normals, absorbed=absorbed, rhs=rhs)
    else:
        frame = OffsetFrame.of(frame.bound, basis, weights[:, 0])
    return replace(form, y=y, weights=weights, gram=gram or form.gram.on_rows(rows), offset=frame)
