"""What ``predict`` does."""

import re
import sys
import unicodedata
from itertools import pairwise

from convexreg._data.cells import is_missing
from convexreg._data.numbers import symbol_of
from convexreg._model_files.archive import replacing
from convexreg._runtime.arrays import Array
from convexreg._tables.table import Table, listed
from convexreg._tables.table_model import (
    Classes,
    Quantity,
    encoded_predictions,
    encodings,
    intervals,
    probabilities,
)
from convexreg.cli.adapting import model_and_table
from convexreg.cli.options import PredictOptions, say
from convexreg.cli.outputs import require_predictions_output

_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?")
_PLAIN_TEXT = re.compile(r"(?!(inf|infinity|true|false)$)[^\W\d][^\",;\t\r\n]*", re.IGNORECASE)


def predict(options: PredictOptions) -> None:
    model, table = model_and_table(options)
    inputs, target = encodings(model)
    require_predictions_output(options, target)
    kept = inputs.usable(table, options.drop_incomplete)
    skipped = table.lines[~kept].tolist()
    if skipped:
        say(f"note: no prediction for {len(skipped):,} incomplete: rows {listed(skipped)}")
    usable = table.take(kept)
    more = {}
    if options.probabilities:
        chances = probabilities(model, usable).T
        labelled = zip(target.labels, chances, strict=True)
        more = {f"probability_{label}": column for label, column in labelled}
    if options.interval is not None:
        ends = intervals(model, usable, options.interval).T
        more |= {f"{target.name}_lower": ends[0], f"{target.name}_upper": ends[1]}
    header, rows = _lines(target, encoded_predictions(model, usable), options.verbatim)
    for name, column in more.items():
        header.append(_cell(name, options.verbatim))
        rows = [f"{row},{value!r}" for row, value in zip(rows, column.tolist(), strict=True)]
    # A lone empty cell is quoted, or readers would skip its line.
    empty_line = '""' if len(header) == 1 else "," * (len(header) - 1)
    predicted = dict(zip(usable.lines.tolist(), rows, strict=True))
    lines = [predicted.get(line, empty_line) for line in _rows_to_write(table)]
    text = "\n".join([",".join(header), *lines, ""])
    if options.output is None or str(options.output) == "-":
        sys.stdout.write(text)
        sys.stdout.flush()
    else:
        with replacing(options.output) as file:
            file.write(text.encode())


def _rows_to_write(table: Table) -> list[int]:
    """Totals get an empty line, so that the output can be set beside the table."""
    rows = sorted([*table.lines.tolist(), *table.skipped])
    gaps = (above for above, below in pairwise(rows) if below > above + 1)
    for above in gaps:
        if not any("\n" in str(cell) for cell in table.frame.loc[above:above].to_numpy().flat):
            hint = '; write a missing value as ""' if len(table.names) == 1 else ""
            say(f"note: skipped the empty lines, such as row {above + 1}, with no output{hint}")
            break
    return rows


def _lines(
    target: Classes | Quantity, predicted: Array, verbatim: bool
) -> tuple[list[str], list[str]]:
    """The header's cells, and a line for each prediction."""
    if isinstance(target, Classes):
        bare = target.values is not None
        cells = [
            label if bare and _PLAIN_NUMBER.fullmatch(label) else _cell(label, verbatim)
            for label in target.labels
        ]
        return [_cell(target.name, verbatim)], [cells[code] for code in predicted.clip(0)]
    names = [f"{target.name}_q{level}" for level in target.quantiles] or [target.name]
    if predicted.ndim == 2 and not target.quantiles:
        names = [f"{target.name}_{output + 1}" for output in range(predicted.shape[1])]
    values = target.decode(predicted).reshape(len(predicted), len(names)).tolist()
    return [_cell(name, verbatim) for name in names], [",".join(map(repr, row)) for row in values]


def _cell(text: str, verbatim: bool) -> str:
    """Text that no spreadsheet runs, in quotes if it could be taken for anything but text."""
    # Spreadsheets skip leading blanks, and some take full-width signs for the plain ones.
    start = unicodedata.normalize("NFKC", text).lstrip()
    formula = (
        len(start) > 1
        and start[0] in "=+-@"
        and not (symbol_of(start) == "" and start[-1].isdigit())
    )
    if formula and not verbatim:
        text = f"'{text}"
    plain = _PLAIN_TEXT.fullmatch(text) and not is_missing(text)
    return text if plain else '"' + text.replace('"', '""') + '"'
