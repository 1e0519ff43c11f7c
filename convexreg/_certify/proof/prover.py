"""One proof from start to end."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from flint import arb, ctx

from convexreg._certify.judge import Graded
from convexreg._certify.proof.duality import DualPoint, Enclosures, dual_value, enclose
from convexreg._certify.proof.numbers import float_above, float_below
from convexreg._certify.proof.statement import Statement, read
from convexreg._certify.proof.witness import feasible_point
from convexreg._form.binding import Layout
from convexreg.certificate import Proof

# Any precision gives true bounds. The first is enough unless sums cancel by over 60 bits.
_PRECISIONS = (120, 256, 1024)
# python-flint has one precision for the process, so two proofs could restore it out of order.
_precision_lock = threading.Lock()


def prove(graded: Graded, layout: Layout, tol: float, tell: Callable[[str], None]) -> Proof:
    with exact_arithmetic():
        problem, model = read(graded, layout)
        tell("Proving: making the dual point exactly feasible")
        point = feasible_point(problem, graded.subgradients, model.offset)

        def bounds(report: Callable[[float], None]) -> Enclosures:
            found = enclose(problem, model, point, report)
            return found._replace(dual=or_zero_point(problem, point, found.dual))

        return rounded(sharpest(bounds, tell), tol, problem.notes)


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    # NumPy would report the processor's flags, which FLINT sets in estimates that it checks itself.
    with _precision_lock, np.errstate(all="ignore"), ctx.workprec(_PRECISIONS[0]):
        yield


def sharpest(
    bounds: Callable[[Callable[[float], None]], Enclosures], tell: Callable[[str], None]
) -> Enclosures:
    """Call ``bounds`` at rising precisions, until more bits would not change the result."""

    def report(bits: int, done: float) -> None:
        tell(f"Proving in {bits}-bit balls: {done:.0%}")

    for bits in _PRECISIONS:
        with ctx.workprec(bits):
            found = bounds(partial(report, bits))
            if _sharp(found):
                break
    return found


def or_zero_point(problem: Statement, point: DualPoint, dual: arb) -> arb:
    """The better of ``dual`` and the dual value at 0, which wins for a perfect fit."""
    zero = DualPoint(point.a * 0, point.e * 0)
    return max(dual, dual_value(problem, zero, arb(0), arb(0)), key=float_below)


def _sharp(found: Enclosures) -> bool:
    """Whether more bits would leave the reported floats as they are."""
    radius = found.primal.rad() + found.dual.rad()
    return bool(radius.is_finite() and radius <= abs(found.primal.mid()) / 2**60)


def rounded(found: Enclosures, tol: float, notes: tuple[str, ...]) -> Proof:
    lower, upper = float_below(found.dual), float_above(found.primal)
    gap = float_above(arb(upper) - lower)
    scale = max(abs(upper), abs(lower))
    relative = float_above(arb(gap) / scale) if 0 < gap < math.inf else gap
    excess = float_above(1 / found.shrinkage - 1)
    if excess > tol:
        notes += (f"‖f‖ passes max_norm by {excess:.1e} of it",)
    return Proof(
        relative <= tol and excess <= tol, lower, upper, gap, relative, tol, "; ".join(notes)
    )
