import cvxpy as cp
import numpy as np
import pytest

from convexreg import Problem, kernels, losses
from convexreg.errors import InputError
from convexreg.losses.contract import require_sound_dual
from tests.samples import FORMULAS, LOSSES, name_of, sample_for


class Quartic(losses.Loss):
    """(u − y)⁴ / 4, as a user would write it."""

    strictly_convex = True

    def value(self, y, u):
        return (u - y) ** 4 / 4

    def subdifferential(self, y, u):
        return (u - y) ** 3, (u - y) ** 3

    def conjugate(self, y, a):
        return a * y + 0.75 * np.abs(a) ** (4 / 3)

    def slopes(self, y):
        return np.full(y.shape, -np.inf), np.full(y.shape, np.inf)

    def expression(self, y, u):
        return cp.power(u - y, 4) / 4


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_value_and_conjugate_follow_from_the_formula(loss):
    u = np.arange(-4000, 4001) / 200
    for target in (1.0, -1.0):
        y = np.full(u.shape, target)
        values = FORMULAS[loss](y, cp.Constant(u)).value
        np.testing.assert_allclose(loss.value(y, u), values, atol=1e-12)
        lowest, highest = np.clip(loss.slopes(y[:1]), -4, 4)[:, 0]
        a = np.linspace(lowest, highest, 9)
        np.testing.assert_allclose(
            loss.conjugate(y[:9], a), (np.outer(a, u) - values).max(axis=1), atol=1e-5
        )


def test_conjugate_is_infinite_outside_the_slopes():
    for loss in (losses.Hinge(), losses.Logistic(), losses.Huber(0.5)):
        assert np.isinf(loss.conjugate(np.ones(2), np.array([-1.01, 1.01]))).all()


def test_logistic_loss_does_not_overflow():
    assert losses.Logistic().value(np.ones(2), np.array([-1e4, 1e4])).tolist() == [1e4, 0]


@pytest.mark.parametrize(
    "loss",
    [*LOSSES, losses.Pinball([0.1, 0.9]), losses.Custom(FORMULAS[losses.Huber(0.5)]), Quartic()],
    ids=name_of,
)
def test_sound_loss_meets_the_contract(loss):
    assert losses.check_loss(loss) is None


@pytest.mark.parametrize(
    ("base", "method", "wrong", "words"),
    [
        (Quartic, "value", lambda self, y, u: np.sqrt(np.abs(u - y)), "not convex"),
        (Quartic, "subdifferential", lambda self, y, u: (2 * (u - y) ** 3,) * 2, "subdifferential"),
        (
            losses.Absolute,
            "subdifferential",
            lambda self, y, u: (np.sign(u - y),) * 2,
            "too narrow",
        ),
        (Quartic, "slopes", lambda self, y: (-np.ones(y.shape), np.ones(y.shape)), "slopes"),
        (Quartic, "conjugate", lambda self, y, a: a * y + a**2, "conjugate"),
        (Quartic, "expression", lambda self, y, u: cp.power(u - y, 4), "expression differs"),
        (Quartic, "expression", lambda self, y, u: cp.sum(cp.power(u - y, 4)), "elementwise"),
    ],
)
def test_broken_loss_is_caught(base, method, wrong, words):
    with pytest.raises(InputError, match=words):
        losses.check_loss(type("Broken", (base,), {method: wrong})())


@pytest.mark.parametrize(
    ("base", "method", "wrong", "words"),
    [
        (Quartic, "conjugate", lambda self, y, a: a * y, "conjugate is below"),
        (Quartic, "slopes", lambda self, y: (-np.inf, np.inf), "two arrays"),
        (losses.Hinge, "slopes", lambda self, y: (-np.abs(y), np.abs(y)), "tends to"),
        (Quartic, "targets", "classes", "targets must be"),
    ],
)
def test_loss_that_would_prove_too_much_is_refused_when_declared(base, method, wrong, words):
    loss = type("Broken", (base,), {method: wrong, "__module__": __name__})()
    with pytest.raises(InputError, match=words):
        Problem(*sample_for(base()), loss=loss, kernel=kernels.Linear(), lam=1)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize("loss", [*LOSSES, Quartic()], ids=name_of)
def test_sound_loss_is_never_refused(loss, unit):
    y = np.random.default_rng(0).normal(size=(30, 1))
    y = unit * y if loss.targets == "real" else np.sign(y)
    assert require_sound_dual(loss, y) is None


def test_subclass_earns_a_rigorous_certificate():
    X, y = sample_for(Quartic())
    solution = Problem(X, y, loss=Quartic(), kernel=kernels.Gaussian(0.5), lam=0.01).solve()
    assert solution.certificate.optimal and solution.certificate.rigorous
    np.testing.assert_allclose(solution.subgradients, (solution.predict(X) - y) ** 3, atol=1e-4)
    assert solution.uniqueness().unique is True


@pytest.mark.parametrize(
    ("kind", "argument"),
    [
        (losses.Huber, 0),
        (losses.EpsilonInsensitive, -1),
        (losses.Pinball, 1),
        (losses.Pinball, []),
        (losses.Custom, 3),
    ],
)
def test_bad_parameter_is_refused(kind, argument):
    with pytest.raises(InputError, match="got"):
        kind(argument)
