"""The verdict on one random problem. ``python -m tests.stress.judge COUNT`` is the long run."""

import sys
import warnings
from collections import Counter
from time import monotonic

import numpy as np

from convexreg.errors import (
    ConvergenceWarning,
    InfeasibleError,
    InputError,
    NoMinimizerError,
    TooLargeError,
)
from tests.stress import checks, oracle
from tests.stress.cases import draw

#: The seconds for each solve of the long run. Twice as many is a fault.
TIME_LIMIT = 20.0


def judge(case, time_limit=None, notes=None):
    """Gives "certified", "warned" or the name of a justified error. A fault is an exception.

    The list ``notes`` is told of a solve that ran out of time, and of an oracle that was loose.
    """
    notes = [] if notes is None else notes
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", UserWarning)
        try:
            problem = case.problem()
            solution = _solve(case, problem, time_limit, notes)
        except InputError as error:
            checks.check_refusal(case, error)
            return "InputError"
        except TooLargeError as error:
            checks.check_too_large(case, error)
            return "TooLargeError"
        except NoMinimizerError:
            checks.check_direction(case, problem, problem.existence().direction)
            return "NoMinimizerError"
        except InfeasibleError:
            checks.check_infeasible(case, problem)
            return "InfeasibleError"
        assert str(solution) and str(solution.uniqueness())
        model = oracle.model_of(case, problem, solution)
        checks.check_predictions(case, solution, model)
    warned = any(issubclass(each.category, ConvergenceWarning) for each in caught)
    assert warned != solution.certificate.optimal, "the warning contradicts the certificate"
    with np.errstate(all="ignore"):
        if not warned:
            checks.check_feasible(case, model)
        best = oracle.upper_bound(case, solution.kernel)
        if not checks.check_gap(case, model, solution.certificate, best) and not warned:
            notes.append("oracle was loose")
    return "warned" if warned else "certified"


def _solve(case, problem, time_limit, notes):
    started = monotonic()
    try:
        return problem.solve(case.solver, formulation=case.formulation, time_limit=time_limit)
    finally:
        if time_limit and (seconds := monotonic() - started) >= time_limit:
            notes.append("hit the time limit")
            assert seconds <= 2 * time_limit, f"overran the time limit: {seconds:.0f} s"


def main(count=10_000, first=0):
    """The exit status: 1 for a fault, or if under 99 % of the well-scaled solves certify."""
    tally = Counter()
    for case in map(draw, range(first, first + count)):
        started, notes, detail = monotonic(), [], ""
        try:
            verdict = judge(case, TIME_LIMIT, notes)
        except Exception as error:
            verdict, detail = "FAULT", f": {type(error).__name__}: {error}"
        seconds = monotonic() - started
        if detail or (verdict == "warned" and case.well_scaled) or seconds > 10:
            print(f"{verdict} in {seconds:.0f} s{detail}\n  {case}", flush=True)
        scale = "well scaled" if case.well_scaled else "extreme"
        tally.update((scale, each) for each in [verdict, *notes])
    for (scale, verdict), number in sorted(tally.items()):
        print(f"{scale:12} {verdict:19} {number}")
    certified, warned = tally["well scaled", "certified"], tally["well scaled", "warned"]
    late = sum(number for (_, what), number in tally.items() if what == "hit the time limit")
    print(f"{certified} of {certified + warned} well-scaled solves certified; 99 % must.")
    print(f"{late} solves hit the limit of {TIME_LIMIT:g} s.")
    return int(certified < 99 * warned or any(verdict == "FAULT" for _, verdict in tally))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
