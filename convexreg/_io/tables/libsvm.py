"""LIBSVM's format: ``label index:value index:value ...`` on each line."""

import math
import re
from itertools import islice

import numpy as np
from scipy import sparse

from convexreg._io.tables.table import Table
from convexreg._runtime.arrays import LARGEST
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError

#: The name of the column of labels.
LABEL = "label"
_FEATURE = re.compile(r"(\d{1,15}):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII)
_LINE = re.compile(r"(?:[^\s:;]+\s+)?(?:qid:\d+\s+)?\d+:[^\s,;|:]+(?:\s+\d+:\S*)*")


def is_libsvm(text: str) -> bool:
    """Whether the first line that is more than a comment or a lone label has features."""
    for line in islice(re.finditer(r"[^\r\n]+", text), 1000):
        content = line[0].partition("#")[0].strip()
        if content and not re.fullmatch(r"[-+.\deE]+", content):
            return bool(_LINE.fullmatch(content))
    return False


def read_libsvm(text: str, source: str) -> Table:
    labels, lines, starts = [], [], [0]
    indices: list[int] = []
    values: list[float] = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        labels.append("" if ":" in words[0] else words.pop(0))
        row = _features(words, f"{source}, row {number}")
        indices += row
        values += row.values()
        lines.append(number)
        starts.append(len(indices))
    width = max(indices, default=0) + 1
    require_memory(32.0 * width, f"{source}, with the index {width - 1},", "Renumber its features")
    features = sparse.csr_array((values, indices, starts), (len(labels), width), dtype=np.float64)
    features.sort_indices()
    return Table(source, {LABEL: labels}, np.array(lines), features=features)


def _features(words: list[str], place: str) -> dict[int, float]:
    row: dict[int, float] = {}
    for word in words:
        match = _FEATURE.fullmatch(word)
        index, value = (int(match[1]), float(match[2])) if match else (-1, math.nan)
        if not abs(value) < LARGEST:
            raise InputError(
                f"{place}: {word[:60]!r} is not index:value with a finite value. Correct it."
            )
        if index in row:
            raise InputError(f"{place}: the index {index} is there twice. Keep one.")
        row[index] = value
    return row
