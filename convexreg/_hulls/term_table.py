"""A bound kernel as a table of its distinct terms, so that two ways to write it compare equal."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._gram.summands import summands
from convexreg._hulls.mixture import alike
from convexreg.kernels.base import Kernel


@dataclass(frozen=True, eq=False)
class TermKey:
    """base.on(columns), equal to another if their fields are."""

    base: Kernel
    columns: tuple[int, ...]

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        """The base's parameters, and a few entries of each of its arrays."""
        return tuple(_numbers(self.base))

    def __hash__(self) -> int:
        return hash((type(self.base), self.columns, self.numbers))

    def __eq__(self, other: Any) -> bool:
        return self.columns == other.columns and alike(self.base, other.base)


TermTable = dict[TermKey, float]


def term_table(kernel: Kernel | None, width: int) -> TermTable:
    """The kernel as a mapping from each distinct term to its weight, on rows of this width."""
    table: TermTable = {}
    if kernel is None:
        return table
    for term in summands(kernel, width):
        key = TermKey(term.base, term.columns)
        table[key] = table.get(key, 0.0) + term.weight
    return table


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, numbers.Real):
        yield float(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield from value.flat[:4].tolist()
    elif isinstance(value, tuple):
        for item in value:
            yield from _numbers(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _numbers(tuple(getattr(value, each.name) for each in fields(value)))
