"""Which files an output may replace. These checks come before the work."""

import csv
import re
import zipfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from convexreg._model_files.archive import FORMAT
from convexreg._tables.table_model import Classes, Quantity
from convexreg.cli.options import FitOptions, PredictOptions
from convexreg.errors import InputError

_ROWS_EXAMINED = 100
# Predictions are written with all their digits, and measurements seldom have this many.
_FULL_PRECISION = re.compile(r"-?[\d.]{13,}(e[-+]\d+)?")


def require_model_output(options: FitOptions) -> None:
    _require_writable(options, [options.data], _is_model, "a model")


def require_predictions_output(options: PredictOptions, target: Classes | Quantity) -> None:
    if options.output is None or str(options.output) == "-":
        return
    if options.output.suffix.lower() in (".xlsx", ".parquet"):
        name = options.output.with_suffix(".csv")
        raise InputError(f"Predictions are written as CSV. Name the file {name}.")
    _require_writable(
        options,
        [options.data, options.model],
        lambda path: _holds_predictions(path, target),
        f"earlier predictions of {target.name!r}",
    )


def _require_writable(
    options: FitOptions | PredictOptions,
    inputs: list[Path],
    is_replaceable: Callable[[Path], bool],
    kind: str,
) -> None:
    output = options.output
    assert output is not None
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}. Name a file in a folder that exists.")
    if not output.is_file():
        return
    if any(each.exists() and output.samefile(each) for each in inputs):
        raise InputError(f"Writing {output} would overwrite an input. Name another file.")
    if not (options.force or output.stat().st_size == 0 or is_replaceable(output)):
        raise InputError(
            f"{output} exists, and does not hold {kind}. Name another file, or pass --force to "
            "replace it."
        )


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("model.json") as index:
            return FORMAT.encode() in index.read(100)
    except (zipfile.BadZipFile, KeyError, RuntimeError):
        return False


def _holds_predictions(path: Path, target: Classes | Quantity) -> bool:
    """Whether ``predict`` could have written the file. In doubt, it is the user's own."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = islice(csv.reader(file), _ROWS_EXAMINED)
    except (UnicodeError, csv.Error):
        return False
    own = rf"'?(?:{re.escape(target.name)}(?:_lower|_upper|_q[\d.e-]+|_\d+)?|probability_.+)"
    if not header or not all(re.fullmatch(own, name, re.DOTALL) for name in header):
        return False
    cells = [cell for row in rows for cell in row if cell]
    if isinstance(target, Classes) and len(header) == 1:
        return all(cell in target.labels or cell[1:] in target.labels for cell in cells)
    return not cells or any(map(_FULL_PRECISION.fullmatch, cells))
