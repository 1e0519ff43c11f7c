"""The layout of printed results."""

from collections.abc import Iterable, Sequence
from typing import Any


def report(title: str, fields: Iterable[tuple[str, Any]]) -> str:
    """A title over aligned names and values."""
    rows = [(name, show(value)) for name, value in fields]
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([title, *(f"  {name:<{width}}  {value}" for name, value in rows)])


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(header), *([show(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
