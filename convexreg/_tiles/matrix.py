"""Lifted points, and the Gram matrix between two sets of them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from convexreg._linalg.summation import kahan_step
from convexreg._runtime.addresses import address_of
from convexreg._runtime.arrays import Array, blocks, read_only
from convexreg._runtime.threads import parallel_map, serial_blas
from convexreg._tiles import steps
from convexreg._tiles.loops import TILE_ROWS, PlanArrays, Side, fill, normal_product, transpose
from convexreg._tiles.measures import Measure
from convexreg._tiles.recipe import CORRECTED, DIFFERENCES, JOIN, PRODUCT, Recipe

# Entries for one thread's task: enough to hide its start, few enough for Ctrl-C to get through.
_SMALLEST_TASK, _LARGEST_TASK = 2**18, 2**26
_PANEL_WIDTH = 384


class TilePlan:
    """A recipe as the arrays that the loop reads."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.measures: list[tuple[Measure, slice]] = []
        #: The number of lifted columns.
        self.length = 0
        self._ranges = []
        self._deepest = 0
        constants, orders, factors = [], [], []
        depth = known = 0
        for step in recipe.steps:
            start = self.length
            if isinstance(step, Measure):
                order, own = step.mirror()
                self.length += len(order)
                self.measures.append((step, slice(start, self.length)))
                orders.append(start + order)
                factors.append(own)
                depth += 1
                self._deepest = max(depth, self._deepest)
            elif step.kind == JOIN:
                depth -= 1
            constants.append(step.constants())
            self._ranges.append((start, self.length, known, known + len(constants[-1])))
            known += len(constants[-1])
        self._constants = read_only(np.concatenate(constants))
        self.mirror = read_only(np.concatenate(orders)), read_only(np.concatenate(factors))
        #: The time of an entry, in units of one exponential.
        self.cost = len(self.measures) + self.length // 36

    def arrays(self, real: str) -> PlanArrays:
        """The compiled loop's ``plan`` argument for this precision: steps, constants, depth."""
        pairs = zip(self.recipe.steps, self._ranges, strict=True)
        table = [(step.kind, _address(step.kind, step.loop, real), *at) for step, at in pairs]
        return read_only(np.array(table)), self._constants, self._deepest + 1

    def lift(self, points: Array, centre: Array, dtype: DTypeLike = np.float64) -> "Lifted":
        """The points in this precision, or in float64 if that is not enough for them."""
        rows = np.empty((len(points), self.length), dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            suits = [m.lift(m.read(points), m.read(centre), rows[:, at]) for m, at in self.measures]
        if dtype != np.float64 and not all(suits):
            return self.lift(points, centre)
        return Lifted(self, read_only(rows), read_only(np.ascontiguousarray(points, np.float64)))


@dataclass(frozen=True, eq=False)
class Lifted:
    """Points, and their lifted rows: the columns from which a plan's measures are computed."""

    plan: TilePlan
    rows: Array
    points: Array

    @cached_property
    def steps(self) -> PlanArrays:
        return self.plan.arrays(self.rows.dtype.type.__name__)

    def panels(self, numbers: Array) -> "Panels":
        """Some rows as the columns of equal panels, the last being filled up with repeats."""
        count = max(-(-len(numbers) // _PANEL_WIDTH), 1)
        width = 16 * -(-len(numbers) // (16 * count))
        padded = np.zeros(count * width, np.int64)
        padded[: len(numbers)] = numbers
        values = np.empty((count, self.plan.length, width), self.rows.dtype)
        transpose(self.rows, padded, *self.plan.mirror, values)
        return Panels((read_only(values), self.points, read_only(padded)), len(numbers))

    @cached_property
    def all_panels(self) -> "Panels":
        return self.panels(np.arange(len(self.rows)))


@dataclass(frozen=True, eq=False)
class Panels:
    """The columns of a block of K, laid out for the compiled loop, and their unpadded count."""

    arrays: Side
    size: int


@dataclass(frozen=True, eq=False)
class Tiles:
    """The Gram matrix of some lifted ``rows`` against panels, in their precision."""

    left: Lifted
    rows: Array
    right: Panels

    @classmethod
    def between(cls, recipe: Recipe, X: Array, Z: Array) -> "Tiles":
        plan, centre = TilePlan(recipe), Z.mean(axis=0)
        left = plan.lift(X, centre)
        return cls(left, np.arange(len(X)), (left if Z is X else plan.lift(Z, centre)).all_panels)

    def __len__(self) -> int:
        return len(self.rows)

    def normal_product(self, coef: Array, weights: Array, start: Array) -> tuple[Array, Array]:
        """v = start + K·coef and K'·(weights·v), for vectors, on one thread."""
        right, values = self.right.arrays, np.array(start)
        padded = np.zeros(right[0].shape[::2], right[0].dtype)
        padded.flat[: len(coef)] = coef
        left = self._side(slice(None))
        total = normal_product(self.left.steps, left, right, padded, weights, values)
        return values, total.ravel()[: len(coef)]

    def matrix(self, out: Array | None = None) -> Array:
        shape, dtype = (len(self), self.right.size), self.left.rows.dtype
        out = np.empty(shape, dtype) if out is None else out
        self._run(out, np.empty((0, shape[1]), dtype), np.empty((shape[0], 0)))
        return out

    def product(self, coef: Array) -> Array:
        """The matrix times ``coef``, summed in float64."""
        count, dtype = len(self), self.left.rows.dtype
        columns = np.array(np.atleast_2d(coef.T), dtype=dtype, order="C")
        out = np.zeros((count, len(columns)))
        self._run(np.empty((count, 0), dtype), columns, out)
        return out.reshape(count, *coef.shape[1:])

    def symmetric_product(self, coef: Array) -> Array:
        """``product`` for a vector, from half of the tiles. The panels must be of the same rows."""
        right, program, real = self.right.arrays, self.left.steps, self.left.rows.dtype
        (panels, _, width), size = right[0].shape, len(self)
        own, nothing = coef.astype(real), np.empty((0, 0), real)
        total, excess = np.zeros(size), np.zeros(size)

        def strip(panel: int) -> Array:
            rows, part = slice(panel * width, (panel + 1) * width), np.zeros(size)
            back = own[rows]
            if len(back):
                sums = own[None], part[rows, None], back, part
                fill(program, self._side(rows), right, (panel, panels), nothing, sums)
            return part

        with serial_blas() as threads:
            for wave in blocks(panels, 4 * threads):
                for part in parallel_map(strip, range(wave.start, wave.stop)):
                    total, excess = kahan_step(total, excess, part)
        return total

    def _side(self, part: slice) -> Side:
        return self.left.rows, self.left.points, np.array(self.rows[part], np.int64)

    def _run(self, matrix: Array, coef: Array, sums: Array) -> None:
        plan, program, right = self.left.plan, self.left.steps, self.right.arrays
        count, cost, panels = len(self), self.right.size * plan.cost, len(right[0])
        unmirrored = np.empty(0, coef.dtype), np.empty(0)

        def task(parts: tuple[slice, slice]) -> None:
            rows, span = parts[0], (parts[1].start, parts[1].stop)
            products = coef, sums[rows], *unmirrored
            fill(program, self._side(rows), right, span, matrix[rows], products)

        if count * cost > 2 * _SMALLEST_TASK:
            entries = min(max(count * cost // 16, _SMALLEST_TASK), _LARGEST_TASK)
            height = min(TILE_ROWS * -(-entries // (TILE_ROWS * cost)), count)
            # A product's sums must not depend on the threads, so only a matrix is split across.
            across = panels if len(coef) else -(-panels * entries // (height * cost))
            parallel_map(task, list(product(blocks(count, height), blocks(panels, across))))
        elif count and cost:
            task((slice(count), slice(0, panels)))


def _address(kind: int, loop: str, real: str) -> int:
    """The address of a step's loop, compiled for the arguments that its kind is given."""
    if kind == PRODUCT:
        return 0
    row, exact = (real, 1), ("float64", 1)
    others = {CORRECTED: [exact, ("float64", 2), ("int64", 1)], DIFFERENCES: [(real, 2)]}
    return address_of(getattr(steps, loop), row, row, *others.get(kind, []), exact)
