"""Verdicts on existence and uniqueness of random programs with ties, against brute force.

``python -m tests._compiler.verdicts 2000`` runs that many. The referee fixes f at the optimum of
the plain twin, and then minimizes and maximizes each variable over the near-optimal points.
"""

import sys
import warnings

import cvxpy as cp
import numpy as np

from convexreg import Program
from convexreg.errors import InputError
from tests._compiler import separable
from tests._compiler.separable import Draw, Ours, Plain, least

# The referee's points may cost this much more than the optimum. That widens a range by its root.
SLACK, WIDENING, FAR = 1e-8, 5e-3, 1e3


def check(seed):
    """The verdict on one program. A fault is an ``AssertionError``."""
    ours, plain = Draw(seed, Ours, ties=True), Draw(seed, Plain, ties=True)
    program, cost = Program(ours.objective, ours.constraints), plain.sign * plain.objective.expr
    best, found = least(cp.Minimize(cost), plain.constraints), program.existence()
    # A direction can be checked from any point, even one that the solver calls inaccurate.
    if np.isnan(best) and not (found.direction and cost.value is not None):
        return "no referee"
    if found.exists is False:
        return check_escape(found, ours, plain, best)
    if found.exists is None:
        return "existence undecided"
    assert np.isfinite(best), f"said to exist, where the infimum is {best}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            uniqueness = program.solve("native").uniqueness()
    except InputError:
        return "not compiled"
    if uniqueness.unique is None:
        return "uniqueness undecided"
    near = [*plain.constraints, cost <= best + SLACK * (1 + abs(best))]
    near += [each == each.value for f in plain.functions for each in f.both.variables()]
    widest = 0.0
    for mine, theirs in subjects(ours, plain, program):
        low, high = map(np.ravel, uniqueness.range(mine))
        widest = max(widest, (high - low).max())
        # The first and the last entry stand for a vector of slacks.
        for entry in {0, len(low) - 1}:
            value = theirs.flatten("C")[entry]
            for side, end in (-1, low[entry]), (1, high[entry]):
                reach = least(cp.Maximize(side * value), [*near, side * value <= FAR], 1e-9)
                if reach == -np.inf:  # Clarabel calls empty a set that holds its own optimum.
                    return "no referee"
                expected = min(side * end, FAR)
                assert not abs(reach - expected) > WIDENING, f"{mine} ends at {reach}, not {end}"
    assert uniqueness.unique == (widest == 0)
    return "unique" if uniqueness.unique else "not unique"


def subjects(ours, plain, program):
    """Each variable and intercept of the program, with its twin."""
    used = set(map(id, [*program.variables(), *program.functions]))
    pairs = [(ours.w, plain.w), *zip(ours.variables, plain.variables, strict=True)]
    pairs += [
        (f.f, g.b) for f, g in zip(ours.functions, plain.functions, strict=True) if f.f.offset
    ]
    return [pair for pair in pairs if id(pair[0]) in used]


def check_escape(found, ours, plain, best):
    if "no minimizer" in found.reason and found.direction is None:
        return check_unattained(plain)
    if found.direction is None:
        # Clarabel's "unbounded" shows only that the dual is infeasible, so the cost is left out.
        is_empty = least(cp.Minimize(0), plain.constraints) == np.inf
        assert is_empty, f"called infeasible, with the optimum {best}"
        return "infeasible"
    if not np.isinf(best):
        # A smooth loss has an infimum. From any feasible point, the direction must lower the cost.
        cost, costs, excesses = plain.sign * plain.objective.expr, [], []
        bounds = [each for variable in (plain.w, *plain.variables) for each in variable.domain]
        conditions = [*plain.constraints, *(b for b in bounds if b.expr.value is not None)]
        pairs = [
            (theirs, found.direction[mine])
            for mine, theirs in subjects(ours, plain, Program(ours.objective, ours.constraints))
        ]
        start = [theirs.value for theirs, _ in pairs]
        for step in -20.0, 0.0, 50.0:
            for (theirs, move), value in zip(pairs, start, strict=True):
                theirs.save_value(value + step * move.reshape(theirs.shape))
            costs.append(cost.value)
            excesses.append(np.hstack([0.0, *map(signed_excess, conditions)]))
        assert costs[2] <= costs[1] + 1e-9 and costs[2] < costs[0], f"the costs are {costs}"
        # No constraint may tighten at all, whatever room it has, or lacks, at the solver's point.
        rise = np.max(excesses[2] - excesses[1])
        assert rise < 1e-8, f"a constraint tightens by {rise}"
    return "no minimizer"


def check_unattained(plain):
    """The general route shows no direction, so the best point in a box must lie on its edge."""
    cost = cp.Minimize(plain.sign * plain.objective.expr)
    free = cp.hstack([plain.w, *plain.variables, *(f.b for f in plain.functions)])
    near, far = (least(cost, [*plain.constraints, cp.abs(free) <= side]) for side in (5, 10))
    assert far < near - SLACK, f"the least costs in two boxes are {near} and {far}"
    return "no minimizer"


def signed_excess(condition):
    """Numbers that are at most 0 where the condition holds."""
    value = np.ravel(condition.expr.value)
    if isinstance(condition, cp.constraints.Equality):
        return np.append(value, -value)
    return -value if isinstance(condition, cp.constraints.NonNeg) else value


if __name__ == "__main__":
    sys.exit(separable.main(check))
