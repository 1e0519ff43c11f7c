"""Programs with one constraint that does not compile, against plain CVXPY and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

from convexreg import Function, Program, kernels
from convexreg.errors import InfeasibleError, InputError
from tests._compiler import separable

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.2 * RNG.normal(size=30)
KERNEL = kernels.Gaussian(0.7)


def a_budget(draw):
    e, limit = draw.affine(), draw.rng.uniform(0.5, 4)
    return draw.pick(
        lambda: cp.sum(cp.pos(e)) <= limit,
        lambda: cp.sum_squares(e) <= limit + draw.w[0],
        lambda: cp.norm(e) <= limit / 2,
        lambda: limit >= cp.sum(cp.huber(e, 0.5)),
        lambda: cp.mean(cp.logistic(e)) <= limit / 6,
        lambda: cp.norm1(e) + draw.functions[0].norm_squared / 8 <= 2 * limit,
    )()


def check(seed):
    """The referee's verdict on a random program that has one budget, among other constraints."""

    class WithBudget(separable.Draw):
        def __init__(self, *given):
            super().__init__(*given)
            self.constraints.append(a_budget(self))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(separable, "Draw", WithBudget)
        return separable.check(seed)


def test_random_programs_agree_with_plain_cvxpy():
    verdicts = [check(seed) for seed in range(8)]
    assert verdicts.count("certified") >= 5, verdicts


@pytest.mark.parametrize("power", [1, 2])
def test_a_bound_on_the_residuals_gives_ridge_regression_at_morozovs_lam(power):
    f, K, limit = Function(KERNEL, offset=None), KERNEL(X), cp.Parameter(nonneg=True)
    bound = (cp.norm(f(X) - Y) if power == 1 else cp.sum_squares(f(X) - Y)) <= limit
    program = Program(cp.Minimize(f.norm_squared), [bound])

    def coef(lam):
        return np.linalg.solve(K + lam * np.eye(30), Y)

    for length in 1.0, 3.0:
        limit.value = length**power
        lam = brentq(lambda lam, length=length: lam * np.linalg.norm(coef(lam)) - length, 1e-9, 99)
        result = program.solve("native")
        assert result.certificate.optimal and result.certificate.rigorous
        assert result.objective == pytest.approx(coef(lam) @ K @ coef(lam), rel=1e-8)
        slope = 2 * length if power == 1 else 1
        assert bound.dual_value == pytest.approx(slope / lam, rel=1e-3)


def test_a_budget_is_met_where_the_lagrangians_solution_jumps():
    # The intercept goes from 1 to -1 as the multiplier passes 1, and f(0) = -0.5 needs a mixture.
    f = Function(KERNEL)
    false_alarms = cp.sum(cp.pos(1 + f([0.0, 0.0]))) <= 1
    cost = 2 * cp.pos(1 - f(0.0)) + f.norm_squared
    result = Program(cp.Minimize(cost), [false_alarms]).solve("native")
    assert result.certificate.optimal and result.objective == pytest.approx(3)
    assert result[f].predict([0.0]) == pytest.approx(-0.5)


def test_a_budget_that_is_not_spent_changes_nothing():
    f = Function(KERNEL)
    cost, loose = cp.sum_squares(f(X) - Y) + f.norm_squared, cp.norm1(f(X)) <= 1000
    result = Program(cp.Minimize(cost), [loose]).solve("native")
    assert result.certificate.optimal and loose.dual_value < 1e-8
    assert result.objective == pytest.approx(Program(cp.Minimize(cost)).solve().objective, rel=1e-8)


def test_a_budget_that_cannot_be_met_is_left_to_the_general_route():
    f = Function(KERNEL)
    program = Program(cp.Minimize(f.norm_squared), [cp.norm1(f([0.0, 0.0]) - [1, 3]) <= 1])
    with pytest.raises(InputError, match="no multiplier was found"):
        program.solve("native")
    with pytest.raises(InfeasibleError):
        program.solve()


def test_a_budget_has_a_minimizer_and_bounds_on_its_predictions():
    f = Function(KERNEL)
    program = Program(cp.Minimize(f.norm_squared), [cp.norm(f(X) - Y) <= 1.5])
    assert program.existence().exists
    exact = program.solve(tol=1e-12)[f].predict(2 * X)
    rough = Program(program.objective, program.constraints).solve(tol=1e-3)[f]
    low, high = rough.predict_bounds(2 * X)
    assert np.abs(rough.predict(2 * X) - exact).max() > 1e-6
    assert (low < exact).all() and (exact < high).all() and (high - low).max() < 2
    assert abs(rough.norm - program.solve()[f].norm) < program.certify({f: rough}).error_bound < 1
