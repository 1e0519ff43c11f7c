"""Work that is cut short by time, by Ctrl-C or by memory."""

import math
import os
import signal
import threading
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import linalg
from sklearn.datasets import load_iris

from convexreg import Problem, constraints, kernels, losses, memory_budget, networks, offsets
from convexreg._certify.judge import grade
from convexreg._form.candidate import Candidate
from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._routing import table
from convexreg._routing.offset_alone import no_worse_than_offset
from convexreg._runtime import cvxpy_call
from convexreg._solvers.base import Solver
from convexreg.errors import ConvergenceWarning
from convexreg.estimators import KernelClassifier

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
Y = 100 + 3 * X[:, 0] + RNG.normal(size=80)


class Wild(Solver):
    name = "wild"

    def why_not(self, form):
        return None

    def propose(self, form, settings, start):
        zero = Candidate.zero(form)
        yield Candidate(**vars(zero) | {"coef": zero.coef + 1e3})


@pytest.mark.parametrize("loss", [losses.Square(), losses.Absolute()])
@pytest.mark.parametrize("rules", [[], [constraints.At([[0, 0]], lambda v: [v <= 99])]])
def test_an_unfinished_solve_is_no_worse_than_the_offset_alone(monkeypatch, loss, rules):
    shared = {"loss": loss, "offset": offsets.Polynomial(1), "constraints": rules}
    line = Problem(X, Y, kernel=None, **shared).solve().objective
    monkeypatch.setattr(table, "TABLE", [*table.TABLE, table.Route(Wild(), table.PLAIN)])
    with pytest.warns(ConvergenceWarning):
        solution = Problem(X, Y, kernel=kernels.Gaussian(1.0), lam=1e-3, **shared).solve("wild")
    assert solution.objective == pytest.approx(line, rel=1e-7)
    assert solution.certificate.constraint_residual < 1e-6


@pytest.mark.parametrize(
    "breakdown",
    [
        lambda: shifted_cholesky(lambda: -np.eye(2), 0.0),
        lambda: math.exp(1e3),
        lambda: linalg.solve_triangular(np.eye(1), [np.nan]),
    ],
)
def test_a_solver_that_breaks_down_gives_way_to_the_next(monkeypatch, breakdown):
    monkeypatch.setattr(Wild, "propose", lambda *arguments: (breakdown() for _ in range(1)))
    monkeypatch.setattr(table, "TABLE", [table.Route(Wild(), table.PLAIN), *table.TABLE])
    problem = networks.ls_svm(X, Y, kernel=kernels.Gaussian(1.0), lam=1e-3)
    assert problem.solve().certificate.optimal
    with pytest.warns(ConvergenceWarning, match="wild gave no answer, because rounding errors"):
        problem.solve("wild")


def test_a_scale_that_no_time_would_mend_is_named_before_the_time_limit():
    rows, species = load_iris(return_X_y=True)
    options = {"loss": losses.Hinge(), "lam": 1 / 300}
    labels, kernel = np.where(species == 1, 1, -1), kernels.Polynomial(degree=7, gamma=4000.0)
    with pytest.warns(ConvergenceWarning, match="The scale is the likely cause"):
        Problem(rows, labels, kernel=kernel, **options).solve(time_limit=1e-3)
    with pytest.warns(ConvergenceWarning, match="raise time_limit"):
        Problem(rows, labels, kernel=kernels.Gaussian(1.0), **options).solve(time_limit=1e-9)


def endless():
    """A linear program that first-order solvers do not finish at the finest tolerance."""
    matrix = np.vander(np.linspace(0, 1, 400), 60)
    return cp.Problem(cp.Minimize(cp.norm1(matrix @ cp.Variable(60) - RNG.normal(size=400))))


@pytest.mark.skipif(os.name == "nt", reason="A process cannot send itself Ctrl-C there.")
@pytest.mark.parametrize("solver", ["OSQP", "SCS"])
def test_ctrl_c_stops_a_solver_that_catches_it(solver):
    problem, done = endless(), threading.Event()
    # Python's own handler ignores the signal here, so only the solver's can see it.
    before = signal.signal(signal.SIGINT, lambda *_: None)

    def press():
        while not done.wait(0.05):
            os.kill(os.getpid(), signal.SIGINT)

    presser = threading.Thread(target=press)
    presser.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            cvxpy_call.run(problem, solver, 1e-12)
    finally:
        done.set()
        presser.join()
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_is_passed_on_by_builds_of_ecos_that_catch_it(monkeypatch):
    ecos = pytest.importorskip("ecos")
    monkeypatch.setattr(ecos, "solve", lambda *_, **__: {"info": {"exitFlag": -4}})
    with pytest.raises(KeyboardInterrupt):
        cvxpy_call.run(endless(), "ECOS", 1e-12)


@pytest.mark.parametrize("solver", ["HIGHS", "CLARABEL", "OSQP", "SCS"])
def test_the_time_limit_reaches_the_solver(solver):
    problem = endless()
    cvxpy_call.run(problem, solver, 1e-12, seconds=1e-3)
    assert problem.status != cp.OPTIMAL
    assert problem.solution is None or problem.solution.attr.get("num_iters", 0) < 1000


def test_the_time_limit_reaches_a_nystrom_svm():
    rows = np.random.default_rng(1).normal(size=(4000, 2))
    kernel = kernels.Nystrom(kernels.Gaussian(1.0), 40)
    problem = networks.svm(rows, np.sign(np.sin(3 * rows[:, 0])), kernel=kernel, C=100)
    with pytest.warns(ConvergenceWarning, match="raise time_limit"):
        cut = problem.solve(time_limit=1e-9).certificate
    assert cut.relative_gap > 1e-3
    assert cut.dual <= problem.solve().objective <= cut.primal


def test_many_classes_are_predicted_within_the_budget():
    classes = np.repeat(np.arange(30), 5)
    rows = classes[:, None] + np.random.default_rng(2).uniform(-0.1, 0.1, (150, 2))
    model = KernelClassifier(gamma=1.0).fit(rows, classes)
    assert (model.predict(rows) == classes).all()
    tracemalloc.start()
    try:
        with memory_budget(0.02):  # The values of all 435 pairs take 0.05 GB.
            found = model.predict(np.tile(rows, (100, 1)))
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()
    assert (found == np.tile(classes, 100)).all()


def test_an_overflow_is_not_returned_even_if_no_offset_is_feasible():
    x, steep = np.linspace(0, 1, 9), [constraints.Decreasing(0, by=0.1)]
    options = {"loss": losses.Poisson(), "kernel": kernels.Gaussian(1.0), "lam": 1e-3}
    form = Problem(x, np.arange(9), constraints=steep, **options)._form
    zero = Candidate.zero(form)
    wild = grade(form, replace(zero, coef=zero.coef + 1e3), 1e-8)
    assert wild.certificate.primal == np.inf
    assert np.isfinite(no_worse_than_offset(wild).certificate.primal)
