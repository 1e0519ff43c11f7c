"""Bounds such as f(x) ≤ 1e30, which stand for no bound, and would swamp a solver's tolerances."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.base import Reduction
from convexreg._runtime.arrays import Array
from convexreg._shapes.rule import Rule
from convexreg._solvers.base import Settings, Solver

# A bound of this many times the targets and the other bounds is not expected to bind.
_FAR = 1e8


class FarBounds(Reduction):
    """Draws such bounds in. If they still do not bind, the solution is the same."""

    def accepts(self, form: Form) -> bool:
        if not form.constraints:
            return False
        cap = _cap(form)
        return any((rule.bound[_has_room(rule)] > cap).any() for rule in form.constraints)

    def apply(self, form: Form) -> Form:
        cap = _cap(form)
        return replace(form, constraints=tuple(_capped(rule, cap) for rule in form.constraints))

    def invert(self, form: Form, candidate: Candidate) -> Candidate:
        return candidate

    def propose(
        self, inner: Solver, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        yield from super().propose(inner, form, settings, start)
        yield from inner.propose(form, settings, start)


def _has_room(rule: Rule) -> Array:
    """Which rows are inequalities that the zero model meets strictly."""
    return (rule.bound > 0) & ~rule.equal & (rule.finite and rule.linear)


def _cap(form: Form) -> float:
    others = [form.y, *(rule.bound[~_has_room(rule)] for rule in form.constraints)]
    return _FAR * (max(float(np.abs(each).max(initial=0.0)) for each in others) or 1.0)


def _capped(rule: Rule, cap: float) -> Rule:
    is_far = _has_room(rule) & (rule.bound > cap)
    return replace(rule, bound=np.where(is_far, cap, rule.bound)) if is_far.any() else rule
