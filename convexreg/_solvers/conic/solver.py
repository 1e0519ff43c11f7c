"""CVXPY's solvers, run on the primal."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._runtime.cvxpy_call import run
from convexreg._solvers.base import Settings, Solver, SolverFailure
from convexreg._solvers.conic.primal import Primal
from convexreg._solvers.dual.polish import Polish
from convexreg.errors import TooLargeError

CONIC_NAMES = ("clarabel", "osqp", "ecos", "scs")

#: Turns a CVXPY solver's answer into more exact candidates.
Finisher = Callable[[Form, Candidate, Settings], Iterator[Candidate]]


def is_conic(name: str) -> bool:
    import cvxpy as cp

    return name in CONIC_NAMES or name.upper() in cp.installed_solvers()


class Conic(Solver):
    uses_cvxpy = True

    def __init__(self, name: str, polished: Finisher) -> None:
        self.name = name.lower()
        self.polished = polished

    def why_not(self, form: Form) -> str | None:
        return self.lacks_cones(form)

    def lacks_cones(self, form: Form, extra: Mapping[str, list[Any]] | None = None) -> str | None:
        """Why this solver cannot take the form's cones, or None if it can.

        It asks CVXPY about a small problem with the same cones, and with the named ``extra`` ones.
        """
        import cvxpy as cp

        if self.name.upper() not in cp.installed_solvers():
            return "it is not installed"
        y = form.y[:1] if form.loss.has_native_solver else form.y
        u = cp.Variable(y.shape)
        bound = form.regularizer.cvxpy_term(1, norm=cp.norm(cp.Variable(2)))
        rules = [r.conditions(cp.Variable((len(r.sites), form.outputs))) for r in form.constraints]
        needs = {
            "max_norm": bound.conditions,
            "its constraints": list(chain(*rules)),
            **(extra or {}),
        }
        risk = cp.sum(form.loss.expression(y, u))

        def refuses(cost: Any, conditions: list[Any]) -> bool:
            problem = cp.Problem(cp.Minimize(cost + cp.sum_squares(u)), conditions)
            try:
                problem.get_problem_data(self.name.upper())
            except cp.SolverError:
                return True
            return False

        if not refuses(risk, list(chain(*needs.values()))):
            return None
        if refuses(0, []):
            return "it takes no quadratic objective"
        causes = [repr(form.loss)] if refuses(risk, []) else []
        causes += [name for name, conditions in needs.items() if refuses(0, conditions)]
        return f"it lacks the cones that this problem, with {' and '.join(causes)}, needs"

    def require_affordable(self, form: Form, retry: bool) -> None:
        work = form.size * form.outputs * min(form.size, form.gram.rank) ** 2
        # A first-order solver takes thousands of steps, and shapes repeat the solve many times.
        steps = (1 if self.name == "clarabel" else 100) * (100 if form.constraints else 1)
        if retry and (work * steps > 1e9 or steps > 100):
            raise TooLargeError("a second try through CVXPY would take too long")

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        settings.tell(f"{self.name}: solving")
        primal, fine = Primal(form), 1e-3 * settings.tol
        # The polish needs only to see which rows are free, and the last digits are the dearest.
        exact = settings.polish and form.regularizer.strongly_convex and not Polish().why_not(form)
        for accuracy in (1e-5, fine) if exact and not form.constraints else (fine,):
            failure = run(primal.problem, self.name.upper(), accuracy, settings.seconds_left)
            if failure:
                if accuracy == fine:
                    raise SolverFailure(f"it reported: {failure}")
                continue
            raw = primal.candidates()
            if settings.polish and raw[0].is_finite():
                yield from self.polished(form, raw[0], settings)
            yield from raw
