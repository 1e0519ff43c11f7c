"""Several outputs that nothing ties together, as one problem for each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.base import Reduction
from convexreg._runtime.memory import fits
from convexreg._solvers.base import Settings, Solver, best_proposal


class SeparateOutputs(Reduction):
    def accepts(self, form: Form) -> bool:
        return form.outputs > 1 and form.loss.separable and not form.constraints

    def apply(self, form: Form, output: int = 0) -> Form:
        return form.parts()[output]

    def invert(self, form: Form, *candidates: Candidate) -> Candidate:  # type: ignore[override]
        """One candidate for each output, side by side."""
        coef = np.hstack([each.coef for each in candidates])
        offset = np.hstack([each.offset for each in candidates])
        dual = np.hstack([each.dual for each in candidates])
        return Candidate.of(form, coef, offset, dual)

    def propose(
        self, inner: Solver, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        parts = form.parts()
        starts = [_one_output(start, output) for output in range(form.outputs)]
        # A paused solver may hold a few n × n matrices. If they all fit, the solvers advance side
        # by side and share each certificate. Otherwise each one ends before the next begins.
        side_by_side = fits(24.0 * form.outputs * form.rows**2)

        def candidates(part: Form, own: Candidate | None) -> Iterator[Candidate]:
            if settings.expired and own is None and part is not parts[0]:
                return
            if side_by_side:
                yield from inner.propose(part, settings, own)
            else:
                yield best_proposal(inner, part, settings, own).candidate

        streams = map(candidates, parts, starts)
        # An output whose solver has finished, or had no time to begin, keeps its last candidate.
        latest = [Candidate.zero(part) for part in parts]
        for proposed in zip_longest(*streams):
            latest = [new or old for new, old in zip(proposed, latest, strict=True)]
            yield self.invert(form, *latest)


def _one_output(start: Candidate | None, output: int) -> Candidate | None:
    if start is None:
        return None
    column = [output]
    return replace(
        start,
        coef=start.coef[:, column],
        offset=start.offset[:, column],
        dual=start.dual[:, column],
    )
