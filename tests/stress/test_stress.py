from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from convexreg._solvers.basis import rounds
from convexreg.errors import ConvergenceWarning, InputError
from tests.stress import checks, oracle, units
from tests.stress.cases import draw
from tests.stress.families import FAMILIES
from tests.stress.judge import judge
from tests.stress.referee import Referee


@pytest.mark.parametrize("first", [0, 60])
def test_random_problems_are_certified_or_explained(first):
    cases = [draw(seed) for seed in range(first, first + 60)]
    verdicts = Counter((case.well_scaled, judge(case)) for case in cases)
    assert verdicts[True, "certified"] > 25
    assert verdicts[True, "warned"] <= 1


@pytest.mark.parametrize("seed", [20903, 40501])
def test_the_gap_allows_for_rounding_on_nearly_dependent_centres(seed):
    assert draw(seed).kernel == "nystrom"
    assert judge(draw(seed)) == "certified"


@pytest.mark.filterwarnings("ignore:.*centres are nearly dependent")
def test_the_gap_allows_for_the_rounding_that_centres_magnify_at_a_constraint():
    case = draw(20552)
    judge(case)  # Raises if the gap is understated.
    # The allowance is about the tolerance itself, so the processor's rounding decides the verdict.
    assert 1e-9 < case.problem().solve().certificate.relative_gap < 3e-8


def test_the_gap_under_a_norm_bound_allows_for_rounding_in_mixed_units():
    case = FAMILIES["small"](1002023)
    assert (case.constraint, case.messes) == ("max_norm", ("mixed_units",))
    assert judge(case) == "certified"


def test_a_monotone_spline_on_unscaled_tied_inputs_certifies():
    assert (draw(5034).kernel, draw(5034).quirk) == ("spline", "ties")
    assert judge(draw(5034)) == "certified"


@pytest.mark.parametrize(
    ("family", "seeds"), [("small", range(1, 105)), ("large", [20, 21, 22, 25, 27, 29])]
)
def test_proofs_confirm_the_certificates_of_messy_and_large_problems(family, seeds):
    notes = []
    verdicts = Counter(judge(FAMILIES[family](seed), notes=notes) for seed in seeds)
    assert verdicts["certified"] >= 0.8 * len(seeds)
    assert notes.count("confirmed by a proof") >= 0.8 * len(seeds)


@pytest.mark.parametrize("seed", [100013, 100702])
def test_a_nu_svr_certifies_a_perfect_fit(seed):
    case = FAMILIES["small"](seed)
    assert case.loss == "nu svr" and np.ptp(case.y) == 0
    assert judge(case) == "certified"


def test_constrained_counts_that_the_start_fits_perfectly_certify():
    case = FAMILIES["small"](103831)
    assert (case.loss, case.constraint) == ("poisson", "at") and (case.y == 1).all()
    assert judge(case) == "certified"


def test_a_shift_of_all_the_classes_that_eases_a_shape_is_no_escape():
    case = replace(FAMILIES["small"](108875), kernel="gaussian", solver="auto", formulation=None)
    assert (case.loss, case.constraint) == ("multinomial", "convex")
    assert judge(case) == "NoMinimizerError"  # A parabola parts one class from the others.
    case.X[:, 0], case.y[:, 0] = np.arange(8), np.arange(8) % 3
    case.weights[:] = 1
    assert case.problem().existence().exists is not False


def test_a_preconditioner_lost_in_rounding_is_not_blamed_on_the_kernel():
    case = FAMILIES["small"](112945)
    assert (case.loss, case.messes) == ("logistic", ("sentinels", "timestamps"))
    assert judge(case, time_limit=1) in ("certified", "warned")


def test_a_hessian_lost_in_rounding_is_not_blamed_on_the_kernel():
    assert judge(FAMILIES["small"](91000625), time_limit=1) in ("certified", "warned")


def test_a_line_escapes_about_tied_rows_that_differ_from_the_rest_in_their_last_digits():
    case = FAMILIES["small"](100001736)
    # Floats compare exactly: x − x[2] is 0 on the tied rows, and has the others' labels' signs.
    sides = np.sign(case.X[:, 0] - case.X[2, 0])
    assert (sides * case.y[:, 0]).tolist() == [1, 1, 0, 0, 0]
    assert judge(case) == "NoMinimizerError"
    problem = case.problem()
    with pytest.raises(AssertionError, match="another direction"):
        checks.check_direction(case, problem, problem.existence().direction * [1, 1 + 1e-14])


def test_a_division_by_zero_in_a_solver_gives_no_warning_of_its_own():
    assert judge(FAMILIES["small"](100003033), time_limit=0.3) in ("certified", "warned")


def test_a_basis_of_two_correct_digits_does_not_certify():
    assert judge(FAMILIES["small"](38000542), time_limit=1) == "warned"


def test_a_large_constant_in_the_targets_magnifies_small_errors_of_a_basis():
    assert judge(FAMILIES["small"](130000845), time_limit=1) == "warned"


def test_dual_allows_for_the_rounding_of_a_gap_far_above_the_objective():
    assert judge(FAMILIES["small"](190011655), time_limit=1) == "warned"


def test_a_dual_point_that_overflows_is_no_crash():
    assert judge(FAMILIES["small"](300019154), time_limit=1) in ("certified", "warned")


@pytest.mark.parametrize("seed", [320000687, 320000902], ids=["sentinels", "nearly equal knots"])
def test_tied_rows_do_not_make_the_gap_understate(seed):
    assert judge(FAMILIES["large"](seed)) == "certified"


def test_a_held_gram_matrix_lets_the_copies_of_a_far_row_cancel():
    assert judge(FAMILIES["small"](330004649), time_limit=0.3) in ("certified", "warned")


def test_a_spline_lost_in_rounding_stops_adding_knots(monkeypatch):
    finer_knots = rounds.finer_knots

    def few_knots(*arguments):
        knots = finer_knots(*arguments)
        assert len(knots) < 20_000
        return knots

    monkeypatch.setattr(rounds, "finer_knots", few_knots)
    with pytest.warns(ConvergenceWarning):
        FAMILIES["small"](130001235).problem().solve()


def test_a_nu_svr_on_a_hull_adds_up_the_two_copies_of_a_row_before_the_kernel():
    assert judge(FAMILIES["small"](130001664)) in ("certified", "warned")


def test_a_continuum_lost_in_rounding_warns():
    assert draw(40985).kernel == "widths"
    assert judge(draw(40985)) in ("certified", "warned")


def test_sites_of_very_different_scales_do_not_make_a_shape_contradictory():
    case = FAMILIES["small"](6012942)
    assert (case.constraint, case.messes) == ("increasing", ("outliers", "sentinels"))
    assert judge(case) != "InfeasibleError"


def test_huge_logarithms_do_not_raise_the_rounding_floor():
    case = FAMILIES["small"](7017183)
    assert (case.loss, case.messes) == ("gamma", ("timestamps",))
    assert judge(case) == "warned"


@pytest.mark.parametrize("seed", [7002437, 8012853])
def test_the_gap_allows_for_the_errors_of_kernel_entries_under_a_few_huge_coefficients(seed):
    case = FAMILIES["small"](seed)
    assert case.kernel == "matern"
    assert judge(case) in ("certified", "warned")


def test_large_units_do_not_hide_that_a_direction_breaks_a_shape():
    case = FAMILIES["small"](9006816)
    assert (case.constraint, case.x_scale) == ("concave", 1e8)
    assert case.problem().existence().exists is not False


def test_a_direction_of_escape_keeps_a_shape_exactly():
    assert judge(draw(40780)) == "NoMinimizerError"


def test_a_spline_whose_anchor_rounds_below_zero_is_not_called_indefinite():
    assert draw(20850).kernel == "spline"
    assert judge(draw(20850)) in ("certified", "warned")


def test_the_gap_of_a_constrained_nystrom_model_covers_the_error_of_its_objective():
    assert judge(FAMILIES["small"](10008960)) == "certified"


def test_the_gap_allows_for_rounding_in_a_penalized_offset_of_timestamps():
    assert judge(FAMILIES["small"](35001275)) == "certified"


@pytest.mark.filterwarnings("ignore::convexreg.errors.ConvergenceWarning")
def test_an_unfinished_nu_svr_reports_the_objective_of_the_model_that_it_returns():
    case = FAMILIES["small"](35001057)
    problem = case.problem()
    solution = problem.solve(time_limit=0.05)
    value = oracle.model_of(case, problem, solution).objective()[0]
    assert solution.objective == pytest.approx(value, rel=1e-9)


def test_one_member_of_a_hull_does_not_make_a_shape_contradictory():
    case = FAMILIES["small"](36000510)
    assert (case.kernel, case.constraint, case.by) == ("hull", "concave", 0.1)
    assert judge(case, time_limit=0.3) != "InfeasibleError"


def test_an_outlier_among_equal_targets_does_not_excuse_a_broken_shape():
    assert judge(FAMILIES["any"](37000134)) in ("certified", "warned")  # A breach would raise.


def test_an_offset_function_that_a_far_row_rounds_to_zero_is_refused():
    assert judge(units.twin_of(FAMILIES["small"](32000521))[0]) == "InputError"


def test_a_direction_is_no_witness_in_a_basis_of_two_correct_digits():
    assert FAMILIES["small"](38000542).problem().existence().exists is None


def test_the_gap_allows_for_the_error_that_a_power_magnifies():
    assert judge(FAMILIES["small"](38000518)) in ("certified", "warned")  # A short gap would raise.


def test_the_size_of_equal_targets_does_not_excuse_a_broken_constraint():
    assert judge(FAMILIES["small"](39001105)) in ("certified", "warned")  # A breach would raise.


def test_a_one_class_optimum_of_zero_is_named_as_the_cause():
    with pytest.warns(ConvergenceWarning, match="optimum is 0 to rounding"):
        draw(20512).problem().solve()


@pytest.mark.parametrize(
    ("family", "seeds"),
    [("small", range(200, 230)), ("points", [3, 4, 5, 7, 8]), ("nystrom", [1, 4])],
)
def test_other_units_and_far_points_turn_no_verdict(family, seeds):
    notes = []
    for seed in seeds:
        judge(FAMILIES[family](seed), time_limit=5, notes=notes, twin=True)
    assert notes.count("twin: certified") >= len(seeds) / 2


def test_the_gap_allows_for_a_nystrom_model_off_its_centres():
    twin = units.twin_of(FAMILIES["nystrom"](65))[0]
    assert judge(twin) in ("certified", "warned")  # An understated gap would raise.


def test_the_judge_catches_a_verdict_that_units_turn():
    ours = plain().problem().solve().certificate
    units.check_alike(("certified", ours), ("warned", ours), 1.0)
    with pytest.raises(AssertionError, match="move the minimum"):
        units.check_alike(("certified", ours), ("certified", ours), 1 + 1e-9)
    with pytest.raises(AssertionError, match="units turn"):
        units.check_alike(("certified", ours), ("InfeasibleError", None), 1.0)


def plain(**changes):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=20), np.arange(20) % 2])
    data = {"X": X, "y": np.sin(3 * X[:, :1]), "weights": np.ones(20), "targets": 1}
    names = {"kernel": "curve", "offset": "constant", "constraint": "none", "loss": "absolute"}
    options = {"solver": "auto", "formulation": None, "class_weight": None}
    return replace(draw(1), **{"lam": 1e-3, "gamma": 1.0} | data | names | options | changes)


def answer_to(case, other):
    """The solution of the other case, taken as a model of this one."""
    problem = other.problem()
    solution = problem.solve()
    return solution, oracle.model_of(case, problem, solution)


def test_the_judge_catches_a_gap_that_is_too_small():
    case = plain()
    solution, model = answer_to(case, plain(lam=2e-2))
    best = oracle.upper_bound(case, solution.kernel)
    with pytest.raises(AssertionError, match="understates"):
        checks.check_gap(case, model, solution.certificate, best)


def test_the_referee_catches_a_certificate_that_lies():
    case = plain()
    problem = case.problem()
    solution = problem.solve()
    graded, best = solution._graded, solution.prove()

    def refereed(factor, **claims):
        candidate = replace(graded.candidate, coef=factor * graded.candidate.coef)
        changes = {"candidate": candidate, "certificate": replace(graded.certificate, **claims)}
        return Referee(case, replace(solution, _graded=replace(graded, **changes)))

    assert refereed(1).confirms(best.lower)
    assert not refereed(1 + 1e-9).confirms(best.lower)
    with pytest.raises(AssertionError, match="understates"):
        refereed(1 + 1e-9).check_against(best.upper)
    with pytest.raises(AssertionError, match="lower bound is too high"):
        refereed(1).check_against(best.lower * (1 - 1e-12))
    with pytest.raises(AssertionError, match="objective of the certificate"):
        refereed(1, primal=best.upper * (1 + 1e-10)).check_objective(problem)
    with pytest.raises(AssertionError, match="too high"):
        refereed(1, dual=np.nextafter(best.upper, 1)).check_dual(best.upper)
    with pytest.raises(AssertionError, match="false optimal"):
        refereed(1, gap=1e-7 * best.upper).check_verdict()
    with pytest.raises(AssertionError, match="worse than the offset"):
        checks.check_no_worse_than_the_offset(case, plain(y=9 * case.y).problem().solve())


@pytest.mark.parametrize("constraint", ["increasing", "concave", "bounded", "at", "parity"])
def test_the_judge_catches_a_broken_constraint(constraint):
    shifted = {"y": plain().y + plain().X[:, 1:] - 2, "kernel": "additive"}
    case = plain(constraint=constraint, **shifted)
    with pytest.raises(AssertionError, match="broken"):
        checks.check_feasible(case, answer_to(case, plain(**shifted))[1])


def test_the_judge_catches_wrong_predictions():
    case = plain()
    with pytest.raises(AssertionError, match="predict is off"):
        checks.check_predictions(case, plain(lam=1).problem().solve(), answer_to(case, case)[1])


def test_the_judge_catches_errors_that_have_no_ground():
    case = plain(constraint="at")
    with pytest.raises(AssertionError, match="called infeasible"):
        checks.check_infeasible(case, case.problem())
    with pytest.raises(AssertionError, match="does not fall"):
        checks.check_direction(case, case.problem(), np.ones(1))
    with pytest.raises(AssertionError, match="refused"):
        checks.check_refusal(case, InputError("It does not apply."))
    with pytest.raises(AssertionError, match="refused"):
        checks.check_too_large(case, InputError("Checking a shape needs too many cells."))
