"""What a fitted table shows of itself: each column's effect, and the choices that were made."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from convexreg import losses
from convexreg._analysis.parts import kernel_terms
from convexreg._analysis.posterior import has_posterior, require_level
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg._runtime.report import report, table
from convexreg.errors import InputError
from convexreg.estimators._table.fitted import FittedTable
from convexreg.kernels import Gaussian, Kernel, Matern
from convexreg.kernels.nystrom import Projected


def effects(fit: FittedTable, positions: list[int], level: float, classes: Any) -> pd.DataFrame:
    """The model along some columns, less its mean over their training values, with a band."""
    multiple = special.ndtri((1 + require_level(level)) / 2)
    if len(set(positions)) != len(positions) or len(positions) not in (1, 2):
        raise InputError("effects takes one column, or a pair of two different ones.")
    columns, spans = fit.inputs.columns, fit.inputs.spans
    grids = [columns[j].grid(fit.shares[j], alone=len(positions) == 1) for j in positions]
    sizes = [len(grid.values) for grid in grids]
    size = math.prod(sizes)
    require_memory(8.0 * size * (fit.inputs.width + 20), f"An effect at {size:,} points")
    indices = np.indices(sizes).reshape(len(grids), size)

    points = np.zeros((size, fit.inputs.width))
    for column, span, shares in zip(columns, spans, fit.shares, strict=True):
        points[:, span] = column.typical(shares)
    shares, ignorance = np.ones(size), np.zeros(size)
    for position, grid, index in zip(positions, grids, indices, strict=True):
        points[:, spans[position]] = grid.features[index]
        shares *= grid.shares[index] / (grid.shares.sum() or 1.0)
        own = np.broadcast_to(grid.ignorance, len(grid.values))
        ignorance += own[index] * fit.sensitivities[position]

    values = fit.values(points).reshape(size, -1)
    values -= shares @ values
    errors = np.full(values.shape, np.nan)
    if fit.has_bands and fit.posterior is not None:
        variances = fit.variance_scale * fit.posterior.centred_variances(points, shares)
        errors = np.sqrt(variances + ignorance[:, None])
    bands = {
        "effect": values,
        "lower": values - multiple * errors,
        "upper": values + multiple * errors,
    }
    frame = pd.DataFrame({name: each.T.ravel() for name, each in bands.items()})
    outputs = values.shape[1]
    if outputs > 1:
        name, labels = ("quantile", fit.quantiles) if classes is None else ("class", classes)
        frame.insert(0, name, np.repeat(labels, size))
    for number, (position, grid) in enumerate(zip(positions, grids, strict=True)):
        along = grid.values[np.tile(indices[number], outputs)]
        frame.insert(number, columns[position].name, along, allow_duplicates=True)
    return frame


def summary(fit: FittedTable, title: str) -> str:
    certificate, record = fit.model.certificate, fit.record
    assert certificate is not None
    fields: list[tuple[str, Any]] = [
        (f"held-out {record.measure}", _held_out(fit)),
        ("held out by", record.method),
        ("rows", f"{record.rows:,} distinct"),
    ]
    if record.outliers:
        rows_left_out = ", ".join(map(str, record.outliers[:10]))
        if len(record.outliers) > 10:
            rows_left_out += f" and {len(record.outliers) - 10:,} more"
        fields.append(("left out", f"row {rows_left_out}: y is far off (rows count from 0)"))
    fields += [
        ("loss", _loss(fit)),
        ("kernel", record.kernel),
        ("tuning", _tuning(fit)),
        ("lam", record.lam),
    ]
    if not math.isnan(record.freedom):
        fields.append(("degrees of freedom", f"{record.freedom:.1f}"))
    verdict = "certified optimal" if certificate.optimal else "NOT proved optimal"
    fields.append(("final problem", f"{verdict}, relative gap {certificate.relative_gap:.1e}"))
    if fit.inputs.shapes():
        note = "level beyond the training range; uncertainty is the unconstrained model's"
        fields.append(("shapes", note))
    return f"{report(title, fields)}\n\n{_columns(fit)}"


def kernel_description(kernel: Kernel) -> str:
    """Such as "Matérn 3/2 + 2 × linear, on 2,000 Nyström centres"."""
    if isinstance(kernel, Projected):
        return f"{kernel_description(kernel.kernel)}, on {len(kernel.rows):,} Nyström centres"
    counts = Counter(_family(term.subkernels()[-1]) for term in kernel_terms(kernel))
    parts = [name if count == 1 else f"{count} × {name}" for name, count in counts.items()]
    return " + ".join(parts) or "none, since no column varies"


def _held_out(fit: FittedTable) -> str:
    error, constant = fit.record.error, fit.record.constant_error
    if math.isnan(error):
        return f"unknown; a constant's is {constant:.4g}"
    verdict = "" if error < constant else ": the model is no better"
    return f"{error:.4g}, against {constant:.4g} for a constant{verdict}"


def _loss(fit: FittedTable) -> str:
    if isinstance(fit.loss, losses.Huber):
        return f"huber, knee at {fit.scale * fit.loss.delta:.3g}"
    if isinstance(fit.loss, losses.Pinball):
        return f"quantile, at {', '.join(f'{level:g}' for level in fit.quantiles)}"
    return type(fit.loss).__name__.lower()


def _family(kernel: Kernel) -> str:
    if isinstance(kernel, Matern):
        return f"Matérn {2 * kernel.nu:g}/2"
    return "Gaussian" if isinstance(kernel, Gaussian) else "linear"


def _tuning(fit: FittedTable) -> str:
    rows = fit.record.tuning_rows
    if not rows:
        return "none"
    if not has_posterior(fit.loss):
        return f"widths by REML on {rows:,} rows, lam by cross-validation"
    criterion = "REML" if fit.loss.quadratic else "Laplace's criterion"
    return f"{criterion} on {rows:,} rows"


def _columns(fit: FittedTable) -> str:
    header = ["column", "read as", "relevance"]
    relevances = fit.sensitivities / (fit.sensitivities.sum() or 1.0)
    rows = [
        [column.name, column.treatment(), f"{relevance:.1%}"]
        for column, relevance in zip(fit.inputs.columns, relevances, strict=True)
    ]
    freedoms = _column_freedom(fit)
    if freedoms.any():
        header.append("degrees of freedom")
        for row, span, freedom in zip(rows, fit.inputs.spans, freedoms, strict=True):
            row.append(f"{freedom:.1f}" if span else "")
    return table(header, rows)


def _column_freedom(fit: FittedTable) -> Array:
    """In an additive model, each column's share of the hat matrix's trace; otherwise zeros."""
    by_feature = np.zeros(fit.inputs.width)
    if fit.has_bands and fit.posterior is not None:
        terms = kernel_terms(fit.posterior.kernel)
        for term, freedom in zip(terms, fit.posterior.term_freedom(), strict=False):
            by_feature[min(term.columns_read(fit.inputs.width))] += freedom
    return np.array([by_feature[span].sum() for span in fit.inputs.spans])
