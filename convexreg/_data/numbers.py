"""Numbers as people write them: 1,200.50, 1.200,50 €, ($30), $1.2M, 12%, 5 kg, TRUE."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from convexreg._data.cells import ADVICE, Context, Convention, ValueReader, sample
from convexreg._data.schema import is_real
from convexreg._runtime.arrays import Array

BOOLEANS = {"true": 1.0, "false": 0.0}
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_MULTIPLIERS = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "B": 1e9, "bn": 1e9}
_TO_ASCII = str.maketrans("．，％−–\u00a0\u202f\u2009'’", ".,%--     ")
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?"
_UNIT = r"%|°|(?:c?m|km|ft)[23]|(?:°|sq\.? )?[^\W\d_]{1,10}(?:/[^\W\d]{1,4})?"
_ACCOUNTING_ZERO = re.compile(rf"(?:{_CURRENCY}) *-+|-+ *(?:{_CURRENCY})")
_NO_CENTS = re.compile(r"(?<=\d)[.,]-+")  # The price 12.- is not negative.
# The digits under each decimal mark. With a point, they may be grouped in India's way.
_DIGITS = {
    ".": r"(?:\d+|[1-9]\d{0,2}(?:[, ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?|\.\d+",
    ",": r"(?:\d+|[1-9]\d{0,2}(?:[. ]\d{3})+)(?:,\d*)?|,\d+",
}
_AMOUNTS = {
    mark: re.compile(
        rf"([-+(]?) *+(?P<currency>{_CURRENCY})? *+([-+(]?) *+"
        rf"(?P<digits>(?:{digits})(?:[eE][-+]?\d+)?) *+"
        rf"(\)?) *+(?P<unit>{_CURRENCY}|{_UNIT})? *+([-)]?)"
    )
    for mark, digits in _DIGITS.items()
}
_TO_PYTHON = {".": str.maketrans("", "", ", "), ",": str.maketrans(",", ".", ". ")}


@dataclass(frozen=True)
class NumberReader(ValueReader):
    """Reads numbers. A per cent is a fraction, as in a spreadsheet; true is 1, and false 0."""

    #: The currency, unit or "%" of the training cells. A cell with another one is a stray.
    symbol: str = ""
    unit: ClassVar[str] = "number"
    dtype_kinds: ClassVar[str] = "biuf"
    conventions: ClassVar = {".": "with a decimal point", ",": "with a decimal comma"}
    dependent: ClassVar = re.compile("[.,]")

    @classmethod
    def resembles(cls, cells: list[Any]) -> Array:
        return np.array([symbol_of(cell) is not None for cell in cells], dtype=bool)

    @classmethod
    def learn(cls, cells: pd.Series, context: Context) -> Self:
        return cls(symbol=_column_symbol(cells)).settled(cells, context)

    def parse(self, cells: list[Any]) -> Array:
        mark = str(self.convention or ".")
        with suppress(TypeError, ValueError):  # numpy converts plain numbers at once, or none.
            if not re.search(rf"[^0-9eE+{mark}-]", "".join(cells)):
                return np.array([cell.replace(",", ".") or "nan" for cell in cells], np.float64)
        values, symbols = zip(*(_amount(cell, mark) for cell in cells), strict=True)
        expected = self.symbol or _commonest(symbols)
        has_symbol = np.array([symbol == expected for symbol in symbols])
        is_bare = np.array([symbol == "" for symbol in symbols])
        if expected in ("%", "k", "K", "M", "B", "bn") and has_symbol.any():
            # Beside 5% or 5k, the text 7 has no clear size. A workbook's own 0.07 has one.
            is_bare &= np.equal(values, 0) | [is_real(cell) for cell in cells]
        return np.where(has_symbol | is_bare, values, np.nan)

    def from_dtype(self, cells: pd.Series) -> Array:
        return cells.to_numpy(dtype=np.float64, na_value=np.nan)

    def presumed(self, cells: pd.Series, unclear: list[str], context: Context) -> Convention:
        mark = "," if "," in unclear[0] else "."
        symbol = _column_symbol(cells)
        is_money = bool(re.fullmatch(_CURRENCY, symbol))
        if is_money and cells.astype(str).str.fullmatch(r"\D*\d+\D*").any():
            return "," if mark == "." else "."  # Beside 950 €, no price has three decimals.
        if symbol in ("$", "£"):
            return "."
        cause = "may have a decimal mark or a thousands separator"
        if mark in (context.doubtful_marks or "") or (is_money and mark == "."):
            raise self.doubt(cells, unclear[0], cause)
        if mark == "," and context.doubtful_marks is None:
            message = f"In column {cells.name!r}, {unclear[0]!r} {cause}, and is read as thousands."
            warnings.warn(f"{message} {ADVICE[self.unit]}", stacklevel=2)
        return "."

    def expected(self) -> str:
        return f"a number in {self.symbol}" if self.symbol else "a number"

    def settled(self, cells: pd.Series, context: Context) -> Self:
        """Warns of 12 in the place of 12%, or 12% in the place of 12: a hundredfold error."""
        reader = super().settled(cells, context)
        symbol = _column_symbol(cells)
        has_new_unit = symbol and not self.symbol and not re.fullmatch(_CURRENCY, symbol)
        has_lost_sign = self.symbol == "%" and not symbol
        if has_new_unit or (has_lost_sign and (np.abs(reader.read(cells)[0]) > 1).any()):
            trained = "per cents, which are read as fractions" if self.symbol else "plain numbers"
            warnings.warn(
                f"In training, column {cells.name!r} held {trained}, and now it holds "
                f"{symbol or 'plain numbers'}. Write the cells as they were written in training.",
                stacklevel=2,
            )
        return reader


def symbol_of(cell: Any) -> str | None:
    """A number's currency, unit or "%", under either mark. "" if it has none; None for text."""
    symbol = _amount(cell, ".")[1]
    return _amount(cell, ",")[1] if symbol is None else symbol


def _amount(cell: Any, mark: str) -> tuple[float, str | None]:
    """A cell's value and symbol, or NaN and None."""
    if not isinstance(cell, str):
        return (float(cell), "") if is_real(cell) else (np.nan, None)
    text = _NO_CENTS.sub("", cell.translate(_TO_ASCII).strip())
    match = _AMOUNTS[mark].fullmatch(text)
    if match is None:
        value = 0.0 if _ACCOUNTING_ZERO.fullmatch(text) else BOOLEANS.get(text.lower())
        return (np.nan, None) if value is None else (value, "")
    sign = _SIGNS.get("".join(match.group(1, 3, 5, 7)))
    factor = _MULTIPLIERS.get(match["unit"]) if match["currency"] and match["unit"] else 1
    if sign is None or factor is None:
        return np.nan, None
    value = sign * factor * float(match["digits"].translate(_TO_PYTHON[mark]))
    symbol = match["currency"] or match["unit"] or ""
    if len(symbol) > 3:
        symbol = symbol.removesuffix("s")  # 1 day, 2 days
    return value / 100 if symbol == "%" else value, symbol


def _column_symbol(cells: pd.Series) -> str:
    examples = sample(cells, 30) if cells.dtype.kind == "O" else []
    return _commonest([symbol_of(cell) for cell in examples])


def _commonest(symbols: Sequence[str | None]) -> str:
    """The symbol of a column: a currency in any cell, or another that half the numbers have."""
    numbers = len(symbols) - symbols.count(None)
    for symbol, count in Counter(filter(None, symbols)).most_common(1):
        if 2 * count >= numbers or re.fullmatch(_CURRENCY, symbol):
            return symbol
    return ""
