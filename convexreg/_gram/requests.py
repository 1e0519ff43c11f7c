"""Derivatives and integrals as a user asks for them, of a ``Function`` or of a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._data.schema import Column, Schema, as_columns
from convexreg._formulas.partials import HIGHEST_ORDER
from convexreg._gram.sites import Boxes
from convexreg._runtime.arrays import Array, as_settings, require_count
from convexreg.errors import InputError


def derivative_columns(column: Column | Sequence[Column], order: int) -> tuple[Column, ...]:
    """The arguments of ``derivative``, as each column listed once for each derivative along it."""
    columns = as_columns(column)
    total = require_count("order", order, least=0) * len(columns)
    if total > HIGHEST_ORDER:
        raise InputError(f"The total order must be at most {HIGHEST_ORDER}, got {total}.")
    return columns * int(order)


@dataclass(frozen=True, eq=False)
class OverBoxes:
    """A request for integrals over boxes, given by their corners ``low`` and ``high``.

    A corner is one number for all the columns, one row, or a row for each box.
    """

    low: Array
    high: Array
    names: tuple[str, ...] | None

    @classmethod
    def read(cls, low: Any, high: Any) -> "OverBoxes":
        names = _names(low) or _names(high)
        corners = _corner("low", low, names), _corner("high", high, names)
        try:
            low, high = np.broadcast_arrays(*corners)
        except ValueError:
            shapes = " and ".join(str(corner.shape) for corner in corners)
            raise InputError(f"low and high must have one shape, got {shapes}.") from None
        if low.ndim > 2 or not low.size:
            raise InputError(
                f"low and high must have a number for each column, or a row for each box, got "
                f"shape {low.shape}."
            )
        wrong = low > high
        if wrong.any():
            raise InputError(
                f"low must not exceed high, got {low[wrong][0]:g} and {high[wrong][0]:g}. "
                "Swap them."
            )
        return cls(low, high, names)

    @property
    def schema(self) -> Schema:
        return Schema(self.low.shape[-1] if self.low.ndim else 1, self.names)

    def sites(self, schema: Schema) -> Boxes:
        if schema.levels:
            raise InputError(
                f"Column {schema.label(schema.levels[0][0])} holds text, over which there is no "
                "integral. Write a quadrature rule as weights @ f(nodes)."
            )
        low, high = np.atleast_2d(self.low, self.high)
        if self.low.ndim and self.schema.width != schema.width:
            raise InputError(
                f"The box has {self.schema.width} columns, but the function reads {schema.width}. "
                f"For several boxes, give low and high the shape (boxes, {schema.width})."
            )
        if self.names:
            order = np.argsort([schema.position(name) for name in self.names])
            low, high = low[:, order], high[:, order]
        columns = np.ones(schema.width)
        return Boxes(columns * (low + high) / 2, half_widths=columns * (high - low) / 2)


def _names(corner: Any) -> tuple[str, ...] | None:
    """The column names of a mapping, a series or a data frame."""
    keys = tuple(corner.keys()) if hasattr(corner, "keys") else ()
    return keys if keys and all(isinstance(key, str) for key in keys) else None


def _corner(name: str, corner: Any, names: tuple[str, ...] | None) -> Array:
    own = _names(corner)
    if own:
        if set(own) != set(names or ()):
            raise InputError(f"low and high must name the same columns, got {names} and {own}.")
        return as_settings(name, [corner[column] for column in names or ()]).T
    if isinstance(corner, Mapping):
        raise InputError(f"{name} must map names to numbers, or be an array, got {corner!r}.")
    return as_settings(name, corner)
