"""SMO with a cache of K's rows, as in LIBSVM, for many ``DualProgram``s that keep one or two sums.

This driver is compiled whole, so that a small problem, or each of a thousand pairs of classes,
costs microseconds and not the milliseconds of ``smo``'s numpy. That one stays for what does not fit
here: many rows, other offsets, constraints. Both take their pair steps in ``dense_descent``.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.stack import Stack, can_stack
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import budget_bytes
from convexreg._runtime.threads import parallel_map, serial_blas
from convexreg._solvers.base import Settings

# On more rows, reading whole rows of K costs more than computing afresh the parts that matter:
# for a cheap kernel, and for any.
_MOST_CHEAP_ROWS, _MOST_ROWS = 2400, 6000
# A problem of up to this many rows needs too many of them to be worth choosing among.
_ALL_ROWS = 256


class StackPoint(NamedTuple):
    #: Columns, with an entry for each variable and for each intercept.
    w: Array
    intercepts: Array
    #: For each problem: its count of pair steps, and whether it is solved. If so, each of its
    #: intercepts is the middle of those that are optimal.
    steps: Array
    solved: Array


def cache_entries() -> int:
    return int(min(budget_bytes() / 4, 3e8) / 8)


def most_rows(form: Form) -> int:
    """The size up to which a problem on some of the form's rows is solved here."""
    return _MOST_CHEAP_ROWS if form.rows <= _MOST_CHEAP_ROWS or form.gram.cheap else _MOST_ROWS


def suits_cache(form: Form) -> bool:
    if form.rows > most_rows(form) or not can_stack(form):
        return False
    return form.offset.is_intercept or _second_level(form) is not None


def solve_cached(form: Form, settings: Settings) -> tuple[Candidate, bool]:
    """A form that ``suits_cache``: the best point reached, and whether it is the solution."""
    from convexreg._gram.stacked import StackedGram

    frame = form.offset
    second = _second_level(form)
    rows = np.arange(form.rows) if second is None else np.argsort(second, kind="stable")
    room = np.empty(min(form.rows**2, cache_entries()))
    gram = StackedGram(form.gram, [rows], np.array([[0, -1]]), room)
    stack = Stack(form, gram, form.y[rows])
    # The free functions' values on the rows of each sum, inverted.
    inverse = 1 / frame.normals[:1]
    if second is not None:
        inverse = np.linalg.inv(frame.normals[rows[[0, -1]]])
        stack = stack.with_two_sums(np.array([np.sum(~second)]), (frame.rhs @ inverse)[None])
    point = solve_stack(stack, settings)
    gram.share_product(point.w)
    dual = np.empty(form.y.shape)
    dual[rows] = point.w
    return Candidate.from_dual(form, dual, inverse @ point.intercepts), bool(point.solved[0])


def _second_level(form: Form) -> Array | None:
    """If the offset is a free constant on each of two sets of rows, a mask of the second set."""
    frame = form.offset
    if frame.basis.shape[1] != 2 or frame.normals.shape[1] != 2:
        return None
    second = (frame.basis != frame.basis[0]).any(axis=1)
    others = frame.basis[second]
    return second if (others == others[0]).all() else None


def solve_stack(stack: Stack, settings: Settings) -> StackPoint:
    from convexreg._solvers.dual import cached_loops as loops

    gram, terms = stack.gram, _terms(stack)
    records = np.zeros((len(gram.lengths), loops.RECORD_LENGTH))
    status, steps = records[:, loops.STATUS], records[:, loops.STEPS]
    problems = terms, stack.splits, stack.totals, records
    spans = gram.spans

    def run(span: tuple[int, int]) -> None:
        loops.advance(gram.arrays, gram.wanted, span, *problems, _loops())

    with serial_blas():
        gram.fill_small(_ALL_ROWS)
        while not settings.expired and gram.fetch():
            parallel_map(run, spans)
            running = (status < loops.SOLVED).tolist()
            spans = [(first, last) for first, last in spans if any(running[first:last])]
            if not spans:
                break
            taken = int(steps.sum())
            settings.tell(f"SMO: {taken:,} steps")
            if taken > settings.budget:
                break
    intercepts = records[:, loops.INTERCEPTS :][:, : stack.totals.shape[1]].reshape(-1, 1)
    return StackPoint(terms[6, :, None] + 0.0, intercepts, steps, status == loops.SOLVED)


def _terms(stack: Stack) -> Array:
    """The rows that ``advance`` reads, with room for w and its gradient."""
    pieces, scale = stack.loss.dual_pieces(stack.y), stack.dual_scale
    terms = np.zeros((8, stack.rows, 1))
    terms[0] = scale * -pieces.upper
    terms[1] = scale * -pieces.lower
    terms[2] = pieces.width
    terms[3] = pieces.softness / scale
    terms[4] = pieces.target
    terms[5, :, 0] = stack.norms
    return terms.reshape(8, -1)


@cache
def _loops() -> tuple[int, int, int]:
    from convexreg._runtime.addresses import address_of
    from convexreg._solvers.dual.newton_steps import steps_keeping_sums
    from convexreg._solvers.dual.pair_steps import dense_descent, step_loop

    real, whole, flag = ("float64", 0), ("int64", 0), ("boolean", 0)
    vector, matrix = ("float64", 1), ("float64", 2)
    return (
        address_of(dense_descent, ("float32", 2), *[vector] * 5, real, whole, flag, whole, whole),
        address_of(steps_keeping_sums, ("float64", 3), matrix, whole, vector, whole),
        step_loop(keeps_sum=True),
    )
