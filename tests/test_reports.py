"""Reports name the result that applies, and the real cause."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from convexreg import Problem, constraints, equivalences, kernels, losses, networks, offsets

X = np.linspace(0, 1, 24).reshape(12, 2)
Y, SMOOTH = np.sin(6 * X[:, 0]), kernels.Gaussian(0.1)


@pytest.mark.parametrize(
    ("rows", "kernel", "unique"),
    [
        (X, SMOOTH, True),
        (sparse.csr_array(X), SMOOTH, True),
        (X, kernels.Linear() + 2 * SMOOTH.on(1), True),
        (np.indices((2, 6)).reshape(2, 12).T / 50, SMOOTH.on(0) * SMOOTH.on(1), True),
        (X.round(1), SMOOTH.on(0), False),
        (X @ X.T, kernels.Precomputed(), False),
        (SMOOTH(X), kernels.Precomputed(), None),
    ],
)
def test_small_eigenvalues_do_not_make_coefficients_ambiguous(rows, kernel, unique):
    verdict = networks.rls(rows, Y, kernel=kernel, lam=0.1).solve().uniqueness()
    assert verdict.coef_unique is unique and verdict.ill_conditioned
    assert ("coefficients  unique, but ill-conditioned" in repr(verdict)) == bool(unique)


def test_a_comparison_under_a_hull_has_distances_and_names_the_cone():
    hull = kernels.Hull([kernels.Linear(), kernels.Gaussian(3.0)])
    found = networks.ls_svm(X, Y, kernel=hull, lam=0.01).compare()
    rows = {row.solver: row for row in found.rows}
    assert 0 < max(rows[name].distance for name in ("native", "alternating", "clarabel")) < 1e-3
    assert "hull's second-order cone" in rows["osqp"].reason and "Square" not in repr(found)
    assert "fitted values" in repr(found)


def test_a_refusal_blames_the_bound_and_not_the_loss():
    bounded = Problem(X, Y, loss=losses.Square(), kernel=SMOOTH, max_norm=1)
    with pytest.raises(ValueError, match="with max_norm, needs"):
        bounded.solve("osqp")


def test_existence_allows_for_constraints():
    def verdict(loss, y, fn, **more):
        rule = constraints.At([[0, 0], [3, 3]], fn)
        return Problem(
            X, y, loss=loss, kernel=SMOOTH, lam=1, constraints=[rule], **more
        ).existence()

    def curved(v):
        return [v[0] - v[1] >= cp.exp(-v[0])]

    ones, capped = np.ones(12), lambda v: [v[0] <= 1]
    assert "constraints leave a closed set" in verdict(losses.Square(), Y, curved).reason
    assert "that the constraints allow" in verdict(losses.Logistic(), ones, capped).reason
    assert verdict(losses.Hinge(), ones, capped).exists
    # P falls to 0 as b grows, but f = 0 is never allowed.
    assert verdict(losses.Hinge(), ones, curved).exists is None
    unseen = offsets.Basis(lambda X: 1.0 * (X[:, :1] > 2))
    assert verdict(losses.Square(), Y, curved, offset=unseen).exists is None
    labels = np.sign(Y + 0.1)
    assert (
        verdict(losses.Logistic(), labels, lambda v: [v[1] >= 1], offset=unseen).exists is not False
    )


@pytest.mark.parametrize(
    ("network", "formula"),
    [
        (networks.modified_svm, "½‖f‖² + ½b² + C·Σ ξ with"),
        (networks.smooth_svm, "½‖f‖² + ½b² + C·Σ ξ² with"),
        (networks.l2_svm, "½‖f‖² + C·Σ ξ² with"),
    ],
)
def test_the_slack_form_states_what_it_solves(network, formula):
    found = equivalences.slack_form(network(X, np.sign(Y + 0.1), kernel=SMOOTH, C=1))
    assert found.holds and formula in found.statement
