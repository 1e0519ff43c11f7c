"""Solvers see only plain forms, and each reduction's inverse gives the declared solution."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import convexreg
from convexreg import Problem, constraints, kernels, losses, networks
from convexreg._certify.judge import grade
from convexreg._reductions.outputs import SeparateOutputs
from convexreg._reductions.shift import DiagonalShift
from convexreg._routing import driver, table
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.native import Native
from convexreg._solvers.smooth.closed_form import ClosedForm
from convexreg._solvers.smooth.newton import Newton
from tests.samples import blobs

SOLVERS = Path(convexreg.__file__).parent / "_solvers"
# The attributes through which code can tell that a form has a variant.
VARIANTS = {"shift", "diagonal_shift", "precomputed", "nu", "learns_kernel", "subsets", "hull"}
VARIANTS |= {"hard", "radius", "within_radius", "norm_weight", "parts", "finite", "selections"}
# What a package does itself. The table leaves the same reductions out of its rows.
OWN = {
    "conic": {"hard", "within_radius", "parts"},
    "basis": {"finite", "selections"},
    "low_rank": {"parts"},
}

X, Y = blobs(20)
GAUSSIAN = kernels.Gaussian(1.0)


def mentioned(source):
    attributes = {n.attr for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Attribute)}
    return attributes & VARIANTS


def test_no_solver_mentions_a_variant_that_a_reduction_handles():
    found = {}
    for path in SOLVERS.rglob("*.py"):
        extra = mentioned(path.read_text(encoding="utf-8")) - OWN.get(path.parent.name, set())
        if extra:
            found[str(path.relative_to(SOLVERS))] = extra
    assert found == {}
    assert mentioned("target = form.y - form.shift") == {"shift"}


def declare(y=Y, **changes):
    options = {"loss": losses.Hinge(), "kernel": GAUSSIAN, "lam": 0.01, **changes}
    return Problem(X, y, **options)


CASES = {
    "svdd": lambda: networks.svdd(X, kernel=kernels.Polynomial(2), nu=0.3),
    "max_norm": lambda: declare(lam=None, max_norm=1.0),
    "lam=0": lambda: declare(lam=0),
    "outputs": lambda: declare(np.c_[Y, -Y], loss=losses.Logistic()),
    "shape and max_norm": lambda: declare(
        lam=None, max_norm=1.0, constraints=[constraints.Increasing(0)]
    ),
    "hull": lambda: declare(
        loss=losses.Square(), kernel=kernels.Hull([GAUSSIAN, kernels.Linear()])
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_general_solvers_are_given_plain_forms(case, monkeypatch):
    seen = []

    def spying(propose):
        def spy(self, form, settings, start):
            seen.append(form)
            return propose(self, form, settings, start)

        return spy

    for solver in (Native, Newton, ClosedForm):
        monkeypatch.setattr(solver, "propose", spying(solver.propose))
    monkeypatch.setattr(table, "TABLE", [row for row in table.TABLE if row.when is None])
    assert CASES[case]().solve("native").certificate.optimal and seen
    for form in seen:
        assert not form.regularizer.learns_kernel
        assert not any(reduction.accepts(form) for reduction in table.PLAIN)


@pytest.mark.parametrize(
    ("reduction", "case"), [(DiagonalShift(), "svdd"), (SeparateOutputs(), "outputs")]
)
def test_the_judge_accepts_the_inverse_and_not_the_solution_of_another_form(reduction, case):
    form = CASES[case]()._form
    count = form.outputs
    parts = [reduction.apply(form, *([t] if count > 1 else [])) for t in range(count)]

    def inverted(forms):
        solved = [driver.solve(each, "auto", Settings(1e-9)).graded.candidate for each in forms]
        return grade(form, reduction.invert(form, *solved), 1e-8).certificate

    assert inverted(parts).optimal
    assert not inverted([part.observing(y=-part.y) for part in parts]).optimal


def test_a_row_with_a_budget_hands_its_point_to_the_next(monkeypatch):
    starts = []

    class GivesUp(Native):
        def propose(self, form, settings, start):
            assert settings.budget == 7
            solved = next(super().propose(form, Settings(settings.tol), start))
            yield replace(solved, coef=0.99 * solved.coef)

    class Next(Native):
        def propose(self, form, settings, start):
            assert settings.budget == np.inf
            starts.append(start)
            return super().propose(form, settings, start)

    rows = [table.Route(GivesUp(), (), budget=lambda form: 7), table.Route(Next(), ())]
    monkeypatch.setattr(table, "TABLE", rows)
    solution = declare().solve()
    assert solution.certificate.optimal
    np.testing.assert_allclose(starts[0].coef[:, 0], 0.99 * solution.coef, atol=1e-6)
