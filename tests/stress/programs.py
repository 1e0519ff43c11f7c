"""The verdict on one random program. ``python -m tests.stress.programs --help`` is the long run.

The referee states the same model in ordinary units, on features from its own kernel formulas, and
solves it with plain CVXPY. It shares no code with the package.
"""

import argparse
import sys
import warnings
from collections import Counter

import cvxpy as cp
import numpy as np

from convexreg.errors import ConvergenceWarning, ConvexRegError, InfeasibleError, NoMinimizerError
from tests.stress.programs_cases import (
    INFEASIBLE,
    NO_MINIMIZER,
    SOLVABLE,
    Readable,
    Rescaled,
    draw,
    model,
)

# The referee's own accuracy, relative to its optimum; and in a constraint, whose sides are near 1.
_SLACK, _BREACH = 1e-7, 1e-6


def gram(case, points):
    """Of the values at the points, and then of the slopes along column 0 at the case's Z."""
    both, count = np.vstack([points, case.Z]), len(points)
    squares = ((both[:, None] - both) ** 2).sum(axis=2)
    if case.kernel == "laplacian":
        return np.exp(-case.gamma * np.sqrt(squares))[:count, :count]
    x = both[:, 0]
    if case.kernel == "gaussian":
        K, slope = np.exp(-case.gamma * squares), 2 * case.gamma * (x[:, None] - x)
        right, twice = slope * K, (2 * case.gamma - slope**2) * K
    else:
        base = both @ both.T + 1
        K, right, twice = base**3, 3 * base**2 * x[:, None], 3 * base**2 + 6 * base * np.outer(x, x)
    values, slopes = slice(count), slice(count, None)
    cross = right[values, slopes]
    return np.block([[K[values, values], cross], [cross.T, twice[slopes, slopes]]])


class Explicit(Readable):
    """The function as features times weights, plus an offset."""

    def __init__(self, case):
        self.case, self.points = case, np.unique(np.vstack([case.X, case.Z]), axis=0)
        eigenvalues, eigenvectors = np.linalg.eigh(gram(case, self.points))
        kept = eigenvalues > 1e-14 * eigenvalues[-1]
        self.features = eigenvectors[:, kept] * np.sqrt(eigenvalues[kept])
        self.w, self.intercept = cp.Variable(kept.sum()), cp.Variable()
        width = case.X.shape[1]
        self.line = cp.Variable(width) if case.offset == "linear" else np.zeros(width)
        self.norm, self.norm_squared = cp.norm(self.w, 2), cp.sum_squares(self.w)

    def __call__(self, points):
        rows = (points[:, None] == self.points).all(axis=2).argmax(axis=1)
        return self.features[rows] @ self.w + points @ self.line + self.intercept

    def derivative(self, points, column):
        return self.features[len(self.points) :] @ self.w + self.line[column]


class Returned(Readable):
    """The function that the package returned, as constants in ordinary units."""

    def __init__(self, stated, fitted):
        self.case, self.stated, self.fitted = stated.case, stated, fitted
        self.norm = cp.Constant(fitted.norm / stated.unit)
        self.norm_squared = self.norm**2

    def __call__(self, points):
        return cp.Constant(self.fitted.predict(points * self.stated.columns) / self.stated.unit)

    def derivative(self, points, column):
        slopes = self.fitted.derivative(points * self.stated.columns, column)
        return cp.Constant(slopes * self.stated.columns[column] / self.stated.unit)


def optimum(case):
    """The referee's optimum, or None if its solver does not reach its accuracy."""
    cost, conditions = model(case, Explicit(case), lambda *shape: cp.Variable(shape))
    problem = cp.Problem(cp.Minimize(cost), conditions)
    attempts = [
        ("CLARABEL", {"tol_gap_abs": each / 100, "tol_gap_rel": each, "tol_feas": each})
        for each in (1e-12, 1e-11, 1e-10, 1e-9)
    ]
    # Clarabel's last accuracy can miss a small optimum by more than _SLACK, so ECOS comes before.
    attempts.insert(-1, ("ECOS", {"abstol": 1e-12, "reltol": 1e-11, "feastol": 1e-11}))
    for solver, options in attempts:
        try:
            problem.solve(solver, **options)
        except cp.SolverError:
            continue
        if problem.status == cp.OPTIMAL:
            # Its point may gain from slight breaches, which its multipliers price.
            return problem.value + sum(map(price, conditions))
    return None


def breach(condition):
    if isinstance(condition, cp.ExpCone):
        return np.max(np.exp(condition.x.value) / condition.z.value - 1)
    return np.max(condition.violation())


def price(condition):
    multipliers = np.hstack([np.ravel(each.value) for each in condition.dual_variables])
    return np.abs(multipliers).max() * max(breach(condition), 0)


def check(stated, result, least):
    """Raises if the certificate claims what the referee refutes."""
    certificate, unit = result.certificate, stated.cost_unit
    if stated.case.rising:  # The referee's optimum is without the shape, so it is a lower bound.
        if certificate.optimal and least is not None:
            assert certificate.primal / unit >= least - _SLACK * abs(least) - 1e-11, "too low"
        values = Returned(stated, result[stated.function])(np.linspace(-1, 1, 4001)[:, None]).value
        falls = np.maximum.accumulate(values) - values
        assert not result.guarantees[0].holds or falls.max() <= 1e-9, "the guarantee is false"
    elif least is not None:
        slack = _SLACK * abs(least) + 1e-11
        assert certificate.dual / unit <= least + slack, f"the bound is above the optimum {least}"
        near = abs(certificate.primal / unit - least) <= slack
        # An interior-point method stops short of an optimum of exactly 0, which is checked below.
        near = near or (certificate.primal == 0 and least < 1e-9)
        assert near or not certificate.optimal, f"optimal, but the optimum is {least}"
    if certificate.optimal:
        values = iter([cp.Constant(each.value) for each in stated.variables])
        returned = Returned(stated, result[stated.function])
        cost, conditions = model(stated.case, returned, lambda *shape: next(values))
        assert np.isclose(cost.value, certificate.primal / unit, _SLACK, 1e-11), "another cost"
        assert max(map(breach, conditions), default=0) <= _BREACH, "optimal, but not feasible"


def judge(case, solver="auto"):
    """Gives "certified", "unrefereed", "not proved" or a true verdict. A fault is raised."""
    stated = Rescaled(case)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", UserWarning)
        try:
            result = stated.program.solve(solver)
        except InfeasibleError:
            assert case.truth == INFEASIBLE, f"called infeasible, but it is: {case.truth}"
            return INFEASIBLE
        except NoMinimizerError:
            assert case.truth == NO_MINIMIZER, f"said to have no minimizer, but it is: {case.truth}"
            return NO_MINIMIZER
        except ConvexRegError as error:
            assert type(error) is ConvexRegError, error
            return "not proved"
        optimal = result.certificate.optimal
        warned = any(issubclass(each.category, ConvergenceWarning) for each in caught)
        assert warned != optimal, "the warning contradicts the certificate"
        assert case.truth == SOLVABLE or not optimal, f"optimal, but it is: {case.truth}"
        least = optimum(case) if case.truth == SOLVABLE else None
        check(stated, result, least)
    if not optimal:
        return "not proved"
    return "unrefereed" if least is None else "certified"


def main():
    parser = argparse.ArgumentParser(description="Solve and referee seeded random programs.")
    parser.add_argument("count", type=int)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--solver", default="auto")
    options = parser.parse_args()
    tallies = {"well scaled": Counter(), "rescaled": Counter()}
    for seed in range(options.start, options.start + options.count):
        case = draw(seed)
        try:
            outcome = detail = judge(case, options.solver)
        except Exception as error:
            outcome, detail = "ALARM", f"ALARM {error!r}"
        if outcome in ("ALARM", "not proved"):
            scales = {name: f"{scale:.0e}" for name, scale in case.scales.items()}
            kind = case.truth, case.loss, case.penalty, case.kernel, case.extras, scales
            print(seed, detail, *kind, sep="; ", flush=True)
        tallies["rescaled" if case.scales else "well scaled"][outcome] += 1
    for name, tally in tallies.items():
        settled = 1 - (tally["not proved"] + tally["ALARM"]) / max(tally.total(), 1)
        print(f"{name}: {settled:.1%} settled, {dict(tally)}")
    sys.exit(any(tally["ALARM"] for tally in tallies.values()))


if __name__ == "__main__":
    main()
