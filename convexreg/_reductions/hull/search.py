"""What the iterative solvers of a hull share: fits at one kernel after another, and a history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._linalg.low_rank import cheaper_by_features
from convexreg._reductions.hull.gradient import HullGradient
from convexreg._reductions.hull.members import HullMembers
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._solvers.base import Settings, Solver, SolverFailure, best_proposal
from convexreg.errors import TooLargeError
from convexreg.kernels.base import Kernel


@dataclass(frozen=True, eq=False)
class SearchPoint:
    """A fit at one member, with the gradient of the optimal objective there."""

    fit: Graded
    gradient: HullGradient
    #: The dual point's coefficients v, K @ v and v'Kv, at the fit's own kernel.
    coef: Array
    values: Array
    alignment: float
    #: An estimate of the relative gap over the whole hull.
    gap: float

    @property
    def member(self) -> Kernel:
        return self.fit.form.kernel

    @property
    def objective(self) -> float:
        return self.fit.certificate.primal


class KernelSearch:
    #: The point with the least gap, once one has been visited.
    best: SearchPoint

    def __init__(
        self, form: Form, settings: Settings, inner_solvers: Sequence[Solver], name: str
    ) -> None:
        self.members = HullMembers(form, settings.tol)
        self.form, self.settings, self.name = form, settings, name
        self._inner = next((each for each in inner_solvers if not each.why_not(form)), None)
        # The alignments err in proportion to the dual point, which only an exact fit pins down.
        tol = max(1e-3 * settings.tol, 1e-13) if form.loss.exact_conjugate else settings.tol / 8
        self._inner_settings = Settings(tol, deadline=settings.deadline)
        self._history: list[tuple[float, float]] = []

    def fit(self, member: Kernel, start: Candidate | None) -> Graded:
        if self._inner is None:
            raise SolverFailure("no solver takes this problem with a fixed kernel")
        form = self.members.fixed(member)
        self._inner.require_affordable(form, retry=False)
        gram = form.gram
        dense = not cheaper_by_features(gram.rank, form.rows)
        if gram.held is None and dense and fits(40.0 * form.rows**2):
            # Computed whole, the matrix costs half as much, since it is symmetric.
            form = form.observing(gram=gram.holding(member.gram(gram.X, gram.X)))
        return best_proposal(self._inner, form, self._inner_settings, start)

    def improved(self, member: Kernel, old: Graded, decrease: float = 0.0) -> Graded | None:
        """The fit at another kernel, or None if it fails to beat ``old`` by ``decrease``."""
        new = self.fit(member, old.candidate)
        before = old.certificate.primal
        doubt = min(new.certificate.gap, self.settings.tol * abs(before) / 16)
        allowed = before - decrease + doubt + 1e-13 * abs(before)
        return new if new.feasible >= old.feasible and new.certificate.primal <= allowed else None

    def visit(self, fit: Graded) -> SearchPoint:
        """Estimate a fit's gap over the whole hull, record it, and keep the best so far."""
        candidate, certificate = fit.candidate, fit.certificate
        lam, tol, size = self.form.lam, self.settings.tol, abs(certificate.primal)
        coef = self.form.expand(candidate.dual, candidate.multipliers)
        values = fit.form.joint @ coef
        alignment = float((coef * values).sum())
        # A step at best squares the gap, so far from the optimum coarse alignments will do.
        last_gap = min(self._history[-1][1], 1.0) if self._history else 1.0
        for accuracy in (max(tol, min(last_gap**2 / 10, 1e-3)), tol):
            gradient = HullGradient(self.members, coef, accuracy * size / (32 * lam))
            excess = lam * max(gradient.largest - alignment, 0.0)
            gap = excess / max(size, abs(certificate.primal - excess), 1e-300)
            if accuracy == tol or gap > accuracy:
                break
        gap += certificate.relative_gap
        if not certificate.relative_gap and size <= 1e3 * certificate.gap:
            gap = 0.0  # A perfect fit, to rounding.
        point = SearchPoint(fit, gradient, coef, values, alignment, gap)
        if not self._history or gap < self.best.gap:
            self.best = point
        self._history.append((float(certificate.primal), float(gap)))
        self.settings.tell(f"{self.name}: round {len(self._history)}, relative gap {gap:.1e}")
        return point

    def candidates(self, point: SearchPoint, least: float = 0.0) -> Iterator[Candidate]:
        """The answers to offer: first with the weights below ``least`` pruned, then unpruned."""
        own, history = point.fit.candidate, tuple(self._history)
        member = self.members.pruned(point.member, least)
        if member is not point.member and not self.settings.expired:
            try:
                pruned = self.fit(member, own).candidate
            except (SolverFailure, TooLargeError):
                pass
            else:  # Without those kernels the dual point may not be unique: keep the one found.
                yield replace(pruned, dual=own.dual, multipliers=own.multipliers, history=history)
        yield replace(own, history=history)
