"""The layout of printed results."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

# fmt: off
_SPELLINGS = {
    "≥": ">=", "≤": "<=", "≠": "!=", "⪰": ">=", "≈": "~", "−": "-", "–": "-", "±": "+/-", "·": "*",
    "×": "x", "‖": "||", "√": "sqrt", "∞": "inf", "∈": "in", "∂": "d", "∫": "integral ", "→": "->",
    "←": "<-", "Σ": "sum", "∏": "prod", "′": "'", "″": "''", "’": "'", "½": "(1/2)", "⁻": "^-",
    "²": "^2", "³": "^3", "ᵀ": "'", "₊": "_+", "₋": "_-", "ℓ": "loss",
}
# fmt: on


def report(title: str, fields: Iterable[tuple[str, Any]]) -> str:
    """A title over aligned names and values."""
    rows = [(show(name), show(value)) for name, value in fields]
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([show(title), *(f"  {name:<{width}}  {value}" for name, value in rows)])


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(map(show, header)), *([show(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else printable(str(value))


def printable(text: str) -> str:
    """The text, with the characters that standard output cannot encode spelled in ASCII."""
    if text.isascii():
        return text
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "".join(each if each.encode(encoding, "ignore") else _spelled(each) for each in text)


def _spelled(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if name[:1] == ["GREEK"] and len(name) == 4:
        return name[3].lower() if character.islower() else name[3].title()
    plain = unicodedata.normalize("NFKD", character).encode("ascii", "ignore")
    return (plain or character.encode("ascii", "backslashreplace")).decode()
