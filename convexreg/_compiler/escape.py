"""A direction of escape, sought in the rows as they were written.

Eliminating a slack can split a term that is flat on one side into a linear term and a hinge. Their
slopes then cancel only to rounding, which hides the direction from the form's recession test.
"""

import numpy as np
from scipy import linalg

from convexreg._compiler.compiler import Compiled
from convexreg._cones.witnesses.linear import Recession, without_rounding
from convexreg._form.row_losses import Curve
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import split_into

# The search is dense in all the variables, slacks included.
_MOST_ENTRIES = 1e6


def escape_as_written(compiled: Compiled) -> tuple[list[Array], Array] | None:
    """Moves of the offsets and of x that lower a smooth term forever, and raise no other."""
    written, unknowns = compiled.written, compiled.compiler.program.unknowns
    offsets = [unknown.space.offset for unknown in unknowns]
    rows, count = written.rows.take(written.rows.weight > 0), int(written.is_variable.sum())
    if len(written.linear) * count + len(rows) * count > _MOST_ENTRIES:
        return None
    if any(offset.linear.any() or offset.noise for offset in offsets):
        return None
    # The unknowns are the offsets' coefficients, and then the variables.
    to_x = linalg.block_diag(*(each.frame.basis[each.index] for each in unknowns), np.eye(count))
    penalized = linalg.block_diag(*(offset.root for offset in offsets), np.zeros((0, count)))
    held = np.full(len(penalized), np.inf)
    is_smooth = rows.curve != Curve.NONE
    rate = Recession(
        np.vstack([without_rounding(rows.argument.matrix, to_x), penalized]),
        np.append(np.where(is_smooth, 0.0, rows.lower), -held),
        np.append(np.where(is_smooth, np.inf, rows.upper), held),
        without_rounding(written.linear, to_x),
    )
    is_smooth = np.pad(is_smooth, (0, len(held)))
    found = rate.level_direction(is_smooth)
    if not (found and found.moves[is_smooth].any()):
        return None
    sizes = [offset.space.size for offset in offsets]
    return split_into(found.vector[: sum(sizes)], sizes), to_x @ found.vector
