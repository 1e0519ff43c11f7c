"""The verdict on one random problem. ``python -m tests.stress.judge --help`` is the long run."""

import argparse
import sys
import time
import warnings
from collections import Counter
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from convexreg.errors import (
    ConvergenceWarning,
    InfeasibleError,
    InputError,
    NoMinimizerError,
    TooLargeError,
)
from tests.stress import checks, oracle, units
from tests.stress.families import FAMILIES
from tests.stress.referee import Referee

# The most rows that CVXPY is given, and how often it also checks a case that a proof has settled.
_ORACLE_ROWS, _ORACLE_EVERY = 300, 50
# One case in this many is also judged in other units.
_TWIN_EVERY = 7
# A step that cannot be cut short may take this many seconds past the time limit.
_OVERRUN = 20.0


def judge(case, time_limit=None, notes=None, *, twin=False):
    """Gives "certified", "warned" or the name of a justified error. A fault is an exception.

    The list ``notes`` is told who refereed, and of a solve that ran out of time. With ``twin``, the
    case is judged in other units too.
    """
    notes = [] if notes is None else notes
    answer = _answer(case, time_limit, notes)
    other, factor = units.twin_of(case) if twin else (None, None)
    if other and other.far and answer[0] == "NoMinimizerError":
        factor = np.nan  # An escape reaches any bound, so the far point's is not idle.
    if other:
        try:
            other_answer = _answer(other, time_limit, [])
            units.check_alike(answer, other_answer, factor)
        except Exception as error:
            raise AssertionError(f"with {other.messes[-1]}: {error!r}") from error
        notes.append(f"twin: {other_answer[0]}")
    return answer[0]


def _answer(case, time_limit, notes):
    """The verdict, and the certificate if there is one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", UserWarning)
        try:
            problem = case.problem()
            solution = _solve(case, problem, time_limit, notes)
        except InputError as error:
            checks.check_refusal(case, error)
            return "InputError", None
        except TooLargeError as error:
            checks.check_too_large(case, error)
            return "TooLargeError", None
        except NoMinimizerError:
            checks.check_direction(case, problem, problem.existence().direction)
            return "NoMinimizerError", None
        except InfeasibleError:
            checks.check_infeasible(case, problem)
            return "InfeasibleError", None
        warned = any(issubclass(each.category, ConvergenceWarning) for each in caught)
        assert warned != solution.certificate.optimal, "the warning contradicts the certificate"
        assert case.seed % 4 or str(solution)
        # Each of these may solve again, with no time limit.
        if case.seed % 10 == 0 and len(case.X) <= _ORACLE_ROWS and (case.well_scaled or not warned):
            assert str(solution.uniqueness())
            checks.check_prediction_bounds(case, solution)
        if warned:
            checks.check_no_worse_than_the_offset(case, solution)
        (_by_proof if case.provable else _by_oracle)(case, problem, solution, notes)
    return "warned" if warned else "certified", solution.certificate


def _by_proof(case, problem, solution, notes):
    """A proof usually confirms the gap. If not, better models are sought that would refute it."""
    referee = Referee(case, solution)
    referee.check_objective(problem)
    referee.check_verdict()
    referee.check_dual(referee.proof.upper)
    confirmed = referee.confirms(referee.proof.lower)
    if not confirmed:
        finer = problem.solve(tol=1e-13, time_limit=1).prove()
        referee.check_against(finer.upper)
        confirmed = referee.confirms(finer.lower)
    sampled = len(case.X) <= 40 and case.seed % _ORACLE_EVERY == 0
    if sampled or (not confirmed and len(case.X) <= _ORACLE_ROWS):
        checks.check_predictions(case, solution, oracle.model_of(case, problem, solution))
        # A proof takes that basis as its floats, and the oracle takes it exactly.
        if case.offset != "kernel" or case.well_scaled:
            with np.errstate(all="ignore"):
                # The oracle rounds too, and its rows' errors need not cancel as it supposes.
                rounding = referee.floor / oracle.COARSER
                referee.check_against(oracle.upper_bound(case, solution.kernel) + rounding)
    notes.append("confirmed by a proof" if confirmed else "NOT CONFIRMED")


def _by_oracle(case, problem, solution, notes):
    model, certificate = oracle.model_of(case, problem, solution), solution.certificate
    checks.check_predictions(case, solution, model)
    with np.errstate(all="ignore"):
        if certificate.optimal or any(each.holds for each in solution.guarantees):
            checks.check_feasible(case, model)
        checks.check_guarantee(case, solution)
        checks.check_predicted_shape(case, solution)
        checks.check_free_fit(case, problem)
        near = checks.check_gap(case, model, certificate, oracle.upper_bound(case, solution.kernel))
    notes.append("checked by CVXPY" if near or not certificate.optimal else "CVXPY was loose")


def _solve(case, problem, time_limit, notes):
    started = time.monotonic()
    try:
        return problem.solve(case.solver, formulation=case.formulation, time_limit=time_limit)
    finally:
        if time_limit and (seconds := time.monotonic() - started) >= time_limit:
            notes.append("hit the time limit")
            assert seconds <= time_limit + _OVERRUN, f"overran the time limit: {seconds:.0f} s"


def run(family, seeds, time_limit):
    """Prints each case that needs a look. Gives the counts of (kind of data, what happened)."""
    tally = Counter()
    for case in map(FAMILIES[family], seeds):
        started, notes, detail = time.process_time(), [], ""
        try:
            verdict = judge(case, time_limit, notes, twin=case.seed % _TWIN_EVERY == 0)
        except Exception as error:
            verdict, detail = "FAULT", f": {type(error).__name__}: {error}"
        except KeyboardInterrupt:
            print(f"Stopped. Resume at seed {case.seed}.")
            break
        seconds, late = time.process_time() - started, "hit the time limit" in notes
        unexplained = verdict == "warned" and case.well_scaled and not late
        if detail or unexplained or "NOT CONFIRMED" in notes or seconds > 10:
            shape = "{} × {}".format(*case.X.shape)
            print(f"{verdict} in {seconds:.1f} s {notes}{detail}\n  {shape} {case}", flush=True)
        data = "messy" if case.messes else "well scaled" if case.well_scaled else "extreme"
        verdict = "unfinished" if verdict == "warned" and late else verdict
        tally.update((data, each) for each in [verdict, *notes])
    return tally


def main():
    """The exit status: 1 for a fault, or if under 99 % of the well-scaled solves certify."""
    parser = argparse.ArgumentParser(prog="python -m tests.stress.judge")
    parser.add_argument("count", type=int, help="the number of problems")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES, default="small")
    parser.add_argument("--time-limit", type=float, help="processor seconds for each solve")
    options = parser.parse_args()
    limit = options.time_limit or (1.5 if options.family == "large" else 0.3)
    seeds = range(options.first, options.first + options.count)
    # On the processor's clock, a busy machine cuts no more solves short than an idle one.
    with patch("time.monotonic", time.process_time), threadpool_limits(1):
        tally = run(options.family, seeds, limit)
    for (data, what), number in sorted(tally.items()):
        print(f"{data:12} {what:21} {number}")
    certified, warned = tally["well scaled", "certified"], tally["well scaled", "warned"]
    print(f"{certified} of {certified + warned} well-scaled solves certified; 99 % must.")
    print(f"{time.process_time():.0f} s of processor time.")
    return int(certified < 99 * warned or any(what == "FAULT" for _, what in tally))


if __name__ == "__main__":
    sys.exit(main())
