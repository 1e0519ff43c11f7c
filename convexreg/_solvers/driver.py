"""Choosing solvers, and moving on to the next when one fails to certify."""

from dataclasses import dataclass

from convexreg._certify.judge import Graded, grade
from convexreg._core.form import Candidate, Form
from convexreg._solvers import registry
from convexreg._solvers.base import Settings, Solver, SolverFailure, best_proposal
from convexreg._solvers.conic.solver import CONIC_NAMES
from convexreg._solvers.wrappers.exchange import Exchange
from convexreg._solvers.wrappers.norm_search import NormSearch
from convexreg.constraints.shape_rule import ShapeRule
from convexreg.errors import InputError, TooLargeError


@dataclass(frozen=True, eq=False)
class Outcome:
    graded: Graded
    solver: str
    #: What each solver that had no answer said.
    failures: tuple[str, ...] = ()


def solve(form: Form, name: str, settings: Settings, start: Candidate | None = None) -> Outcome:
    """The first certified answer of the solvers of that name (all, for "auto"), else the best."""
    automatic = name == "auto"
    solvers = registry.automatic(form) if automatic else registry.named(form, name)
    if not solvers:
        known = ", ".join(map(repr, ["auto", "closed_form", "native", *CONIC_NAMES]))
        raise InputError(
            f"There is no solver {name!r} for this problem. Use one of {known}, another that "
            "CVXPY has installed or, for a hull of kernels, 'alternating'."
        )
    best: Graded | None = None
    chosen, reasons, failures = name, [], []
    for solver in solvers:
        try:
            if reason := solver.why_not(form):
                reasons.append(reason)
                continue
            if automatic:
                solver.require_affordable(best.form if best else form, retry=best is not None)
            graded = best_proposal(_wrapped(solver, form), form, settings, start)
        except TooLargeError:
            if best is None:
                raise
            continue
        except SolverFailure as failure:
            failures.append(f"{solver.name} gave no answer, because {failure}")
            continue
        if graded.beats(best):
            best, chosen = graded, solver.name
        if graded.certificate.optimal or settings.expired:
            break
    if best is None and not failures:
        raise InputError(
            f'Solver {name!r} does not apply: {"; ".join(reasons)}. Use solver="auto".'
        )
    return Outcome(best or grade(Candidate.zero(form), settings.tol), chosen, tuple(failures))


def _wrapped(solver: Solver, form: Form) -> Solver:
    if form.max_norm is not None and not solver.takes_max_norm:
        solver = NormSearch(solver)
    return (
        Exchange(solver)
        if any(isinstance(rule, ShapeRule) for rule in form.constraints)
        else solver
    )
