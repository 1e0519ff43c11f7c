"""From encoded rows to a tuned problem."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg import kernels, losses
from convexreg._analysis.parts import kernel_terms
from convexreg._data.copies import merge_copies
from convexreg._fitting.tuning.tuner import Tuner
from convexreg._form.form import Form
from convexreg._routing.solving import require_minimizer
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import budget_bytes
from convexreg._solvers.base import Settings
from convexreg.estimators._table.inputs import Inputs
from convexreg.estimators._table.knots import described, has_knots
from convexreg.kernels import Kernel
from convexreg.losses import Loss
from convexreg.problem import Problem, standard_form

# Past this many rows, a joint kernel is restricted to this many centres.
_EXACT_ROWS, _RANK = 5000, 2000
# Shapes and many outputs take dozens of passes over rows × centres, so these are limited, as long
# as that leaves the least rank. Shapes also take dozens of factorizations.
_MOST_ENTRIES, _LEAST_RANK, _RANK_WITH_SHAPES = 3 * 10**7, 500, 1000
# Under a time limit, rows × centres² may be this large for each second that is left. A loss other
# than the square takes about this many times as long, and shapes take longer still.
_WORK_PER_SECOND, _ITERATIVE_COST, _SHAPE_COST = 3e9, 6, 15
# Rows are left out, down to the least, before the time limit cuts the centres below these. The
# second is for several classes and for shapes, whose solvers take longer over each row.
_LEAST_ROWS, _USEFUL_RANK, _USEFUL_RANK_IF_SLOW = 1000, 100, 200
# A term of an additive model costs as much as this many centres.
_RANK_OF_TERM = 30
# An additive model of several classes has no centres: rows² × terms may be this for each second.
_ENTRIES_PER_SECOND = 2e7
# At this many standard deviations, Huber's loss is 95 % as efficient as the square on normal noise.
_HUBER_KNEE = 1.345
# Tuning may take this share of a time limit. It loses less by stopping early than the solve does.
_TUNING_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class TableProblem:
    """A table's problem: encoded rows with copies merged, and the target (y − centre)/scale."""

    inputs: Inputs
    X: Array
    y: Array
    weights: Array
    centre: float
    scale: float
    loss: Loss
    kernel: Kernel | None
    lam: float
    #: How many labels the rows stand for.
    observations: float
    #: How many of the rows tuning read, and how many amplitudes and widths it chose.
    tuning_rows: int = 0
    parameters: int = 0
    #: For each row, how many exact copies were merged into it.
    copies: Array | float = 1.0

    def problem(self, with_shapes: bool = True) -> Problem:
        return Problem(
            self.X,
            self.y,
            loss=self.loss,
            kernel=self.kernel,
            lam=self.lam,
            sample_weight=self.weights,
            constraints=self.inputs.shapes() if with_shapes else (),
        )

    @cached_property
    def form(self) -> Form:
        """The problem's standard form, without its shape constraints."""
        return standard_form(self.problem(with_shapes=False))[0]

    @property
    def is_additive(self) -> bool:
        """Whether every term is linear, or a Gaussian of one feature."""
        return all(has_knots(term, self.X) for term in kernel_terms(self.form.kernel))

    def on_rows(self, rows: Array) -> "TableProblem":
        copies = np.broadcast_to(self.copies, len(self.y))[rows]
        return replace(
            self, X=self.X[rows], y=self.y[rows], weights=self.weights[rows], copies=copies
        )

    def retuned(self, rows: Array, settings: Settings) -> "TableProblem":
        """The same problem, with the kernel and lam that tuning finds on these rows alone."""
        part = self.on_rows(rows)
        tuner = part.tuner(self.inputs.kernel(self.X), settings, thorough=False)
        lam = tuner.lam(self.loss) * part.weights.sum() / self.weights.sum()
        return replace(self, kernel=tuner.tuned_kernel, lam=float(lam))

    def tuner(self, kernel: Kernel, settings: Settings, thorough: bool) -> Tuner:
        form, layout = standard_form(replace(self, kernel=kernel).problem(with_shapes=False))
        require_minimizer(form)
        groups = self.inputs.width_groups()
        return Tuner(
            form,
            layout,
            kernel,
            settings,
            groups=groups,
            choose_smoothness=thorough,
            thorough=thorough,
        )


def tuned_problem(
    inputs: Inputs,
    X: Array,
    y: Array,
    weights: Array,
    factors: Array,
    loss: Loss,
    settings: Settings,
) -> TableProblem:
    """Tune a kernel and lam. ``factors`` are class weights, which do not count as data."""
    merged = merge_copies(X, y[:, None], weights)
    X, y = X[merged.rows], y[merged.rows]
    centre, scale = _target_units(y, loss)
    table = TableProblem(
        inputs,
        X,
        (y - centre) / scale,
        merged.weights,
        centre,
        scale,
        loss,
        kernel=None,
        lam=1.0,
        observations=len(y) if loss.targets == "real" else merged.observations,
        copies=merged.weights / weights[merged.rows],
    )
    if inputs.terms:
        table = _tuned(table, _share_of(settings, _TUNING_SHARE))
    factors = factors[merged.rows] / np.average(factors[merged.rows], weights=merged.weights)
    table = replace(table, weights=merged.weights * factors)
    seconds = max(settings.seconds_left, 0.0)
    table = _thinned(table, _affordable_rows(table, seconds))
    if table.is_additive:
        return table
    return replace(table, kernel=_affordable_kernel(table, seconds))


def _share_of(settings: Settings, share: float) -> Settings:
    """The settings with a deadline after this share of the time that is left."""
    if settings.deadline == math.inf:
        return settings
    return replace(settings, deadline=settings.deadline - (1 - share) * settings.seconds_left)


def _tuned(table: TableProblem, settings: Settings) -> TableProblem:
    tuner = table.tuner(table.inputs.kernel(table.X), settings, thorough=True)
    loss = table.loss
    if isinstance(loss, losses.Huber):
        loss = losses.Huber(_HUBER_KNEE * tuner.noise)
    return replace(
        table,
        loss=loss,
        kernel=_wide_enough(tuner.tuned_kernel, table),
        lam=tuner.lam(loss),
        tuning_rows=tuner.rows_used,
        parameters=tuner.parameters,
    )


def _wide_enough(kernel: Kernel, table: TableProblem) -> Kernel:
    """The kernel, with no monotone column's Gaussian narrower than the spacing of its values.

    Tuning ignores shapes. A narrower Gaussian only fits noise, and its shape takes long to prove.
    """
    pairs = zip(table.inputs.columns, table.inputs.spans, strict=True)
    monotone = [span[:1] for column, span in pairs if column.direction]
    if not monotone:
        return kernel
    terms = []
    for term in kernel_terms(kernel):
        features, gamma = described(term, table.X)
        if gamma is not None and features in monotone:
            spacing = np.median(np.diff(np.unique(table.X[:, features])))
            gaussian = kernels.Gaussian(min(gamma, float(0.5 / spacing**2))).on(features)
            term = float(term.diagonal(table.X[:1])[0]) * gaussian
        terms.append(term)
    return sum(terms[1:], terms[0])


def _target_units(y: Array, loss: Loss) -> tuple[float, float]:
    """The centre and scale of y: 0 and 1, unless the loss is a function of y − u."""
    if loss.link != "identity":
        return 0.0, 1.0
    centre = float(np.median(y))
    sizes = np.abs(y - centre)
    return centre, float(np.median(sizes) or sizes.mean()) or 1.0


def _work(table: TableProblem, seconds: float) -> float:
    """The largest rows × centres² that can be solved in time."""
    if table.inputs.shapes():
        return seconds * _WORK_PER_SECOND / (_SHAPE_COST * table.form.outputs)
    if not table.loss.quadratic:
        return seconds * _WORK_PER_SECOND / (_ITERATIVE_COST * table.form.outputs)
    return seconds * _WORK_PER_SECOND


def _affordable_rows(table: TableProblem, seconds: float) -> float:
    """How many rows can be solved in time. A solve that is cut short is slow to certify."""
    has_classes = table.loss.targets == "classes"
    terms = max(len(table.inputs.terms), 1)
    if has_classes and table.is_additive:
        return math.sqrt(seconds * _ENTRIES_PER_SECOND / terms)
    rank = _USEFUL_RANK_IF_SLOW if has_classes or table.inputs.shapes() else _USEFUL_RANK
    if table.is_additive:
        rank = max(rank, _RANK_OF_TERM * terms)
    return _work(table, seconds) / rank**2


def _thinned(table: TableProblem, most_rows: float) -> TableProblem:
    """On a sample with the same share of each class, or of the positive targets and the others."""
    share = max(most_rows, _LEAST_ROWS) / len(table.y)
    if share >= 1:
        return table
    strata = table.y > 0 if table.loss.targets == "real" else table.y
    random = np.random.default_rng(0)
    members = [random.permutation(np.flatnonzero(strata == each)) for each in np.unique(strata)]
    rows = np.sort(np.concatenate([each[: math.ceil(share * len(each))] for each in members]))
    # The prior stays as it was tuned, so lam grows as the rows shrink.
    return replace(
        table.on_rows(rows), lam=table.lam / share, observations=share * table.observations
    )


def _affordable_kernel(table: TableProblem, seconds: float) -> Kernel:
    """The kernel itself, or its Nyström restriction if memory or time call for one."""
    assert table.kernel is not None
    rows = len(table.y)
    shapes = table.inputs.shapes()
    outputs = table.form.outputs
    work = _work(table, seconds)
    fits_memory = math.sqrt(budget_bytes() / 48)
    if rows <= min(_EXACT_ROWS, fits_memory, max(work ** (1 / 3), _LEAST_RANK)):
        return table.kernel

    rank = _RANK_WITH_SHAPES if shapes else _RANK
    if shapes or outputs > 1 or not table.loss.smooth:
        rank = min(rank, max(_MOST_ENTRIES // (rows * outputs), _LEAST_RANK))
    in_time = max(math.sqrt(work / rows), _LEAST_RANK / 10)
    return kernels.Nystrom(table.kernel, max(int(min(rank, fits_memory / 2, in_time)), 1))
