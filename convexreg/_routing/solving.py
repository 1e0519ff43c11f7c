"""One solve from start to end: the checks before it, and the verdict after."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from convexreg._analysis.existence import escaping_direction, existence
from convexreg._analysis.feasibility import contradictory, contradictory_near, why_no_exact_fit
from convexreg._analysis.optimal_offsets import decidable, settled
from convexreg._certify import diagnosis
from convexreg._certify.caveats import BASIS_NOISE
from convexreg._certify.floor import baseline
from convexreg._certify.judge import Graded, grade
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.nystrom import on_centres
from convexreg._reductions.nu import vanishes
from convexreg._routing import driver, learned_kernel
from convexreg._routing.driver import Outcome
from convexreg._routing.offset_alone import no_worse_than_offset
from convexreg._runtime.arrays import EPS, require_number
from convexreg._runtime.progress import progress_line
from convexreg._shapes.box_search import searching_until
from convexreg._solvers.base import Settings
from convexreg._solvers.vanishing import zero_model_at, zero_model_by_features
from convexreg.errors import (
    InfeasibleError,
    InputError,
    NoMinimizerError,
    TooLargeError,
)
from convexreg.kernels.base import Zero


def tolerance(form: Form, tol: float | None) -> float:
    if tol is None:
        return max([form.regularizer.default_tol, *(rule.tolerance for rule in form.constraints)])
    return require_number("tol", tol, at_most=0.5)


@contextmanager
def settings_for(
    form: Form,
    tol: float | None = None,
    time_limit: float | None = None,
    polish: bool = True,
    formulation: str | None = None,
    progress: bool | None = None,
) -> Iterator[Settings]:
    learned_kernel.require_formulation(form, formulation)
    seconds = math.inf if time_limit is None else require_number("time_limit", time_limit)
    with progress_line(progress) as tell:
        yield Settings(tolerance(form, tol), polish, formulation, time.monotonic() + seconds, tell)


def require_minimizer(form: Form) -> None:
    require_exact_fit(form, thorough=False)
    verdict = existence(form)
    if verdict.exists is False:
        require_feasible(form)
        raise NoMinimizerError(
            f"This problem has no minimizer. {verdict.reason} Penalize or shrink the offset, or "
            "lower lam if its penalty is linear; problem.existence() gives the direction."
        )


def require_exact_fit(form: Form, *, thorough: bool) -> None:
    reason = why_no_exact_fit(form, thorough=thorough)
    if reason:
        raise InfeasibleError(
            f"lam=0 (C=inf) asks for a model with no loss, and there is none: {reason}. Give a "
            "positive lam (a finite C), which lets rows be missed."
        )


def require_feasible(form: Form, *, thorough: bool = True) -> None:
    if contradictory(form, thorough=thorough):
        raise _contradiction(form)


def _contradiction(form: Form) -> InfeasibleError:
    others = "each other or the exact fit of lam=0" if form.hard else "each other"
    return InfeasibleError(
        f"The constraints contradict {others}, or ask for more than this kernel, offset and "
        "max_norm can do. Drop or loosen one."
    )


def solve(form: Form, solver: Any, settings: Settings, start: Candidate | None = None) -> Outcome:
    if not isinstance(solver, str):
        raise InputError(f'solver must be a name, such as "auto" or "clarabel", got {solver!r}.')
    require_minimizer(form)
    with searching_until(settings.deadline):
        outcome = driver.solve(form, solver.lower(), settings, start)
        return replace(outcome, graded=_finished(form, outcome.graded, solver.lower(), settings))


def solve_after_batch(form: Form, solver: str, settings: Settings, start: Candidate) -> Outcome:
    """``solve`` from the point of a batch, whose judge cannot certify an optimum of 0."""
    for candidate in chain(zero_model_at(form, start), zero_model_by_features(form, settings)):
        graded = grade(form, candidate, settings.tol)
        if graded.certificate.optimal:
            return Outcome(graded, "native")
    return solve(form, solver, settings, start)


def _finished(form: Form, graded: Graded, solver: str, settings: Settings) -> Graded:
    """Post-process the solvers' best point, or raise if the problem is proved infeasible."""
    if not graded.feasible:
        require_exact_fit(form, thorough=not settings.expired)
        # Not the graded form: a hull's member that a solver chose may lack what others have.
        require_feasible(form.selecting(graded.candidate.selections), thorough=not settings.expired)
        if settings.polish and not settings.expired:
            graded = _with_room(form, graded, solver, settings)
    elif contradictory_near(form, graded):
        raise _contradiction(form)
    moved = on_centres(graded.form, graded.candidate)
    if moved is not graded.candidate:
        regraded = grade(graded.form, moved, settings.tol)
        graded = regraded if regraded.certificate.optimal else graded
    if not graded.certificate.optimal:
        graded = _without_cancelling_terms(graded)
    if form.kernel == Zero():  # The dual point is no part of the model.
        without = replace(graded.candidate, coef=np.zeros(graded.candidate.coef.shape))
        graded = grade(graded.form, without, settings.tol)
    if settings.polish:
        graded = settled(no_worse_than_offset(graded))
    return graded


def _without_cancelling_terms(graded: Graded) -> Graded:
    """The same model with equal rows' terms added up, if they cancel and so blur its objective."""
    form, coef = graded.form, graded.candidate.coef
    merged = form.joint.merged(coef)
    if not 16 * np.abs(merged).sum() < np.abs(coef).sum():
        return graded
    return grade(form, replace(graded.candidate, coef=merged), graded.certificate.tol)


def _with_room(form: Form, graded: Graded, solver: str, settings: Settings) -> Graded:
    """If only rounding keeps a constraint from being proved, tighten it and solve again.

    The new answer is graded against the declared problem, so its gap includes that cost.
    """
    if graded.broken:
        return graded
    rules = tuple(
        rule if found.met else rule.with_room(2 * (found.error + np.maximum(found.breach, 0.0)))
        for rule, found in zip(form.constraints, graded.breaches, strict=False)
    )
    if rules == form.constraints:
        return graded
    try:
        inside = driver.solve(replace(form, constraints=rules), solver, settings).graded
    except TooLargeError:
        return graded
    other = grade(form, inside.candidate, settings.tol)
    return other if other.feasible else graded


def exact(graded: Graded) -> Graded:
    """The same problem's solution, to rounding error where the solvers can reach it."""
    form, certificate = graded.form, graded.certificate
    if form.regularizer.learns_kernel:
        return learned_kernel.refined(graded)
    if not decidable(form):
        return graded
    if certificate.optimal and certificate.gap <= 2 * graded.rounding_gap + 1e-14 * abs(
        certificate.primal
    ):
        return graded
    finer = driver.solve(form, "auto", Settings(1e-11), graded.candidate).graded
    finer = settled(grade(form, finer.candidate, min(certificate.tol, 1e-8)))
    return finer if finer.beats(graded) else graded


def warn_if_doubtful(outcome: Outcome, settings: Settings, stacklevel: int) -> None:
    certificate = outcome.graded.certificate
    doubt = learned_kernel.caution(outcome.graded, settings)
    if doubt:
        warnings.warn(doubt, UserWarning, stacklevel=stacklevel + 1)
    direction = escaping_direction(outcome.graded)
    if direction is not None:
        warnings.warn(
            "There may be no minimizer: the objective still falls as offset_coef moves along "
            f"{np.array2string(direction.squeeze(), precision=3, suppress_small=True)}, so those "
            "coefficients only show where the solver stopped. Penalize or shrink the offset.",
            UserWarning,
            stacklevel=stacklevel + 1,
        )
    if not certificate.optimal:
        fault = None
        if not outcome.graded.feasible:
            broken = (
                "misses a row or a constraint"
                if outcome.graded.form.hard
                else "breaks a constraint"
            )
            fault = f"it {broken}, by {certificate.constraint_residual:.1e}"
            if all(each.breach.max() <= 0 for each in outcome.graded.breaches):
                fault = "rounding errors hide whether it meets the constraints"
        cause = _likely_cause(outcome, settings)
        diagnosis.warn_not_proved(certificate, fault, cause, stacklevel + 1)


def _centres_magnify_errors(form: Form) -> bool:
    """Whether a Nyström kernel loses digits at the constraints' sites, by cancellation."""
    kernel, largest = form.kernel.normal_form, form.gram.norms.max()
    return any(
        kernel.cancelled_norm(sites.points, np.ones((len(sites), 1)), sites.partial) > 100 * largest
        for sites in form.sites[1:]
    )


def _likely_cause(outcome: Outcome, settings: Settings) -> str:
    graded, form = outcome.graded, outcome.graded.form
    certificate, largest = graded.certificate, float(form.gram.norms.max()) ** 2
    bounded, norm = form.regularizer.radius < math.inf, graded.evaluation.norm
    smoother = "lower max_norm" if bounded else "raise lam (lower C)"
    scale = (
        f"The scale is the likely cause: K(x, x) reaches {largest:.1e} and |y| "
        f"{np.abs(form.y).max():.1e} against lam = {form.lam:.1e}, so rounding errors swamp "
        f"the gap. Standardize the data, or {smoother}."
    )
    dependent = diagnosis.dependent_offset(form.offset)
    if dependent:
        return dependent
    if form.offset.bound.noise > max(BASIS_NOISE, certificate.relative_gap / 1e3):
        return diagnosis.noisy_offset(form.offset)
    remoteness = float(form.offset.remoteness[: form.rows].max())
    if form.offset.rhs.size and 8 * EPS * remoteness > certificate.tol:
        return diagnosis.far_row(remoteness)
    if settings.expired:
        # No time is enough once rounding K moves the fit by as much as the fit itself.
        hopeless = not bounded and EPS * largest > form.lam
        return scale if hopeless else diagnosis.OUT_OF_TIME
    if form.hard and settings.polish:
        return (
            "A fit with no loss, if there is one, needs coefficients too large for float64. "
            "Standardize the data, use a narrower or rougher kernel, or give lam > 0 (a finite C)."
        )
    if not graded.feasible:
        return (
            "The constraints may leave almost no room, or the scale may hide it. Loosen them, "
            f"standardize the data, or {smoother}."
        )
    if form.kernel.has_centres and _centres_magnify_errors(form):
        return (
            "Nyström's centres are nearly dependent, which magnifies rounding errors at the "
            "constraints. Lower the rank, or drop Nystrom: a sum of smooth kernels on one column "
            "each is solved in a low rank without it."
        )
    # Under max_norm, lam is the bound's multiplier, which is all but 0 if the bound is idle.
    if (norm and form.regularizer.is_slack(norm)) or (bounded and form.lam < 1e-50):
        return (
            f"max_norm does not bind: ‖f‖ is {norm:.3g}, so nothing regularizes "
            "the fit. Lower max_norm, or give lam."
        )
    # The one-class and nu-SVMs reward a margin, and the rows may leave none.
    rewarded = form.loss.targets != "real" and form.offset.bound.linear.any()
    if rewarded and vanishes(graded):
        return (
            "The optimum is 0 to rounding, with f = 0, so no gap is small relative to it. Read "
            f"certificate.gap, which is {certificate.gap:.1e}."
        )
    if rewarded and abs(certificate.primal) + certificate.gap < 1e-7 * baseline(form):
        return (
            f"The margin is so thin, with an objective of {certificate.primal:.1e}, that rounding "
            "errors swamp the gap. Raise nu, or use a narrower kernel."
        )
    if graded.rounding_gap > certificate.gap / 100 or EPS * largest / form.lam > certificate.tol:
        return scale
    if existence(form).exists is None:
        return "There may be no minimizer: see problem.existence()."
    if outcome.failures:
        return f"{'; '.join(outcome.failures)}. Standardize the data, or try another solver."
    if not settings.polish:
        return f"This is the answer of {outcome.solver} as it stands: leave polish=True."
    return diagnosis.solver_limit(outcome.solver, smoother)
