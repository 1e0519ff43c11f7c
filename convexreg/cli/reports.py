"""The report of a command: one set of facts, shown as text or as JSON."""

import json
import math
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np

from convexreg._data.categories import CategoryReader
from convexreg._runtime.report import report
from convexreg._tables.inputs import MOST_DENSE_FEATURES
from convexreg._tables.table import listed
from convexreg.cli.data import TrainingData
from convexreg.cli.plan import Plan
from convexreg.estimators._table.numbers import Number
from convexreg.solution import Guarantee

_SCALED = {True: ", standardized", False: ", as given"}
_SCORES = {"classification": "accuracy", "regression": "r2"}


def of_data(data: TrainingData, plan: Plan) -> dict[str, Any]:
    inputs = data.inputs
    target = data.target
    readers = inputs.readers
    levels = {name: r.levels for name, r in readers.items() if isinstance(r, CategoryReader)}
    is_dense = isinstance(data.X, np.ndarray)
    return {
        "task": data.task,
        "target": None if data.y is None else data.target.name,
        "classes": target.labels or None,
        "rows": data.X.shape[0],
        "dropped_rows": data.dropped_rows,
        "inputs": inputs.width,
        "numeric_columns": [name for name in readers if name not in levels],
        "text_columns": levels,
        "standardized": plan.options.standardize and is_dense and not plan.tuned,
        "target_standardized": (target.centre, target.scale) != (0, 1),
        "notes": data.notes,
    }


def of_fit(data: TrainingData, plan: Plan, estimator: Any) -> dict[str, Any]:
    certificate = estimator.certificate_
    rows = data.X.shape[0]
    if data.y is None:
        score = {"outlier_share": float(np.mean(estimator.predict(data.X) < 0))}
    else:
        name = "d2_pinball" if plan.quantiles else _SCORES[data.task]
        score = {name: float(estimator.score(data.X, data.y))} if rows > 1 else {}
    return {
        "method": plan.method(data),
        "increasing": plan.options.increasing or [],
        "decreasing": plan.options.decreasing or [],
        "quantiles": plan.quantiles,
        "training_score": score,
        "certified": None if certificate is None else certificate.optimal,
        "certificate": certificate,
    }


def of_guarantee(data: TrainingData, guarantee: Guarantee) -> dict[str, Any]:
    """Where a constraint holds, in the table's own names and units."""
    # NonCrossing names no column, and has an interval only if there is just one.
    key = getattr(guarantee.constraint, "column", 0 if data.inputs.width == 1 else -1)
    own = data.inputs.ordered().get(key)
    column = key if isinstance(key, str) else own and own.name
    interval = None if column is None else guarantee.interval
    if isinstance(own, Number) and interval is not None:
        # Rounding to the column's own size lets an end at 0 come back as 0.
        ends = own.centre + own.scale * np.array(interval)
        interval = np.where(abs(ends) < 1e-14 * abs(own.centre), 0.0, ends).tolist()
    return {
        "constraint": type(guarantee.constraint).__name__,
        "column": column,
        "interval": interval,
        "holds": guarantee.holds,
    }


def as_text(found: dict[str, Any]) -> str:
    target = repr(found["target"]) if found["target"] is not None else "none"
    if found["classes"]:
        target += f": {listed(found['classes'])}"
    elif "summary" not in found:
        target += _SCALED[found["target_standardized"]]
    fields = [("target", target), ("rows", f"{found['rows']:,}")]
    dropped = found["dropped_rows"]
    if dropped:
        fields.append(("dropped", f"{len(dropped):,} incomplete: rows {listed(dropped)}"))
    if "summary" not in found:
        fields += _column_fields(found)
    fields += [("note", note) for note in found["notes"]]
    if "method" in found:
        fields += _fit_fields(found)
    text = report(found["task"].capitalize(), fields)
    return f"{text}\n\n{found['summary']}" if "summary" in found else text


def _column_fields(found: dict[str, Any]) -> list[tuple[str, str]]:
    fields = []
    if found["numeric_columns"] or not found["text_columns"]:
        names = listed(found["numeric_columns"]) or f"{found['inputs']:,} LIBSVM features"
        fields.append(("numbers", names + _SCALED[found["standardized"]]))
    for name, levels in found["text_columns"].items():
        fields.append(("text", f"{name!r}, an indicator for each of {listed(levels)}"))
    return fields


def _fit_fields(found: dict[str, Any]) -> list[tuple[str, str]]:
    fields = [("method", found["method"])]
    if "lam" in found:
        fields.append(("kernel", found["kernel"][:300]))
        fields.append(("lam", f"{found['lam']:.4g} (C = {found['C']:.4g})"))
    for key in ("increasing", "decreasing", "quantiles"):
        if found[key]:
            fields.append((key, listed(found[key])))
    for guarantee in found["guarantees"]:
        fields.append(("constraint", _where(**guarantee)))
    if "support" in found:
        fields.append(("support", f"{found['support']:,} rows"))
    if "summary" not in found:  # A summary has the held-out error, which says more.
        for name, score in found["training_score"].items():
            fields.append((f"training {name}", f"{score:.4f}"))
    if found.get("cv_score") is not None:
        fields.append(("cross-validated", f"{found['cv_score']:.4f}"))
    if not found["tuned"] and found["task"] != "one-class":
        is_sparse = not found["numeric_columns"] and found["inputs"] > MOST_DENSE_FEATURES
        flag = "--cv 5" if is_sparse and not found["text_columns"] else "--auto"
        fields.append(("untuned", f"{flag}, in place of the model's options, searches for them"))
    verdict = "none: a filter minimizes no objective"
    certificate = found["certificate"]
    if certificate is not None:
        verdict = "optimal" if certificate.optimal else "NOT proved optimal"
        verdict += f", relative gap {certificate.relative_gap:.1e}"
    return [*fields, ("certificate", verdict), ("model", found["model"])]


def _where(constraint: str, column: str | None, interval: list[float] | None, holds: bool) -> str:
    subject = constraint if column is None else f"{constraint} in {column!r}"
    where = "at the training rows only"
    if interval is not None:
        where = "everywhere on [{:.6g}, {:.6g}]".format(*interval).removesuffix(" on [-inf, inf]")
    return f"{subject} {'holds' if holds else 'is NOT shown to hold'} {where}"


def as_json(found: Any) -> str:
    return json.dumps(_plain(found), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """The value in JSON's types. NaN becomes null, and infinities "inf" and "-inf"."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
