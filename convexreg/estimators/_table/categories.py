"""Columns of categories as features: an indicator for each level, or a score for it."""

import warnings
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from convexreg._data.categories import UNSEEN, CategoryReader, Label
from convexreg._data.cells import Context, shown
from convexreg._runtime.arrays import Array
from convexreg.errors import InputError
from convexreg.estimators._table.columns import DIRECTION_NOTES, Column, Encoded, Grid

# A column with more levels than this is target encoded.
_MOST_INDICATORS = 250


@dataclass(frozen=True, eq=False)
class Category(Column):
    """An indicator for each level. The last level is None if training cells were missing."""

    name: str | int
    levels: tuple[Label | None, ...]
    ordered: ClassVar[bool] = False

    @property
    def reader(self) -> CategoryReader:
        levels = tuple(level for level in self.levels if level is not None)
        return CategoryReader(levels, self.ordered)

    @property
    def blocks(self) -> list[tuple[str, int]]:
        return [("levels", len(self.levels))]

    @property
    def features(self) -> Array:
        """A row for each level."""
        return np.eye(self.width)

    def with_direction(self, direction: int) -> Self:
        if direction:
            raise InputError(
                f"Column {self.name!r} holds categories, which have no direction. Give it as an "
                "ordered categorical or as numbers, or leave it out of increasing and decreasing."
            )
        return self

    def codes(self, cells: pd.Series) -> Array:
        """Each cell's level, or one past the last for a cell that is none of them."""
        codes = self.reader.codes(cells)
        unseen = codes == UNSEEN
        if unseen.any():
            examples = ", ".join(map(shown, cells[unseen].astype(str).unique()[:3]))
            warnings.warn(
                f"Column {self.name!r} has levels that training did not see, such as {examples}, "
                f"in {unseen.sum():,} of {len(cells):,} rows. Those rows are predicted without "
                "that column's effect, and their intervals are wider. Check the spelling.",
                stacklevel=2,
            )
        return np.where(unseen, len(self.levels), codes)

    def encode(self, cells: pd.Series, context: Context) -> Encoded:
        codes = self.codes(cells)
        count = len(self.levels)
        features = np.vstack([self.features, np.zeros(self.width)])
        # A new level differs from the mean of those seen by this share of two seen ones' distance.
        unseen = (count + 1) / (2 * max(count - 1, 1))
        return Encoded(features[codes], np.append(self._ignorance(), unseen)[codes])

    def shares(self, encoded: Array, weights: Array) -> Array:
        return weights @ encoded

    def typical(self, shares: Array) -> Array:
        return self.features[shares.argmax()]

    def grid(self, shares: Array, alone: bool) -> Grid:
        return Grid(np.array(self.levels, dtype=object), self.features, shares)

    def treatment(self) -> str:
        gaps = ", one for gaps" if None in self.levels else ""
        return f"{len(self.levels):,} categories{gaps}"

    def _ignorance(self) -> Array:
        return np.zeros(len(self.levels))


@dataclass(frozen=True, eq=False)
class OrderedCategory(Category):
    """The level's standardized rank, and an indicator of gaps if training had any."""

    direction: int = 0
    ordered: ClassVar[bool] = True

    @property
    def blocks(self) -> list[tuple[str, int]]:
        return [("numbers", 1)] * (2 if None in self.levels else 1)

    @property
    def features(self) -> Array:
        ranks = np.arange(len(self.reader.levels))
        features = np.zeros((len(self.levels), self.width))
        features[ranks, 0] = (ranks - ranks.mean()) / (ranks.std() or 1.0)
        features[len(ranks) :, 1:] = 1.0
        return features

    def with_direction(self, direction: int) -> Self:
        return replace(self, direction=direction)

    def shares(self, encoded: Array, weights: Array) -> Array:
        return np.array([weights @ (encoded == row).all(axis=1) for row in self.features])

    def treatment(self) -> str:
        return ", ".join([super().treatment(), "ordered", *DIRECTION_NOTES[self.direction]])


@dataclass(frozen=True, eq=False)
class ScoredCategory(Category):
    """A target encoding: see ``level_scores``. The scores are 0 until they are learned."""

    scores: Array
    #: The share of its prior variance that each level's score still has.
    uncertainty: Array
    #: Each level's share of the training rows.
    frequencies: Array

    @property
    def blocks(self) -> list[tuple[str, int]]:
        return [("scores", self.scores.shape[1])]

    @property
    def features(self) -> Array:
        return self.scores

    def shares(self, encoded: Array, weights: Array) -> Array:
        return self.frequencies

    def typical(self, shares: Array) -> Array:
        return np.zeros(self.width)

    def grid(self, shares: Array, alone: bool) -> Grid:
        grid = super().grid(shares, alone)
        return grid._replace(ignorance=self.uncertainty / self._score_distance)

    def treatment(self) -> str:
        return f"{super().treatment()}, each with a shrunken score"

    def _ignorance(self) -> Array:
        """Each level's uncertainty beyond a typical level's, which held-out errors already hold."""
        excess = self.uncertainty - self.frequencies @ self.uncertainty
        return excess.clip(0) / self._score_distance

    @property
    def _score_distance(self) -> float:
        """The mean squared distance of two rows' scores, over a score's prior variance."""
        return 2 * max(1 - float(self.frequencies @ self.uncertainty), 0.2)


def learn_category(
    name: str | int, reader: CategoryReader, cells: pd.Series, targets: int
) -> Category:
    counts = np.bincount(reader.codes(cells))
    levels = (*reader.levels, None)[: len(counts)]
    if reader.ordered and len(reader.levels) > 1:
        return OrderedCategory(name, levels)
    if len(levels) <= _MOST_INDICATORS:
        return Category(name, levels)
    scores = np.zeros((len(levels), targets))
    return ScoredCategory(name, levels, scores, np.ones(len(levels)), counts / counts.sum())
