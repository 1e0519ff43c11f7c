"""What a fitted table shows of itself: each column's effect, and the choices that were made."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from convexreg._analysis.parts import kernel_terms
from convexreg._analysis.posterior import require_level
from convexreg._runtime.arrays import Array
from convexreg._runtime.report import report, table
from convexreg.errors import InputError
from convexreg.estimators._table.fitted import Fitted
from convexreg.kernels import Gaussian, Matern, Nystrom

# Points along one column, and along each of two.
_GRID_SIZES = {1: 100, 2: 30}
_SHUFFLED_ROWS = 500


def effects(fit: Fitted, positions: list[int], level: float, classes: Any) -> pd.DataFrame:
    """The model along some columns, less its mean over their training values, with a band."""
    multiple = special.ndtri((1 + require_level(level)) / 2)
    if len(set(positions)) != len(positions) or len(positions) not in _GRID_SIZES:
        raise InputError("effects takes one column, or a pair of two different ones.")
    columns, spans = fit.inputs.columns, fit.inputs.spans
    typical, grids = np.zeros(fit.inputs.width), []
    for column, span in zip(columns, spans, strict=True):
        typical[span] = column.typical(fit.X[:, span])
    for position in positions:
        grids.append(columns[position].grid(fit.X[:, spans[position]], _GRID_SIZES[len(positions)]))
    shape = [len(shown) for shown, _, _ in grids]
    index = np.array(list(product(*map(range, shape))))
    points = np.tile(typical, (len(index), 1))
    for position, (_, encodings, _), along in zip(positions, grids, index.T, strict=True):
        points[:, spans[position]] = encodings[along]
    nearest = np.array([each for _, _, each in grids])
    seen = (nearest >= 0).all(axis=0)
    shares = np.bincount(
        np.ravel_multi_index(nearest[:, seen], shape), fit.weights[seen], len(index)
    )
    shares = shares / (shares.sum() or 1.0)

    values = fit.values(points).reshape(len(points), -1)
    values -= shares @ values
    errors = np.full(values.shape, np.nan)
    for output, covariance in enumerate(fit.posterior.covariances(points) if fit.has_bands else ()):
        with_mean = covariance @ shares
        variances = covariance.diagonal() - 2 * with_mean + shares @ with_mean
        errors[:, output] = fit.widening * np.sqrt(variances.clip(0))
    outputs = values.shape[1]
    lower, upper = values - multiple * errors, values + multiple * errors
    bands = {"effect": values, "lower": lower, "upper": upper}
    frame = pd.DataFrame({name: each.T.ravel() for name, each in bands.items()})
    if outputs > 1:
        frame.insert(0, "class", np.repeat(classes, len(points)))
    for place, (position, (shown, _, _)) in enumerate(zip(positions, grids, strict=True)):
        along = shown[np.tile(index[:, place], outputs)]
        frame.insert(place, columns[position].name, along, allow_duplicates=True)
    return frame


def summary(fit: Fitted, title: str) -> str:
    certificate, rows = fit.model.certificate, len(fit.y)
    assert certificate is not None
    verdict = "certified optimal" if certificate.optimal else "NOT proved optimal"
    fields = [
        ("rows", f"{rows:,} distinct"),
        ("loss", _loss(fit)),
        ("kernel", _kernel(fit)),
        ("tuning", _tuning(fit)),
        ("lam", fit.lam),
        ("final problem", f"{verdict}, relative gap {certificate.relative_gap:.1e}"),
    ]
    if fit.has_bands:
        fields.insert(-1, ("degrees of freedom", f"{fit.posterior.freedom.sum():.1f}"))
    if fit.inputs.shapes():
        bands = "; bands and degrees of freedom are the unconstrained model's" * fit.has_bands
        fields.append(("shapes", f"level beyond the training range{bands}"))
    return f"{report(title, fields)}\n\n{_columns(fit)}"


def _loss(fit: Fitted) -> str:
    name = type(fit.loss).__name__.lower()
    return (
        f"{name}, knee at {fit.scale * knee:.3g}"
        if (knee := getattr(fit.loss, "delta", 0))
        else name
    )


def _kernel(fit: Fitted) -> str:
    kernel = fit.kernel
    if kernel is None:
        return "none, since no column varies"
    inner = kernel.kernel if isinstance(kernel, Nystrom) else kernel
    names = [_family(term.subkernels()[-1]) for term in kernel_terms(inner)]
    shown = " + ".join(f"{names.count(n)} × {n}".removeprefix("1 × ") for n in dict.fromkeys(names))
    return f"{shown}, on {kernel.rank:,} Nyström centres" if isinstance(kernel, Nystrom) else shown


def _family(kernel: Any) -> str:
    if isinstance(kernel, Matern):
        return f"Matérn {2 * kernel.nu:g}/2"
    return "Gaussian" if isinstance(kernel, Gaussian) else "linear"


def _tuning(fit: Fitted) -> str:
    if fit.kernel is None:
        return "none"
    if not fit.has_bands:
        return f"widths by REML on {fit.tuning_rows:,} rows, lam by cross-validation"
    criterion = "REML" if fit.posterior.likelihood.quadratic else "Laplace's criterion"
    return f"{criterion} on {fit.tuning_rows:,} rows"


def _columns(fit: Fitted) -> str:
    inputs = fit.inputs
    freedoms: dict[tuple[int, ...], float] = {}
    if fit.has_bands and len(inputs.terms) > 1:
        for (term, _), own in zip(
            inputs.term_kernels(fit.X), fit.posterior.term_freedom(), strict=True
        ):
            freedoms[term] = freedoms.get(term, 0.0) + own
    rows = []
    for position, (column, share) in enumerate(zip(inputs.columns, _relevance(fit), strict=True)):
        own = [
            f"{value:.1f}" + "*" * (len(t) > 1) for t, value in freedoms.items() if position in t
        ]
        rows.append([column.name, column.treatment(), f"{share:.1%}", ", ".join(own)])
    shown = 4 if freedoms else 3
    header = ["column", "read as", "relevance", "degrees of freedom"][:shown]
    note = "\n* of the joint term that holds the column" * any(len(t) > 1 for t in freedoms)
    return table(header, [row[:shown] for row in rows]) + note


def _relevance(fit: Fitted) -> Array:
    """Each column's share of the squared changes in the model when one column is shuffled."""
    random = np.random.default_rng(0)
    X = fit.X[random.permutation(len(fit.X))[:_SHUFFLED_ROWS]]
    values, changes = fit.model.predict(X), []
    for span in fit.inputs.spans:
        shuffled = X.copy()
        shuffled[:, span] = np.roll(X[:, span], 1, axis=0)
        changes.append(((fit.model.predict(shuffled) - values) ** 2).sum() if span else 0.0)
    return np.array(changes) / (sum(changes) or 1.0)
