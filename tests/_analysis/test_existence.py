import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convexreg import Problem, kernels, losses, networks, offsets
from convexreg.errors import NoMinimizerError
from tests.samples import blobs, sample_for

LINEAR = kernels.Linear()


def assert_escapes(problem, rows):
    verdict = problem.existence()
    assert verdict.exists is False and "no minimizer" in repr(verdict)
    along = [problem.objective(np.zeros(rows), step * verdict.direction) for step in (0, 1, 2, 4)]
    assert (np.diff(along) < 0).all()
    for refused in (problem.solve, problem.compare):
        with pytest.raises(NoMinimizerError):
            refused()


@pytest.mark.parametrize(
    ("loss", "offset", "source"),
    [
        (losses.Logistic(), None, "Proposition 5"),
        (losses.Hinge(), offsets.Constant("square"), "Proposition 5"),
        (losses.Logistic(), offsets.Constant(), "Proposition 6"),
        (losses.Absolute(), offsets.Constant(), "Proposition 7"),
        (losses.Logistic(), offsets.Polynomial(1), "Recession test"),
        (losses.Hinge(), offsets.Polynomial(1), "Recession test"),
    ],
    ids=repr,
)
def test_verdict_names_its_result(loss, offset, source):
    verdict = Problem(*sample_for(loss), loss=loss, kernel=LINEAR, offset=offset, lam=1).existence()
    assert verdict.exists is True and verdict.direction is None
    assert source in verdict.reason


def test_logistic_loss_on_one_class_escapes_and_the_hinge_loss_does_not():
    assert_escapes(networks.logistic([-1.0, 1.0], [1, 1], kernel=LINEAR, lam=1), 2)
    assert networks.svm([-1.0, 1.0], [1, 1], kernel=LINEAR, lam=1).solve().objective == 0


def test_class_of_zero_weight_does_not_count():
    X, y = blobs(10)
    assert_escapes(networks.logistic(X, y, kernel=LINEAR, lam=1, sample_weight=y < 0), 10)


def test_group_of_one_class_escapes_along_its_own_intercept():
    X = np.array([[0.0], [0], [1], [1], [2], [2]])
    problem = networks.logistic(
        X, [1, -1, -1, -1, 1, -1], kernel=LINEAR, lam=1, offset=offsets.Groups(0)
    )
    assert_escapes(problem, 6)
    np.testing.assert_allclose(problem.existence().direction, [0, -1, 0], atol=1e-9)


def test_one_class_needs_lam_of_at_most_one():
    X = blobs(10)[0]
    options = {
        "loss": losses.OneClass(),
        "kernel": kernels.Gaussian(1),
        "offset": offsets.Constant("linear"),
    }
    assert_escapes(Problem(X, lam=1.001, **options), 10)
    at_the_limit = Problem(X, lam=1.0, **options).solve()
    assert at_the_limit.uniqueness().offset_range[0, 0] == -np.inf


def test_own_loss_that_levels_off_is_undecided():
    import cvxpy as cp

    loss = losses.Custom(lambda y, u: cp.exp(-cp.multiply(y, u)))
    verdict = Problem([-1.0, 1.0], [1, 1], loss=loss, kernel=LINEAR, lam=1).existence()
    assert verdict.exists is None and "undecided" in repr(verdict)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(
        st.tuples(st.integers(-3, 3), st.sampled_from([-1, 1]), st.integers(1, 3)),
        min_size=1,
        max_size=7,
    )
)
def test_logistic_line_escapes_exactly_when_a_threshold_separates(rows):
    x, y, weights = np.array(rows, dtype=float).T
    margins = [sign * y * (x - cut) for cut in np.arange(-3.5, 4, 0.5) for sign in (-1, 1)]
    separable = any((margin >= 0).all() and margin.any() for margin in margins)
    problem = networks.logistic(
        x,
        y,
        kernel=kernels.Gaussian(1),
        lam=0.1,
        offset=offsets.Polynomial(1),
        sample_weight=weights,
    )
    if separable:
        assert_escapes(problem, len(x))
    else:
        assert problem.existence().exists is True
        assert problem.solve().certificate.optimal
