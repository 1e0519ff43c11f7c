"""What ``score`` does."""

from typing import Any

import numpy as np

from convexreg._data.categories import CategoryReader
from convexreg._data.numbers import NumberReader
from convexreg._runtime.arrays import EPS
from convexreg._runtime.report import report
from convexreg._tables import libsvm
from convexreg._tables.table import Table, listed
from convexreg._tables.table_model import (
    Classes,
    Quantity,
    TableModel,
    encoded_predictions,
    encodings,
    probabilities,
)
from convexreg.cli import reports
from convexreg.cli.adapting import model_and_table
from convexreg.cli.options import ScoreOptions, say
from convexreg.cli.targets import label_texts
from convexreg.errors import InputError


def score(options: ScoreOptions) -> None:
    model, table = model_and_table(options, options.target)
    inputs, target = encodings(model)
    if hasattr(model.estimator, "score_samples"):
        raise InputError("A one-class model has no target to score. Use predict.")
    name = _target_name(table, target, options.target)
    numeric = isinstance(target, Quantity) or target.values is not None
    kept = inputs.usable(table, options.drop_incomplete)
    kept &= ~table.missing(name, NumberReader() if numeric else CategoryReader(()))
    dropped = table.lines[~kept].tolist()
    table = table.take(kept)
    if not len(table):
        raise InputError(f"{table.source} has no complete row with a value of {name!r} to score.")
    if isinstance(target, Classes):
        scores = _of_classes(model, target, table, name)
    else:
        scores = _of_quantity(model, target, table, name)
    if options.json:
        found = {"target": name, "rows": len(table), "dropped_rows": dropped}
        print(reports.as_json(found | scores))
        return
    fields: list[tuple[str, Any]] = [("target", repr(name)), ("rows", f"{len(table):,}")]
    if dropped:
        fields.append(("dropped", f"{len(dropped):,} incomplete: rows {listed(dropped)}"))
    print(report("Score", [*fields, *scores.items()]))


def _target_name(table: Table, target: Classes | Quantity, given: str | None) -> str:
    if table.features is not None:
        return libsvm.LABEL
    if given is None and target.name == "prediction" and target.name not in table.names:
        raise InputError(f"Name the true values with --target: {listed(table.names)}.")
    return table.find(given or target.name, "target column")


def _of_classes(model: TableModel, target: Classes, table: Table, name: str) -> dict[str, float]:
    texts = label_texts(table, name)
    if target.values is None:
        truth = CategoryReader(target.labels, ignores_case=True).codes(texts)
    else:
        codes = {value: code for code, value in enumerate(target.values)}
        truth = np.array([codes.get(value, -1) for value in table.typed(name, NumberReader())])
    is_unseen = (truth < 0) | (truth == len(target.labels))
    unseen = sorted(set(texts[is_unseen]))
    if unseen:
        cause = f"{listed(unseen)}: not among the model's labels {listed(target.labels)}"
        if is_unseen.all():
            raise InputError(f"{table.source}, column {name!r}, has only {cause}.")
        say(f"note: counted as wrong {cause}")
    scores = {"accuracy": float(np.mean(encoded_predictions(model, table) == truth))}
    if hasattr(model.estimator, "predict_proba") and not unseen:
        given = probabilities(model, table)[np.arange(len(table)), truth]
        scores["log_loss"] = float(-np.log(np.maximum(given, EPS)).mean())
    return scores


def _of_quantity(model: TableModel, target: Quantity, table: Table, name: str) -> dict[str, float]:
    truth = table.typed(name, target.reader)
    predicted = target.decode(encoded_predictions(model, table))
    errors = truth[:, None] - predicted.reshape(len(truth), -1)
    if target.quantiles:
        scores = {}
        for level, error in zip(target.quantiles, errors.T, strict=True):
            scores[f"pinball_q{level}"] = float(np.mean(error * (level - (error < 0))))
            scores[f"below_q{level}"] = float(np.mean(error < 0))
        return scores
    if errors.shape[1] > 1:
        raise InputError(f"This model has {errors.shape[1]} outputs, and score takes one target.")
    squared = float(np.mean(errors**2))
    variance = float(truth.var())
    scores = {"rmse": squared**0.5, "mae": float(np.abs(errors).mean())}
    return scores | ({"r2": 1 - squared / variance} if variance else {})
