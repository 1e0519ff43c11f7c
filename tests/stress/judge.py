"""The verdict on one random problem. ``python -m tests.stress.judge COUNT`` is the long run."""

import sys
import time
import warnings
from collections import Counter

import numpy as np

from convexreg.errors import ConvergenceWarning, ConvexRegError, InputError, NoMinimizerError
from tests.stress import oracle
from tests.stress.cases import draw


def judge(case):
    """ "certified", "warned", or the name of our own error. Anything else is an exception."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", UserWarning)
        try:
            problem = case.problem()
            solution = problem.solve(case.solver)
        except NoMinimizerError:
            assert problem.existence().exists is False
            return "NoMinimizerError"
        except ConvexRegError as error:
            return "InputError" if isinstance(error, InputError) else type(error).__name__
        assert str(solution) and str(solution.uniqueness())
        rows = case.X[case.weights > 0]
        lower, upper = solution.predict_bounds(rows)
        assert ((lower <= solution.predict(rows)) & (solution.predict(rows) <= upper)).all()
    warned = any(issubclass(each.category, ConvergenceWarning) for each in caught)
    assert warned != solution.certificate.optimal
    with np.errstate(all="ignore"):
        check_bounds(case, solution, solution.certificate)
    return "warned" if warned else "certified"


def check_bounds(case, solution, certificate):
    """The claimed gap must cover the model's true excess over a model found independently."""
    if case.constraint == "increasing":
        return _check_increasing(case, solution) if certificate.optimal else None
    best, value, error = oracle.upper_bound(case, solution.kernel), certificate.primal, 0.0
    if case.constraint in ("none", "max_norm"):
        coef = solution.coef.reshape(len(case.X), -1)
        d = (
            solution.offset_coef.reshape(-1, coef.shape[1])
            if case.offset != "none"
            else 0 * coef[:1]
        )
        value, error = oracle.evaluate(case, oracle.gram(case, solution.kernel), coef, d)
        value = certificate.primal if value == np.inf and not certificate.optimal else value
    # Offset coefficients are shown in raw units, and that conversion rounds them.
    rounding = 1e-14 * abs(value) + error + _last_places(case, solution)
    assert value - best <= certificate.gap + rounding, f"the gap understates {value - best:g}"
    if certificate.optimal:
        assert value - best <= 1.001 * certificate.tol * abs(value) + rounding, "false optimal"


def _last_places(case, solution):
    """The change in the loss when each fitted value moves by a few units in the last place."""
    kept = case.weights > 0
    u = solution.predict(case.X[kept]).reshape(kept.sum(), -1)
    move, y = 2e-14 * np.abs(u).max(), case.y[kept]
    here, *moved = (sum(oracle.losses(case, np, y, u + m)) for m in (0, move, -move))
    return float(np.abs(np.array(moved) - here).max())


def _check_increasing(case, solution):
    if interval := solution.guarantees[0].interval:
        grid = np.tile(case.X[0], (2000, 1))
        grid[:, 0] = np.linspace(*interval, 2000)
        values = solution.predict(grid)
        assert np.diff(values, axis=0).min() >= -1e-9 * max(np.abs(values).max(), case.y_scale)


def main(count, first=0):
    tally, faults, slowest = Counter(), 0, 0.0
    for case in map(draw, range(first, first + count)):
        started = time.process_time()
        try:
            verdict = judge(case)
        except Exception as error:
            verdict, faults = "FAULT", faults + 1
            print(f"FAULT {type(error).__name__}: {error}\n  {case}", flush=True)
        seconds = time.process_time() - started
        if (verdict == "warned" and case.well_scaled) or seconds > 10:
            print(f"{verdict} in {seconds:.0f} s\n  {case}", flush=True)
        tally["well scaled" if case.well_scaled else "extreme", verdict] += 1
        slowest = max(slowest, seconds)
    for (scale, verdict), number in sorted(tally.items()):
        print(f"{scale:12} {verdict:17} {number}")
    print(f"slowest: {slowest:.1f} s")
    return faults


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:] or [10_000]))))
