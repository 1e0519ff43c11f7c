"""The number that divides each row, so that all rows are in the units of the functions' values."""

import numpy as np
from scipy import sparse

from convexreg._compiler.rows import Rows
from convexreg._runtime.arrays import Array, usual_size

# Units are rounded to a power of 2 to this power. That is exact, and leaves ordinary rows alone.
_STEP = 8
_LARGEST_LOG = 200


@np.errstate(over="ignore")
def row_scales(rows: Rows, linear: Array, is_value: Array) -> Array:
    """Each row's largest coefficient of a value, or else of a variable, signed like its first.

    So y·f(x) becomes f(x), and the intercept's column is constant, as the fastest SMO needs. A row
    of variables alone is also taken out of their units, which are the user's choice.
    """
    argument, matrix = rows.argument, rows.argument.matrix
    filled = np.flatnonzero(argument.entry_counts)
    scales, has_value = np.ones(len(argument)), np.zeros(len(argument), bool)
    if not filled.size:
        return scales
    starts, sizes = matrix.indptr[filled], np.abs(matrix.data)
    of_values = np.maximum.reduceat(sizes * is_value[matrix.indices], starts)
    largest = np.where(of_values > 0, of_values, np.maximum.reduceat(sizes, starts))
    scales[filled] = np.copysign(largest, matrix.data[starts])
    if of_values.all():
        return scales
    has_value[filled] = of_values > 0
    scaled = argument.scaled(1 / np.abs(scales))
    entries = scaled.matrix[:, ~is_value].tocoo()
    constants = scaled.shift / (usual_size(scaled.shift[has_value]) or 1.0)
    slopes = rows.weight * scales * np.where(rows.softness > 0, argument.shift, 1.0)
    costs = linear[~is_value] / (usual_size(slopes[has_value & rows.is_loss]) or 1.0)
    own = _from_constants(entries, constants, rows.is_inequality, costs)
    logs = _log_units(entries, has_value, own).clip(-_LARGEST_LOG, _LARGEST_LOG)
    return scales * np.exp2(_STEP * np.round(logs / _STEP))


def _log_units(entries: sparse.coo_array, has_value: Array, own: Array) -> Array:
    """For each row, log₂ of its unit. A row with a value has 0.

    A variable takes its scale from the rows that have a unit, and passes it on to its other rows.
    One that this does not reach has its ``own``.
    """
    logs = np.log2(np.abs(entries.data))
    of_rows = np.where(has_value, 0.0, np.nan)
    of_columns = np.full(len(own), np.nan)
    for fallback in np.nan, own:
        of_columns = np.where(np.isnan(of_columns), fallback, of_columns)
        unknown = np.inf
        while np.isnan(of_rows).sum() < unknown:
            unknown = np.isnan(of_rows).sum()
            of_columns = _filled(of_columns, entries.col, logs - of_rows[entries.row])
            of_rows = _filled(of_rows, entries.row, logs - of_columns[entries.col])
    return np.nan_to_num(of_rows)


def _filled(known: Array, owners: Array, estimates: Array) -> Array:
    """Each NaN of ``known`` as the mean of its estimates, of which NaNs do not count."""
    counts = np.isfinite(estimates)
    totals = np.bincount(owners[counts], estimates[counts], len(known))
    numbers = np.bincount(owners[counts], minlength=len(known))
    return np.divide(totals, numbers, out=known.copy(), where=np.isnan(known) & (numbers > 0))


def _from_constants(
    entries: sparse.coo_array, constants: Array, is_inequality: Array, costs: Array
) -> Array:
    """For each variable, log₂ of its coefficient in a row whose constant is 1; NaN if it has none.

    Of several, it is as near to 0 as their range allows. ``constants`` are in units of the usual
    target, and the variables' linear ``costs`` in those of the usual slope.
    """
    beside = constants[entries.row] != 0
    rows, columns = entries.row[beside], entries.col[beside]
    logs = np.log2(np.abs(entries.data[beside])) - np.log2(np.abs(constants[rows]))
    # A bound such as 1e30 stands for none, so it makes a variable large only if that costs little.
    floors = np.log2(np.where(costs != 0, np.abs(costs), 1.0))
    has_room = is_inequality[rows] & (constants[rows] < 0)
    logs[has_room] = np.maximum(logs, floors[columns])[has_room]
    least, greatest = np.full((2, len(costs)), np.nan)
    np.fmin.at(least, columns, logs)
    np.fmax.at(greatest, columns, logs)
    return np.clip(0.0, least, greatest)
