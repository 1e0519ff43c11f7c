"""The verdict on existence that a user asks for, which also needs the constraints to be met."""

from convexreg._analysis.existence import Existence, existence
from convexreg._analysis.feasibility import contradictory, why_no_exact_fit
from convexreg._form.form import Form
from convexreg._routing import solving
from convexreg._solvers.base import Settings
from convexreg.errors import InfeasibleError, TooLargeError

_CONTRADICTION = Existence(False, "The constraints contradict each other.")


def decide_existence(form: Form) -> Existence:
    """Whether a minimizer exists. Any direction of descent is in the offset's scaled basis."""
    if contradictory(form):
        return _CONTRADICTION
    reason = why_no_exact_fit(form, thorough=True)
    if reason:
        return Existence(False, f"Every model has some loss: {reason}.")
    verdict = existence(form)
    if not (verdict.exists and form.constraints):
        return verdict
    # The witness that the constraints can be met is a model that meets them.
    try:
        settings = Settings(solving.tolerance(form, None))
        feasible = solving.solve(form, "auto", settings).graded.feasible
    except InfeasibleError:
        return _CONTRADICTION
    except TooLargeError:
        feasible = False
    if feasible:
        return verdict
    return Existence(None, "A minimizer exists if the constraints can be met, which was not shown.")
