"""The compiled loop that runs a recipe on tiles.

A tile is a block of rows against one panel of columns, and is small enough to stay in the cache.
Each step of the recipe pushes a tile on a stack, changes the top one, or joins the top two.
"""

import numpy as np

from convexreg._linalg.summation_loops import kahan_step
from convexreg._runtime.addresses import call_at
from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, inner, prefer_wide_vectors
from convexreg._runtime.fortran import PLAIN, TRANSPOSED, gemm, gemv
from convexreg._tiles.recipe import CHANGE, CORRECTED, DIFFERENCES, JOIN
from convexreg._tiles.short_product import BLOCK_ROWS, MOST_BYTES, short_product

#: A multiple of ``BLOCK_ROWS``.
TILE_ROWS = 132
# A strip holds some rows of every panel at once.
_STRIP_BYTES = 2**20

#: (steps, constants, depth of the stack). A step's row holds its kind, the address of its own loop,
#: its range of lifted columns and its range of the constants.
PlanArrays = tuple[Array, Array, int]
#: (lifted rows or panels, the original points, row numbers).
Side = tuple[Array, Array, Array]


@inner
def _tile(
    plan: PlanArrays, rows: Array, left: Side, top: int, right: Side, panel: int, stack: Array
) -> None:
    """Compute one tile of K into ``stack[0]``: the lifted ``rows`` against one panel.

    ``rows`` is a copy of the rows of ``left`` from number ``top`` on.
    """
    steps, columns = plan[0], right[0][panel]
    count, length = rows.shape
    width = columns.shape[1]
    depth = 0
    for step in range(len(steps)):
        kind, loop, start, stop = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        constants = plan[1][steps[step, 4] : steps[step, 5]]
        if kind >= CHANGE:
            if kind == JOIN:
                depth -= 1
            call_at(loop, (stack[depth - 1][: count * width], stack[depth], constants))
            continue
        tile = stack[depth]
        depth += 1
        if kind != DIFFERENCES:
            # The last lifted column of a corrected product is its limit, and no term.
            terms = stop - start - 1 if kind == CORRECTED else stop - start
            if count >= BLOCK_ROWS and terms * rows.itemsize <= MOST_BYTES:
                short_product(rows, start, columns[start : start + terms], tile)
            else:
                z, x = columns[start], rows[0][start:]
                gemm(PLAIN, PLAIN, width, count, terms, 1, z, width, x, length, 0, tile, width)
        for i in range(count):
            if kind == DIFFERENCES:
                row, own = tile[i * width : (i + 1) * width], rows[i][start:stop]
                call_at(loop, (row, own, columns[start:stop], constants))
            elif kind == CORRECTED and rows[i, stop - 1]:
                row, limit = tile[i * width : (i + 1) * width], rows[i][stop - 1 : stop]
                point, numbers = left[1][left[2][top + i]], right[2][panel * width :]
                call_at(loop, (row, limit, point, right[1], numbers, constants))


@inner
def _gather(left: Side, top: int, rows: Array) -> None:
    """Copy ``left``'s lifted rows from ``top`` on into the contiguous ``rows``."""
    for i in range(len(rows)):
        source = left[0][left[2][top + i]]
        for k in range(len(source)):
            rows[i, k] = source[k]


@compiled
def transpose(rows: Array, numbers: Array, order: Array, factors: Array, panels: Array) -> None:
    """Copy some lifted rows into the columns of ``panels``, reordered and scaled.

    ``order`` and ``factors`` are those of a measure's ``mirror``.
    """
    width = panels.shape[2]
    for panel in range(len(panels)):
        for j in range(width):
            source = rows[numbers[panel * width + j]]
            for k in range(len(order)):
                panels[panel, k, j] = factors[k] * source[np.uint64(order[k])]


@compiled
def fill(
    plan: PlanArrays,
    left: Side,
    right: Side,
    panels: tuple[int, int],
    matrix: Array,
    sums_of: tuple[Array, ...],
) -> None:
    """Compute a range of K's panels, multiply them by vectors, and store them in any ``matrix``.

    ``sums_of`` is (coef, product, back, mirrored). K·coef' is added to ``product``. Unless ``back``
    is empty, K'·back is added to ``mirrored``, in all the panels but the first.
    """
    coef, product, back, mirrored = sums_of
    prefer_wide_vectors()
    _, length, width = right[0].shape
    height, outputs, real = min(len(left[2]), TILE_ROWS), len(coef), coef.dtype
    stack, room = np.empty((plan[2], height * width), real), np.empty((height, length), real)
    sums, tile = np.empty((max(height, width), outputs), real), stack[0]
    for top in range(0, len(left[2]), height):
        count = min(height, len(left[2]) - top)
        rows = room[:count]
        _gather(left, top, rows)
        excess = np.zeros((count, outputs))
        for panel in range(panels[0], panels[1]):
            _tile(plan, rows, left, top, right, panel, stack)
            start = panel * width
            used = min(width, coef.shape[1] - start)
            for i in range(count if matrix.size else 0):
                row, target = tile[i * width :], matrix[top + i, start:]
                for j in range(used):
                    target[j] = row[j]
            if not outputs:
                continue
            own, stride = coef[0, start:], coef.shape[1]
            if outputs == 1:
                gemv(TRANSPOSED, used, count, 1, tile, width, own, 1, 0, sums, 1)
            else:
                m = outputs
                gemm(TRANSPOSED, PLAIN, m, count, used, 1, own, stride, tile, width, 0, sums, m)
            for i in range(count):
                for output in range(outputs):
                    product[top + i, output], excess[i, output] = kahan_step(
                        product[top + i, output], excess[i, output], sums[i, output]
                    )
            if len(back) and panel > panels[0]:
                gemv(PLAIN, used, count, 1, tile, width, back[top:], 1, 0, sums, 1)
                for j in range(used):
                    mirrored[start + j] += sums[j, 0]


@compiled
def normal_product(
    plan: PlanArrays, left: Side, right: Side, coef: Array, weights: Array, values: Array
) -> Array:
    """Add K·coef to ``values``, and give K'·(weights·values), computing K only once.

    ``coef`` and the result have a row for each panel.
    """
    (panels, width), real = coef.shape, coef.dtype
    height = max(_STRIP_BYTES // coef.nbytes // 16, 1) * 16
    # Each panel's stack begins just after the tile of the panel before.
    strip, total = np.empty((panels + plan[2], height * width), real), np.zeros(coef.shape)
    room, sums = np.empty((height, left[0].shape[1]), real), np.empty(max(height, width), real)
    weighted = np.empty(height, real)
    for top in range(0, len(values), height):
        count = min(height, len(left[2]) - top)
        rows = room[:count]
        _gather(left, top, rows)
        for panel in range(panels):
            _tile(plan, rows, left, top, right, panel, strip[panel:])
            gemv(TRANSPOSED, width, count, 1, strip[panel], width, coef[panel], 1, 0, sums, 1)
            for i in range(count):
                values[top + i] += sums[i]
        for i in range(count):
            weighted[i] = weights[top + i] * values[top + i]
        for panel in range(panels):
            gemv(PLAIN, width, count, 1, strip[panel], width, weighted, 1, 0, sums, 1)
            for j in range(width):
                total[panel, j] += sums[j]
    return total
