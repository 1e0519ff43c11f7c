"""The interface of a solver, and the loop that has the judge grade its candidates."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from convexreg._certify.judge import Graded, grade
from convexreg._form.candidate import Candidate
from convexreg._form.dual_set import feasible_dual
from convexreg._form.form import Form
from convexreg.errors import ConvexRegError, InputError


class SolverFailure(ConvexRegError):
    """A solver has no candidate to offer."""


@dataclass(frozen=True)
class Settings:
    tol: float
    polish: bool = True
    formulation: str | None = None
    #: A reading of ``time.monotonic``.
    deadline: float = math.inf
    #: Shows a line of progress.
    tell: Callable[[str], None] = lambda text: None
    #: The work, in the solver's own steps, after which it offers what it has and gives up.
    budget: float = math.inf

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def expired(self) -> bool:
        return self.seconds_left <= 0


class Solver(ABC):
    """A source of candidates for a form."""

    name: str
    #: Whether it goes through CVXPY, which is the last resort and too slow for an inner loop.
    uses_cvxpy = False

    @abstractmethod
    def why_not(self, form: Form) -> str | None:
        """The reason that the solver does not apply, as in "it needs the square loss"."""

    @abstractmethod
    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        """A finite stream of ever better candidates. The next is asked for only if one fails.

        ``start`` is a warm start: the solution of a similar form on the same rows.
        """

    def require_affordable(self, form: Form, retry: bool) -> None:
        """Raise ``TooLargeError`` if the automatic choice should not spend the time.

        ``retry`` is True if another solver has already given an answer.
        """
        return


def best_proposal(
    solver: Solver, form: Form, settings: Settings, start: Candidate | None
) -> Graded:
    """Run a solver until a candidate is certified, and give that one, or else the best."""
    return best_graded(form, solver.propose(form, settings, start), settings)


# Only finite candidates are graded, so a solver's overflow needs no warning of its own.
@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def best_graded(form: Form, candidates: Iterator[Candidate], settings: Settings) -> Graded:
    """The first candidate that is certified, or else the best."""
    best = None
    for candidate in _until_failure(candidates):
        if candidate.is_finite():
            graded = _grade(form, candidate, settings.tol)
            settings.tell(f"certificate: relative gap {graded.certificate.relative_gap:.1e}")
            best = graded if graded.beats(best) else best
            if graded.certificate.optimal or settings.expired:
                break
    if best is None:
        raise SolverFailure("its numbers overflowed")
    is_far = best.certificate.relative_gap > 0.1 or not best.feasible
    if settings.polish and is_far and not settings.expired:
        # If the optimum is 0, or only f = 0 is feasible, no model that is merely close will pass.
        for plain in _without_kernel(best.form, best.candidate):
            graded = grade(best.form, plain, settings.tol)
            if graded.certificate.optimal:
                return graded
    return best


def _grade(form: Form, candidate: Candidate, tol: float) -> Graded:
    try:
        with form.gram.between_products():
            return grade(form, candidate, tol)
    except InputError as error:
        raise SolverFailure(f"its answer is not one that the problem allows: {error}") from None


def _until_failure(candidates: Iterator[Candidate]) -> Iterator[Candidate]:
    """Pass on a failure or a numerical breakdown only if it comes before the first candidate."""
    with _breakdown_as_failure():
        yield from islice(candidates, 1)
    with suppress(SolverFailure), _breakdown_as_failure():
        yield from candidates


@contextmanager
def _breakdown_as_failure() -> Iterator[None]:
    """Turn what factorizations and Python's floats raise on spoiled numbers into a failure."""
    try:
        yield
    except (ArithmeticError, ValueError) as error:
        # SciPy's check_finite raises a plain ValueError, which only its text tells from others.
        is_numerical = isinstance(error, ArithmeticError | np.linalg.LinAlgError)
        if not (is_numerical or "infs or NaNs" in str(error)):
            raise
        raise SolverFailure("rounding errors or overflow broke its arithmetic") from error


def _without_kernel(form: Form, near: Candidate) -> Iterator[Candidate]:
    """Candidates with f = 0, whose offset is that of ``near``, zero, or the least-squares fit.

    They keep the dual point of ``near``. The last is also tried with the feasible dual point
    nearest to 0, which is optimal if the offset fits y perfectly.
    """
    frame = form.offset
    fitted = frame.free @ np.linalg.lstsq(frame.normals[: form.rows], form.y)[0]
    for offset in (near.offset, np.zeros(near.offset.shape), fitted):
        yield replace(near, coef=np.zeros(near.coef.shape), offset=offset)
    zero = Candidate.zero(form)
    least = feasible_dual(form, zero.dual, zero.multipliers)
    if least:
        yield replace(zero, offset=fitted, dual=least[0], multipliers=least[1])
