"""Changes to a problem that must leave its answer as it is, or move it in a known way."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from convexreg.errors import NoMinimizerError
from tests.stress.cases import KINDS, draw
from tests.stress.families import PROVABLE
from tests.stress.refusals import expected_refusals

pytestmark = pytest.mark.filterwarnings("ignore::convexreg.errors.ConvergenceWarning")
quickly = settings(max_examples=30, derandomize=True, deadline=None)
MENU = replace(
    PROVABLE,
    solvers=["auto"],
    constraints=["none"],
    rows=lambda rng: rng.choice([8, 30, 90, 350], p=[0.3, 0.4, 0.2, 0.1]),
    mess=lambda case, rng: None,
)


def tidy_cases(**changes):
    # Seeds that 3 divides have extreme scales.
    drawn = st.integers(0, 10**6).map(lambda n: draw(3 * n + 1, replace(MENU, **changes)))
    return drawn.filter(lambda case: not expected_refusals(case))


def assert_same_answer(case, other, *, factor=1.0, level=0.0, unit=1.0, x_unit=1.0):
    """The other has ``factor`` times the minimum, and ``unit``·u + ``level`` at ``x_unit``·x."""
    try:
        first = case.problem().solve()
    except NoMinimizerError:
        with pytest.raises(NoMinimizerError):
            other.problem().solve()
        return
    second = other.problem().solve()
    ours, theirs = first.certificate, second.certificate
    rounding = 1e-11 * (abs(ours.primal) + 1) + 1e-14 * abs(level)
    assert ours.dual - rounding <= theirs.primal / factor
    assert theirs.dual / factor <= ours.primal + rounding
    assert theirs.optimal or not ours.optimal or abs(level) > 1e4
    rows = case.X[case.weights > 0][:10]
    low, high = first.predict_bounds(rows)
    other_low, other_high = (np.array(second.predict_bounds(rows * x_unit)) - level) / unit
    assert (np.maximum(low, other_low) <= np.minimum(high, other_high) + rounding).all()


@quickly
@given(tidy_cases(), st.integers(0, 99))
def test_the_order_of_the_rows_does_not_matter(case, seed):
    order = np.random.default_rng(seed).permutation(len(case.X))
    other = replace(case, X=case.X[order], y=case.y[order], weights=case.weights[order])
    assert_same_answer(case, other)


@quickly
@given(
    tidy_cases(kernels=["gaussian", "curve", "cubic", "laplacian", "matern", "product"]),
    st.integers(0, 99),
)
def test_integer_weights_are_repeated_rows(case, seed):
    counts = np.random.default_rng(seed).integers(0, 3, len(case.X))
    counts[0] = 2
    X, y = case.X.repeat(counts, axis=0), case.y.repeat(counts, axis=0)
    repeated = replace(case, X=X, y=y, weights=np.ones(len(X)))
    assert_same_answer(replace(case, weights=counts * 1.0), repeated)


@quickly
@given(
    tidy_cases(kernels=["gaussian", "scales", "cubic", "laplacian", "matern"]), st.integers(-8, 8)
)
def test_the_unit_of_x_does_not_matter_if_the_kernel_follows_it(case, power):
    assume(case.offset != "seminorm")
    unit = 10.0**power
    other = replace(case, X=case.X * unit, x_scale=unit, gamma=case.gamma / unit**2)
    assert_same_answer(case, other, x_unit=unit)


@quickly
@given(tidy_cases(losses=["square", "absolute", "pinball", "quantiles"]), st.integers(-8, 8))
def test_the_unit_of_y_scales_the_fit(case, power):
    assume(case.offset != "linear")
    unit, degree = 10.0**power, 2 if case.loss == "square" else 1
    other = replace(case, y=case.y * unit, lam=case.lam * unit ** (degree - 2))
    assert_same_answer(case, other, factor=unit**degree, unit=unit)


@quickly
@given(
    tidy_cases(losses=[name for name in MENU.losses if KINDS[name] == "real"]),
    st.sampled_from([-7.3, 1e3, 1e6, 1.7e9]),
    st.sampled_from(["constant", "line", "groups", "seminorm"]),
)
def test_a_free_intercept_absorbs_a_constant_added_to_y(case, level, offset):
    # Both problems get targets that are already rounded as the sum rounds them.
    raised = replace(case, y=case.y + level, offset=offset)
    assert_same_answer(replace(raised, y=raised.y - level), raised, level=level)


def test_a_change_that_matters_is_noticed():
    case = replace(draw(1, MENU), loss="square", kernel="gaussian", offset="constant", lam=0.01)
    case = replace(case, y=case.X[:, :1], targets=1, class_weight=None)
    with pytest.raises(AssertionError):
        assert_same_answer(case, replace(case, lam=0.0101))
