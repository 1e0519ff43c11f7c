"""Columns of categories: their levels, and which level a new cell means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

from convexreg._data.cells import Context, factorize, is_missing
from convexreg._data.numbers import BOOLEANS
from convexreg._runtime.arrays import Array

Label: TypeAlias = str | bool | int | float
#: The code of a cell that is none of the levels.
UNSEEN = -1


@dataclass(frozen=True)
class CategoryReader:
    levels: tuple[Label, ...]
    #: Whether the column's dtype gave the levels an order. They are then in that order.
    ordered: bool = False
    ignores_case: bool = False
    unit: ClassVar[str] = "category"

    @classmethod
    def learn(cls, cells: pd.Series) -> Self:
        """Every level that occurs: in the order of a categorical dtype, and otherwise sorted."""
        labels = [_label(cell) for cell in factorize(cells)[1]]
        is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
        declared = cells.cat.categories.tolist() if is_declared else []
        ranks = {_label(level): rank for rank, level in enumerate(declared)}
        levels = sorted(
            set(labels) - {""},
            key=lambda level: (ranks.get(level, 0), isinstance(level, str), level),
        )
        return cls(tuple(levels), ordered=is_declared and bool(cells.cat.ordered))

    def settled(self, cells: pd.Series, context: Context) -> Self:
        """The reader for the command line's files, in which "north" may stand for "North"."""
        return replace(self, ignores_case=True)

    def codes(self, cells: pd.Series) -> Array:
        """Each cell's index among the levels: len(levels) if it is missing, or else UNSEEN.

        A code such as 01067 is text in one file and the number 1067 in another. So a cell that
        equals no level matches the level with the same key, if there is just one.
        """
        missing = len(self.levels)
        exact = {level: code for code, level in enumerate(self.levels)}
        keys = [self.key(level) for level in self.levels]
        counts = Counter(keys)
        by_key = {key: code for code, key in enumerate(keys) if counts[key] == 1}

        def code_of(cell: Any) -> int:
            label = _label(cell)
            for spelling in (cell if isinstance(cell, str) else label, label):
                if spelling in exact:
                    return exact[spelling]
            return by_key.get(self.key(label), missing if is_missing(label) else UNSEEN)

        codes, distinct = factorize(cells)
        return np.array([*map(code_of, distinct[:-1]), missing], dtype=np.intp)[codes]

    def typed(self, cells: pd.Series) -> pd.Categorical:
        """The cells, spelled as the levels are. Unseen ones become further levels."""
        codes = self.codes(cells)
        labels = np.array([*self.levels, None], dtype=object)[codes]
        unseen = [_label(cell) for cell in cells[codes == UNSEEN]]
        labels[codes == UNSEEN] = unseen
        levels = list(dict.fromkeys([*self.levels, *unseen]))
        return pd.Categorical(labels, pd.Index(levels, dtype=object), ordered=self.ordered)

    def key(self, label: Label) -> Hashable:
        """What the spellings of one level have in common."""
        text = str(label).strip()
        if re.fullmatch(r"[-+]?\d{1,15}(\.\d*)?", text):
            return float(text)
        return BOOLEANS.get(text.lower(), folded(text) if self.ignores_case else text)


def folded(text: str) -> str:
    """Text without the differences of case and spacing that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _label(cell: Any) -> Label:
    """A cell as something that a model file can hold."""
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    return cell if type(cell) in (bool, int, float) else str(cell).replace("\u00a0", " ").strip()
