"""What a program asks of a function, as written, and the sites that it comes to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg._data.copies import distinct_rows
from convexreg._data.schema import Column, Sample, Schema
from convexreg._formulas.partials import VALUE, Partial
from convexreg._gram.requests import OverBoxes
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg._runtime.blocks import stack
from convexreg._runtime.spans import split_into
from convexreg.errors import InputError

# A thin-plate spline needs three points to anchor it.
_FEWEST_POINTS = 3


@dataclass(frozen=True, eq=False)
class AtPoints:
    """Values or derivatives at rows, which are held under a schema of their own."""

    schema: Schema
    rows: Matrix
    #: Each column as often as the function is differentiated along it.
    columns: tuple[Column, ...] = ()

    @classmethod
    def read(cls, X: Any) -> "AtPoints":
        schema, rows = Schema.read(X)
        if not rows.shape[0]:
            raise InputError("X has no rows. Give at least one.")
        return cls(schema, rows)

    def sites(self, schema: Schema) -> Sites:
        if self.schema.width != schema.width and not (self.schema.names and schema.names):
            raise InputError(
                f"One function is given rows of {schema.width} columns and rows of "
                f"{self.schema.width}. A 1-D array is one column, so write one row as X[[i]]."
            )
        same = self.schema == schema
        points = self.rows if same else schema.encode(self.schema.decode(self.rows))
        return Sites(points, Partial.of(schema.numeric_positions(self.columns)))


Request = AtPoints | OverBoxes


def schema_of(requests: Sequence[Request]) -> Schema:
    at_points = [each for each in requests if isinstance(each, AtPoints)]
    schemas = [each.schema for each in at_points or requests]
    named = [each for each in schemas if each.names]
    schema = named[0] if named else max(schemas, key=lambda each: each.width)
    return replace(schema, levels=_all_levels(schema, schemas))


def sample_of(requests: Sequence[Request], schema: Schema) -> Sample:
    """The points that some requests use. The corners of boxes count if the points are few."""
    at_points = [each for each in requests if isinstance(each, AtPoints)]
    points = [each.sites(schema).points for each in at_points]
    if sum(each.shape[0] for each in points) < _FEWEST_POINTS:
        boxes = [each.sites(schema) for each in requests if isinstance(each, OverBoxes)]
        # With the last of these, three corners of a rectangle span its plane.
        signs = -1, 1, (-1) ** np.arange(schema.width)
        points += [each.points + sign * each.half_widths for each in boxes for sign in signs]
    rows = stack(points)
    return Sample(schema, rows, np.ones(rows.shape[0]))


def has_spread(sample: Sample) -> bool:
    """Whether there are enough distinct points to choose a width, or to anchor a spline."""
    seen = set()
    for row in range(sample.X.shape[0]):
        seen.add(dense(sample.X[[row]]).tobytes())
        if len(seen) == _FEWEST_POINTS:
            return True
    return False


def merged(written: Sequence[Sites]) -> tuple[tuple[Sites, ...], Array]:
    """The distinct sites, grouped by kind with values first, and each written one's number."""
    kinds = sorted({each.partial: None for each in written}, key=lambda kind: kind != VALUE)
    groups: list[Sites] = []
    index = [np.empty(0, np.intp)] * len(written)
    for kind in kinds:
        members = [number for number, sites in enumerate(written) if sites.partial == kind]
        first, *others = (written[number] for number in members)
        joined = first.followed_by(others) if others else first
        distinct, numbers = distinct_rows(joined.coordinates)
        sizes = [len(written[number]) for number in members]
        earlier = sum(map(len, groups))
        for number, own in zip(members, split_into(numbers, sizes), strict=True):
            index[number] = earlier + own
        groups.append(joined if len(distinct) == len(joined) else joined.take(distinct))
    return tuple(groups), np.concatenate(index)


def _all_levels(schema: Schema, schemas: list[Schema]) -> tuple[tuple[int, tuple[Any, ...]], ...]:
    """For each of a schema's text columns, the values that it has under any of the schemas."""
    found: dict[str, set[Any]] = {}
    for each in schemas:
        for position, levels in each.levels:
            found.setdefault(each.label(position), set()).update(levels)
    return tuple(
        (
            position,
            tuple(sorted(found[schema.label(position)], key=lambda v: (type(v).__name__, v))),
        )
        for position, _ in schema.levels
    )
