"""The native solver of the piecewise-quadratic losses: SMO comes close, and a polish finishes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._arrays import Array
from convexreg._memory import fits
from convexreg._threads import serial_blas
from convexreg.constraints.base import ConvexSet
from convexreg.form.standard import Candidate, Form
from convexreg.losses.piecewise import PiecewiseQuadratic
from convexreg.solvers.base import Settings
from convexreg.solvers.by_output import ByOutput
from convexreg.solvers.dual_program import DualProgram, from_candidate, to_candidate
from convexreg.solvers.ridge_system import require_streamable

_ATTEMPTS = 10
# Up to this many variables, the Gram matrix is held and the polish sees them all.
_SMALL = 1000


class Native(ByOutput):
    name = "native"

    def why_not(self, form: Form) -> str | None:
        if not isinstance(form.loss, PiecewiseQuadratic):
            return f"SMO needs a piecewise-quadratic loss, got {form.loss!r}"
        if form.hull is not None:
            return "SMO needs a fixed kernel"
        if any(isinstance(rule, ConvexSet) for rule in form.rules):
            return "SMO needs the constraints to be linear"
        return None

    def require_affordable(self, form: Form, retry: bool) -> None:
        if form.loss.targets == "real":  # Nearly every row becomes a support vector.
            require_streamable(form)
        require_streamable(form, 250_000)

    def propose_part(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        from convexreg.solvers.row_cache import RowCache
        from convexreg.solvers.smo import Allowance, descend

        if form.rows <= _SMALL or (form.rules and not form.gram.rank <= 32):
            form.gram.hold_if_room(0.25)
        program = rough = DualProgram.of(form)
        if not (program.matrix.cheap or form.gram.held is not None):
            rough = replace(program, matrix=RowCache(form.gram))
        w = np.zeros(len(program)) if start is None else _warm_start(form, program, start)
        beta, tolerance = np.zeros(len(program.feasible.level)), 1e-3 * program.scale
        # Near the last round's solution, rules' rows are too alike for pair steps.
        descending = not (form.rules and start is not None and settings.polish)
        with serial_blas():
            gradient = rough.gradient(w, np.float32)
        for attempt in range(_ATTEMPTS):
            if descending:
                with serial_blas():
                    allowance = Allowance((20 + len(w) // 50) * len(w), settings)
                    beta = descend(rough, w, gradient, tolerance, allowance)
            if settings.polish and _can_polish(program, w) and not settings.expired:
                rough = program  # The polish needs the cache's memory.
                if attempt or len(w) <= _SMALL or not descending:
                    yield from _finish(form, program, w, beta, settings)
                    return
                beta = _polish_nearby(program, w, gradient, beta, settings)
                descending = False
            yield to_candidate(form, w, beta)
            gradient, tolerance = _gradient(form, program, w), tolerance / 100

    def polish(self, rough: Candidate, settings: Settings) -> Iterator[Candidate]:
        """Finish another solver's answer."""
        return _Polisher().propose(rough.form, settings, rough)


class _Polisher(Native):
    def propose_part(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        assert start is not None
        program, frame = DualProgram.of(form), form.offset
        feasible, w = program.feasible, from_candidate(form, start)
        beta = np.linalg.lstsq(
            frame.free, start.offset - frame.penalized @ (frame.bound.root @ start.offset)
        )[0].ravel("F")
        # Interior-point solvers leave every variable slightly off its bound or kink.
        near = 1e-6 * np.abs(w).max()
        for edge in (feasible.lower, feasible.upper, np.where(program.width > 0, 0.0, np.inf)):
            w = np.where(np.abs(w - edge) <= near, edge, w)
        w = np.clip(w, feasible.lower, feasible.upper)
        if _can_polish(program, w):
            yield from _finish(form, program, w, beta, settings)


def _warm_start(form: Form, program: DualProgram, start: Candidate) -> Array:
    """Keep the subgradients if most of the support is at a bound, and else the coefficients."""
    feasible, w = program.feasible, from_candidate(form, start)
    rescaled = w * (start.form.lam / form.lam)
    for edge in (feasible.lower, feasible.upper):
        rescaled = np.where(np.abs(rescaled - edge) <= 1e-12 * np.abs(rescaled), edge, rescaled)
    mostly_free = 2 * np.count_nonzero(program.is_free(rescaled)) > np.count_nonzero(rescaled)
    keep = mostly_free and form.lam < start.form.lam and not feasible.level.any()
    return np.clip(w if keep else rescaled, feasible.lower, feasible.upper)


def _gradient(form: Form, program: DualProgram, w: Array) -> Array:
    if form.rules:
        return program.gradient(w)
    smooth = program.bump @ (w @ program.bump) + program.ridge * w
    return (form.gram @ w[:, None])[:, 0] + smooth - program.target  # Reuses the certificate's.


def _can_polish(program: DualProgram, w: Array) -> bool:
    free = np.count_nonzero(program.is_free(w))
    return fits(48.0 * min(free + 256, len(w)) ** 2)


def _polish_nearby(
    program: DualProgram, w: Array, gradient: Array, beta: Array, settings: Settings
) -> Array:
    """Polish the free variables and those nearest to joining them."""
    size = np.count_nonzero(program.is_free(w))
    return _polish(program, w, gradient, beta, size + 256 + size // 4, False, settings)[0]


def _finish(
    form: Form, program: DualProgram, w: Array, beta: Array, settings: Settings
) -> Iterator[Candidate]:
    """Polish until no variable wants to move, and then step off the kinks."""
    steps = 2000 + 20 * len(w)
    while steps > 0 and not settings.expired and _can_polish(program, w):
        free = np.count_nonzero(program.is_free(w)) + 256
        size = len(w) if fits(64.0 * free * len(w)) and free * len(w) < 2e7 else 2 * free
        before = w.copy()
        beta, solved, taken = _polish(
            program, w, _gradient(form, program, w), beta, size, True, settings
        )
        steps -= taken + len(w) // 20
        settings.tell(f"polish: {free - 256:,} free variables")
        if solved:
            yield to_candidate(form, w, beta)
            if size >= len(w) or np.array_equal(program.is_free(w), program.is_free(before)):
                break
    yield to_candidate(form, w, beta)

    # Rounding leaves a row on either side of its kink, and one side can cost far more.
    feasible, free = program.feasible, program.is_free(w) & (program.ridge == 0)
    low = np.where((w > 0) & (program.width > 0), 0.0, feasible.lower)
    high = np.where((w < 0) & (program.width > 0), 0.0, feasible.upper)
    cheaper = (w - low < high - w) * 1.0 - (w - low > high - w)
    nudged = replace(
        program, target=program.target + 2 * free * cheaper * program.rounding(w, beta)
    )
    if free.any() and _can_polish(program, w):
        size = 2 * np.count_nonzero(program.is_free(w)) + 256
        beta = _polish(nudged, w, _gradient(form, nudged, w), beta, size, True, settings)[0]
        yield to_candidate(form, w, beta)


def _polish(
    program: DualProgram,
    w: Array,
    gradient: Array,
    beta: Array,
    size: int,
    exact: bool,
    settings: Settings,
) -> tuple[Array, bool, int]:
    """One run of the active-set method on the ``size`` variables that most want to move."""
    from convexreg.solvers.active_set import ActiveSet

    if (repaired := program.feasible.repair(w)) is not None and not np.array_equal(repaired, w):
        few = np.count_nonzero(program.is_free(repaired)) <= np.count_nonzero(program.is_free(w))
        if few:
            w[:], exact = repaired, False
    chosen = np.arange(len(w))
    if size < len(w):
        above, below = program.slopes(w, gradient + program.feasible.flat @ beta)
        urge = np.where(program.is_free(w), np.inf, np.maximum(-above, below))
        chosen = np.sort(np.argpartition(-urge, size)[:size])
    with serial_blas():
        if exact:
            slopes = gradient[chosen]
        else:
            support = np.flatnonzero(w)
            slopes = program.matrix.product(chosen, support, w[support], np.float64)
            slopes += (program.bump @ (w @ program.bump) + program.ridge * w - program.target)[
                chosen
            ]
    part = w[chosen]
    restricted = program if size >= len(w) else program.restricted(chosen, w)
    method = ActiveSet(restricted, part, slopes, beta, program.rounding(w, beta)[chosen])
    with serial_blas():
        solved, steps = method.run(200 + 2 * len(part), settings)
    w[chosen] = part
    return method.beta, solved, steps
