"""A table's columns, and the terms that they form."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
import pandas as pd

from convexreg import kernels
from convexreg._data.categories import CategoryReader
from convexreg._data.cells import Context
from convexreg._data.readers import infer_reader, why_unused
from convexreg._data.schema import Schema, as_columns
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg.constraints.base import Constraint
from convexreg.errors import InputError
from convexreg.estimators._table.categories import ScoredCategory, learn_category
from convexreg.estimators._table.columns import SHAPES, Column, Encoded, Unused
from convexreg.estimators._table.level_scores import level_scores
from convexreg.estimators._table.numbers import FARTHEST, learn_number

# With fewer rows than this for each number, a linear term in all of them would only fit noise.
_ROWS_PER_SLOPE = 10


@dataclass(frozen=True, eq=False)
class Inputs:
    columns: tuple[Column, ...]
    #: The positions of the columns that act together.
    terms: tuple[tuple[int, ...], ...]
    #: Whether the terms were left to be joint, so that a single column gets a Matérn kernel too.
    joint: bool = False

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        weights: Array,
        terms: Any,
        increasing: Any,
        decreasing: Any,
        targets: int,
    ) -> "Inputs":
        """Learn how to encode each column. A target-encoded level gets ``targets`` scores."""
        names = [name if isinstance(name, str) else j for j, name in enumerate(frame.columns)]
        rising, falling = (_positions(names, each) for each in (increasing, decreasing))
        both = set(rising) & set(falling)
        if both:
            raise InputError(
                f"{names[min(both)]!r} is in increasing and in decreasing. Choose one."
            )
        groups = _groups(names, terms, sorted({*rising, *falling}))
        context = Context(frame)
        columns: list[Column] = []
        for position, name in enumerate(names):
            column: Column = Unused(name, "not among the terms")
            if any(position in group for group in groups):
                column = learn_column(name, frame.iloc[:, position], weights, context, targets)
            direction = (position in rising) - (position in falling)
            columns.append(column.with_direction(direction))
        used = (tuple(j for j in group if columns[j].width) for group in groups)
        distinct = tuple(dict.fromkeys(group for group in used if group))
        return cls(tuple(columns), distinct, joint=isinstance(terms, str) and terms == "joint")

    @cached_property
    def spans(self) -> list[list[int]]:
        """The positions of each column's features in the encoded table."""
        ends = accumulate((column.width for column in self.columns), initial=0)
        return [list(range(*pair)) for pair in pairwise(ends)]

    @property
    def width(self) -> int:
        """The number of features, but at least 1, since a problem needs a column."""
        return max(sum(column.width for column in self.columns), 1)

    def position(self, column: Any) -> int:
        return _positions([each.name for each in self.columns], [column])[0]

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """The features; and for each column, the extra uncertainty of cells unlike training's."""
        what = f"A table of {len(frame):,} rows, as {self.width:,} numbers each,"
        require_memory(16.0 * len(frame) * self.width, what, "Give fewer rows or text columns")
        features = np.zeros((len(frame), self.width))
        ignorance = np.zeros((len(frame), len(self.columns)))
        context = Context(frame)
        for position, (column, span) in enumerate(zip(self.columns, self.spans, strict=True)):
            cells = frame.iloc[:, position]
            features[:, span], ignorance[:, position] = column.encode(cells, context)
        return Encoded(features.clip(-FARTHEST, FARTHEST, out=features), ignorance)

    def with_scores(
        self, frame: pd.DataFrame, X: Array, targets: Array, weights: Array
    ) -> tuple["Inputs", Array]:
        """Learns the target encodings. Also gives the training features X with theirs filled in."""
        scored = {j: c for j, c in enumerate(self.columns) if isinstance(c, ScoredCategory)}
        if not scored:
            return self, X
        codes = [column.codes(frame.iloc[:, position]) for position, column in scored.items()]
        learned = level_scores(codes, X, targets, weights)
        columns, X = list(self.columns), X.copy()
        for (position, column), found in zip(scored.items(), learned, strict=True):
            columns[position] = replace(column, scores=found.scores, uncertainty=found.uncertainty)
            X[:, self.spans[position]] = found.cross_fitted
        return replace(self, columns=tuple(columns)), X

    def width_groups(self) -> Array:
        """For each feature, the first that has the same kernel width."""
        groups = np.arange(self.width)
        for _, features in self._blocks(range(len(self.columns))):
            groups[features] = features[0]
        return groups

    def kernel(self, X: Array) -> kernels.Kernel:
        """The sum of the terms' kernels, with their widths open."""
        parts = [kernel for term in self.terms for kernel in self._kernels_of(term, X)]
        return sum(parts[1:], parts[0])

    def shapes(self) -> list[Constraint]:
        pairs = zip(self.columns, self.spans, strict=True)
        return [SHAPES[c.direction](span[0]) for c, span in pairs if c.direction]

    def _blocks(self, positions: Iterable[int]) -> Iterator[tuple[str, list[int]]]:
        """The kind and the features of each block of these columns."""
        for position in positions:
            features = iter(self.spans[position])
            for kind, size in self.columns[position].blocks:
                yield kind, list(islice(features, size))

    def _own_kernels(self, position: int, X: Array) -> Iterator[kernels.Kernel]:
        """A Gaussian of one feature has a low rank, so any number of rows is solved exactly."""
        for kind, features in self._blocks([position]):
            is_curved = kind in ("numbers", "dates") and len(np.unique(X[:, features])) > 2
            if is_curved:
                yield kernels.Gaussian().on(features)
            if not is_curved or (kind == "dates" and not self.columns[position].direction):
                yield kernels.Linear().on(features)

    def _kernels_of(self, term: tuple[int, ...], X: Array) -> list[kernels.Kernel]:
        first = self.columns[term[0]]
        is_whole_model = self.joint and len(self.terms) == 1 and not first.direction
        if len(term) == 1 and not (is_whole_model and first.is_continuous):
            return list(self._own_kernels(term[0], X))

        # A stationary kernel falls back to the mean away from the data, and linear terms do not.
        groups: dict[str, list[int]] = {}
        for kind, features in self._blocks(term):
            groups.setdefault(kind, []).extend(features)
        if len(X) < _ROWS_PER_SLOPE * len(groups.get("numbers", ())):
            del groups["numbers"]
        features = sorted(feature for position in term for feature in self.spans[position])
        joint: kernels.Kernel = kernels.Matern(2.5)
        if len(features) < X.shape[1]:
            joint = joint.on(features)
        return [joint, *(kernels.Linear().on(span) for span in groups.values())]


def learn_column(
    name: str | int, cells: pd.Series, weights: Array, context: Context, targets: int = 1
) -> Column:
    reader = infer_reader(cells, context)
    reason = why_unused(reader, cells)
    if reason is not None:
        return Unused(name, reason)
    if isinstance(reader, CategoryReader):
        return learn_category(name, reader, cells, targets)
    return learn_number(name, reader, cells, weights)


def _groups(names: list[str | int], terms: Any, monotone: list[int]) -> list[tuple[int, ...]]:
    every = range(len(names))
    if isinstance(terms, str) and terms == "joint":
        return [tuple(j for j in every if j not in monotone), *((j,) for j in monotone)]
    if isinstance(terms, str) and terms == "additive":
        return [(j,) for j in every]
    if not isinstance(terms, list | tuple) or not terms:
        raise InputError(
            'terms must be "joint", "additive" or a list such as ["age", ("east", "north")], '
            f"got {terms!r}."
        )
    groups = [tuple(dict.fromkeys(_positions(names, term))) for term in terms]
    for position in monotone:
        if {group for group in groups if position in group} != {(position,)}:
            raise InputError(
                f"Column {names[position]!r} is to be monotone, so it must be a term of its own "
                f"and part of no other, but terms is {terms!r}."
            )
    return groups


def _positions(names: list[str | int], columns: Any) -> list[int]:
    if columns is None or (isinstance(columns, Sized) and not len(columns)):
        return []
    schema = Schema(len(names), tuple(name for name in names if isinstance(name, str)))
    return [schema.position(column) for column in as_columns(columns)]
