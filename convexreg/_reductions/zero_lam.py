"""lam = 0, as Tikhonov problems with smaller and smaller lam.

The problem is to minimize ‖f‖² subject to a loss of 0: the hard margin, or the least-norm
interpolant. A loss with a kink is an exact penalty for that constraint, so every small enough lam
gives the solution. The square loss leaves residuals in proportion to lam.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.base import Reduction
from convexreg._solvers.base import Settings, Solver, best_proposal
from convexreg.losses import Square

# The values of rows·lam / max K(x, x) to try. With a kink, a larger lam is cheaper to solve, so it
# comes first. With the square loss every lam costs the same, and the smallest is the most exact.
_KINKED_LAMS = 1e-4, 1e-7, 1e-10
_SQUARE_LAMS = 1e-15, 1e-12


class ZeroLam(Reduction):
    def accepts(self, form: Form) -> bool:
        return form.hard is not None

    def apply(self, form: Form) -> Form:
        """A penalized problem whose loss vanishes where the declared one does, on even weights."""
        assert form.hard is not None
        loss = Square() if form.hard.interpolates(form.y) else form.hard.kinked
        evenly_weighted = form.observing(weights=np.full(form.weights.shape, 1 / form.rows))
        return replace(evenly_weighted, loss=loss)

    def invert(self, form: Form, candidate: Candidate) -> Candidate:
        """Tikhonov's coefficients are also a dual point of the limit, where ‖f‖² has weight 1."""
        return _at_lam(candidate, 1.0)

    def propose(
        self, inner: Solver, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        soft = self.apply(form)
        finer = replace(settings, tol=settings.tol / 8)
        for lam in _lams(soft):
            if start is not None:
                start = _at_lam(start, lam)
            graded = best_proposal(inner, soft.with_lam(lam), finer, start)
            start = graded.candidate
            if form.loss.targets == "labels":
                yield self.invert(form, _scaled_to_margin(graded))
            yield self.invert(form, graded.candidate)


def _lams(soft: Form) -> list[float]:
    unit = (float(soft.gram.norms.max()) ** 2 or 1.0) / soft.rows
    if soft.loss.quadratic:
        return [share * unit for share in _SQUARE_LAMS]
    # A kinked loss grows like y, and ‖f‖² like y².
    unit /= float(np.abs(soft.y).max()) or 1.0
    return [share * unit for share in _KINKED_LAMS]


def _at_lam(candidate: Candidate, lam: float) -> Candidate:
    """The same model. The constraints' multipliers are in proportion to lam."""
    multipliers = tuple(each * (lam / candidate.lam) for each in candidate.multipliers)
    return replace(candidate, lam=lam, multipliers=multipliers)


def _scaled_to_margin(graded: Graded) -> Candidate:
    """A separating model, scaled up until every margin is at least 1 in spite of rounding."""
    form, evaluation, candidate = graded.form, graded.evaluation, graded.candidate
    margins = form.y * evaluation.fitted - 2 * evaluation.rounding[: form.rows]
    least = float(margins.min())
    if not 0 < least < 1:
        return candidate
    return replace(candidate, coef=candidate.coef / least, offset=candidate.offset / least)
