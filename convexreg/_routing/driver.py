"""The one way to solve a form: try the table's rows until the judge certifies an answer."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from convexreg._certify.floor import baseline
from convexreg._certify.judge import Graded, grade
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._routing import table
from convexreg._runtime.memory import counting_memory
from convexreg._runtime.threads import serial_blas
from convexreg._solvers.base import Settings, SolverFailure, best_proposal
from convexreg._solvers.conic.solver import CONIC_NAMES
from convexreg.errors import InputError, TooLargeError

# On so few, BLAS's threads gain nothing, and on a busy machine each call waits for one of them.
_FEW_SITES = 600
# Up to this many sites, one more try through CVXPY costs little, even if it seldom helps.
_QUICK_IN_CVXPY = 300
# CVXPY's solvers see no gap below this share of the objective's scale.
_CVXPY_RESOLUTION = 1e-13
# A first attempt that ends at a larger relative gap is a worse start than none.
_USEFUL_START = 0.1


@dataclass(frozen=True, eq=False)
class Outcome:
    graded: Graded
    solver: str
    #: What each solver that had no answer said.
    failures: tuple[str, ...] = ()


def solve(form: Form, name: str, settings: Settings, start: Candidate | None = None) -> Outcome:
    """The first certified answer of the solvers of that name (all, for "auto"), else the best."""
    threads = serial_blas() if form.size <= _FEW_SITES else nullcontext()
    with threads, counting_memory():
        return _best_outcome(form, name, settings, start)


def why_not(form: Form, name: str, settings: Settings) -> str | None:
    """The reasons that no solver of this name applies, or None if one does."""
    reasons = [_why_not(route, form, settings) for route in table.routes(form, name)]
    if not reasons and name == "closed_form":
        return "it needs a fixed kernel"
    if not reasons:
        known = ", ".join(map(repr, ["auto", "closed_form", "native", *CONIC_NAMES]))
        raise InputError(
            f"There is no solver {name!r} for this problem. Use one of {known}, another that "
            "CVXPY has installed or, for a hull of kernels, 'alternating'."
        )
    if None in reasons:
        return None
    return "; ".join(dict.fromkeys(filter(None, reasons)))


def _why_not(route: table.Route, form: Form, settings: Settings) -> str | None:
    if settings.formulation and not route.solver.uses_cvxpy:
        return f"formulation={settings.formulation!r} is for CVXPY's solvers, such as 'clarabel'"
    if route.solver.uses_cvxpy and not form.loss.has_expression:
        return f"{form.loss!r} have no CVXPY expression"
    return route.chain.why_not(form)


def _cannot_improve(route: table.Route, best: Graded | None) -> bool:
    """CVXPY would take seconds in vain, if the gap is rounding error or too fine for it to see."""
    if best is None or not route.solver.uses_cvxpy or best.form.size <= _QUICK_IN_CVXPY:
        return False
    out_of_reach = max(2 * best.rounding_gap, _CVXPY_RESOLUTION * baseline(best.form))
    return best.feasible and best.certificate.gap < out_of_reach


def _best_outcome(form: Form, name: str, settings: Settings, start: Candidate | None) -> Outcome:
    automatic = name == "auto"
    best: Graded | None = None
    chosen = name
    failures = []
    for route in table.routes(form, name):
        chain = route.chain
        allowed = replace(settings, budget=route.budget(form)) if route.budget else settings
        try:
            if _cannot_improve(route, best) or _why_not(route, form, settings):
                continue
            if automatic:
                chain.require_affordable(best.form if best else form, retry=best is not None)
            graded = best_proposal(chain, form, allowed, start)
        except TooLargeError:
            if best is None:
                raise
            continue
        except SolverFailure as failure:
            failures.append(f"{chain.name} gave no answer, because {failure}")
            if settings.expired:
                break
            continue
        if graded.beats(best):
            best = graded
            chosen = chain.name if automatic else name
        if graded.certificate.optimal or settings.expired:
            break
        if route.budget and graded.certificate.relative_gap < _USEFUL_START:
            start = graded.candidate
    if best is None and not failures:
        reasons = why_not(form, name, settings)
        raise InputError(f'Solver {name!r} does not apply: {reasons}. Use solver="auto".')
    if best is None:
        best = grade(form, Candidate.zero(form), settings.tol)
    return Outcome(best, chosen, tuple(failures))
