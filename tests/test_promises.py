"""Never silently wrong; always an answer or a reason; weights are rows; memory is counted first."""

import signal
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from convexreg import Problem, constraints, kernels, losses, memory_budget, networks, offsets
from convexreg._solvers.base import Settings, SolverFailure
from convexreg._solvers.dual.native import Native
from convexreg.errors import ConvergenceWarning, TooLargeError
from tests.samples import LOSSES, blobs, name_of, ramp, sample_for

GAUSSIAN = kernels.Gaussian(0.5)


def test_solver_that_lies_is_found_out_and_replaced(monkeypatch):
    problem, honest = networks.svm(*blobs(30), kernel=GAUSSIAN, C=1), Native.propose
    best = problem.solve()

    def propose(*arguments):
        return (replace(each, coef=1.001 * each.coef) for each in honest(*arguments))

    monkeypatch.setattr(Native, "propose", propose)
    with pytest.warns(ConvergenceWarning, match="relative gap is"):
        assert not problem.solve("native").certificate.optimal
    rescued = problem.solve()
    assert rescued.solver != best.solver == "native"
    assert rescued.objective == pytest.approx(best.objective, rel=1e-8)


def test_solver_that_fails_is_named_in_the_warning_and_in_the_comparison(monkeypatch):
    def propose(*arguments):
        raise SolverFailure("it broke")

    monkeypatch.setattr(Native, "propose", propose)
    problem = networks.svm(*blobs(30), kernel=GAUSSIAN, C=1)
    with pytest.warns(ConvergenceWarning, match="it broke"):
        assert "NOT proved" in repr(problem.solve("native"))
    assert "it broke" in {row.solver: row.reason for row in problem.compare().rows}["native"]


@pytest.mark.parametrize("solver", ["auto", "clarabel", "osqp", "scs"])
def test_time_limit_returns_a_point_with_an_honest_gap(solver):
    problem = networks.svm(*blobs(1500 if solver == "auto" else 150), kernel=GAUSSIAN, C=1e4)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        cut = problem.solve(solver, time_limit=1e-6)
    assert not cut.certificate.optimal
    assert cut.objective == pytest.approx(problem.objective(cut.coef, cut.offset_coef))
    assert cut.certificate.dual <= problem.solve().objective <= cut.objective


@pytest.mark.parametrize(("rows", "driver"), [(1000, "solve_stack"), (7000, "descend")])
def test_interrupt_stops_a_solve_and_leaves_the_problem_usable(monkeypatch, rows, driver):
    problem = networks.svm(*blobs(rows), kernel=kernels.Gaussian(5), C=1e4)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
            # Ctrl-C comes when the solver first looks at the clock.
            patch.setattr(
                Settings, "expired", property(lambda _: signal.raise_signal(signal.SIGINT))
            )
            problem.solve()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert driver in [frame.name for frame in stopped.traceback]
    assert problem.path([0.1])[0].certificate.optimal


def weighted_and_repeated(X, y, solver="auto", **options):
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    X = np.where(counts[:, None] > 0, X, 1e6)  # A dropped row must leave no trace.
    weighted = Problem(X, y, sample_weight=counts, **options).solve(solver)
    repeated = Problem(
        X.repeat(counts, 0), None if y is None else y.repeat(counts), **options
    ).solve(solver)
    assert not weighted.coef[counts == 0].any()
    assert weighted.objective == pytest.approx(repeated.objective, rel=2e-8)
    return weighted, repeated, X[counts > 0] + 0.01


@pytest.mark.parametrize("solver", ["native", "clarabel"])
@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_integer_weights_are_repeated_rows(loss, solver):
    offset = offsets.Constant("linear") if loss == losses.OneClass() else offsets.Polynomial(1)
    weighted, repeated, new = weighted_and_repeated(
        *sample_for(loss), solver, loss=loss, kernel=kernels.Gaussian(), offset=offset, lam=0.1
    )
    np.testing.assert_allclose(weighted.predict(new), repeated.predict(new), atol=1e-7)
    np.testing.assert_allclose(
        *(each.uniqueness().offset_range for each in (weighted, repeated)), atol=1e-7
    )


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"offset": offsets.Kernel(kernels.Gaussian(), rank=3)},
        {"kernel": kernels.Spline(), "offset": offsets.Polynomial(1)},
        {"lam": None, "max_norm": 1.0},
    ],
    ids=lambda options: next(iter(options)),
)
def test_weights_are_rows_in_whatever_depends_on_the_data(options):
    options = {"loss": losses.SquaredHinge(), "kernel": GAUSSIAN, "lam": 0.01, **options}
    weighted, repeated, new = weighted_and_repeated(*blobs(30), **options)
    np.testing.assert_allclose(weighted.predict(new), repeated.predict(new), atol=1e-6)


def test_weights_are_rows_in_a_shapes_default_interval():
    options = {"loss": losses.Square(), "kernel": kernels.Gaussian(), "lam": 1e-4}
    weighted, repeated, _ = weighted_and_repeated(
        *ramp(), constraints=[constraints.Increasing(0)], **options
    )
    assert weighted.guarantees[0].interval == repeated.guarantees[0].interval


def test_what_cannot_fit_is_refused_before_it_is_allocated():
    networks.svm(*blobs(10), kernel=GAUSSIAN, C=1).solve("clarabel")  # Imports first.
    problem = networks.svm(*blobs(3000), kernel=kernels.Laplacian(1), C=1)
    tracemalloc.start()
    try:
        with memory_budget(0.01), pytest.raises(TooLargeError, match=r"budget is 0.01 GB.*Nystrom"):
            problem.solve("clarabel")
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("network", [networks.svm, networks.logistic, networks.rls])
def test_automatic_choice_needs_no_whole_gram_matrix(network):
    problem = network(*blobs(2500), kernel=GAUSSIAN, C=1)
    roomy = problem.solve()
    with memory_budget(0.02):  # The matrix takes 0.05 GB.
        assert problem.solve().objective == pytest.approx(roomy.objective, rel=1e-8)
