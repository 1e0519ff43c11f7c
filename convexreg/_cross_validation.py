"""Predictions at held-out rows over a grid of kernels and lam, with the work shared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from convexreg import _solving
from convexreg._arrays import Array
from convexreg._memory import fits
from convexreg._multiclass import on_rows
from convexreg._threads import parallel_map
from convexreg.form.binding import Layout
from convexreg.form.gram import Gram
from convexreg.form.standard import Candidate, Form
from convexreg.kernels.sites import Sites
from convexreg.losses import Square
from convexreg.solvers.base import Settings
from convexreg.spectral.criteria import left_out_errors
from convexreg.spectral.spectrum import decompose, decomposition_bytes
from convexreg.spectral.system import System

# Up to this many rows a fold is solved exactly, since one borderline row can decide the search.
_SMALL = 64
# The value, as log-odds or a margin, of a binary problem whose fold holds one class only.
_CERTAIN = 30.0


@dataclass(frozen=True, eq=False)
class Task:
    """Targets for all the rows of a form, and which of the rows take part."""

    y: Array
    member: Array


def held_out(
    forms: Sequence[Form],
    lams: Array,
    splits: Sequence[tuple[Array, Array]],
    tasks: Sequence[Task],
    solver: str,
    settings: Settings,
) -> list[list[Array]]:
    """For each form and each split, an array (lams, test rows, the tasks' outputs)."""
    for form in forms:
        if form.hull is None and not form.gram.cheap:
            form.gram.hold_if_room(0.25 / len(forms))
    jobs, order = list(product(forms, splits, tasks)), np.argsort(-lams, kind="stable")

    def run(number: int) -> Array:
        form, (train, test), task = jobs[number]
        settings.tell(f"cross-validation: path {number + 1:,} of {len(jobs):,}")
        rows = train[task.member[train]]
        signs = np.unique(task.y[rows])
        if not rows.size or (form.loss.targets == "labels" and len(signs) == 1):
            return np.full((len(lams), len(test), task.y.shape[1]), _CERTAIN * signs.sum())
        gram = None if form.gram.held is None else _Part(form.gram, rows)
        path = _path(on_rows(form, rows, task.y[rows], gram), lams[order], solver, settings)
        return _values(form, rows, test, path)[np.argsort(order)]

    results = iter(parallel_map(run, range(len(jobs))))
    return [[np.dstack([next(results) for _ in tasks]) for _ in splits] for _ in forms]


class _Part(Gram):
    """The Gram matrix of some rows, read from that of all."""

    def __init__(self, whole: Gram, rows: Array) -> None:
        super().__init__(whole.kernel, whole.X[rows])
        self.whole, self.rows = whole, rows

    def _numbers(self, rows: Array | None) -> Array:
        return self.rows if rows is None else self.rows[rows]

    def _compute(self, rows: Array | None, columns: Array | None, dtype: Any) -> Array:
        return self.whole.block(self._numbers(rows), self._numbers(columns), dtype)

    def _stream(self, rows: Array | None, columns: Array, coef: Array, dtype: Any) -> Array:
        return self.whole.product(self._numbers(rows), self._numbers(columns), coef, dtype)


def _path(form: Form, lams: Array, solver: str, settings: Settings) -> list[Candidate]:
    """Rough solutions as far as they go, and from there the solver's, each from the last."""
    path: list[Candidate] = []
    if solver == "auto" and form.rows > _SMALL and not isinstance(form.loss, Square):
        from convexreg.solvers.rough_path import is_one_working_set, rough_path

        path += rough_path(form, lams) if is_one_working_set(form) else ()
    quiet = Settings(settings.tol)
    for lam in lams[len(path) :]:
        start = path[-1] if path else None
        outcome = _solving.solve(replace(form, lam=float(lam)), solver, quiet, start)
        path.append(outcome.graded.candidate)
    return path


def _values(form: Form, rows: Array, test: Array, path: list[Candidate]) -> Array:
    if form.rules or form.hull is not None:
        sites = Sites(form.gram.X[test])
        return np.stack([candidate.function.at(sites) for candidate in path])
    coef = np.hstack([candidate.coef for candidate in path])
    used = coef.any(axis=1)
    values = form.offset.basis[test] @ np.hstack([candidate.offset for candidate in path])
    values += form.gram.product(test, rows[used], coef[used])
    return values.reshape(len(test), len(path), -1).swapaxes(0, 1)


def has_leave_one_out(form: Form, layout: Layout) -> bool:
    """Whether ``leave_one_out`` applies: the square loss, a fixed kernel and a free offset."""
    bound = form.offset.bound
    return (
        isinstance(form.loss, Square)
        and form.hull is None
        and not (form.rules or bound.root.size or bound.linear.any())
        and fits(decomposition_bytes(_system(form, layout)))
    )


def leave_one_out(form: Form, layout: Layout, lams: Array) -> Array:
    """An array (lams, rows, outputs) of each row's prediction by the fit to all the others.

    That is y_i − (y_i − u_i)/(1 − H_ii) for the hat matrix H, from one eigendecomposition.
    """
    spectrum = decompose(_system(form, layout))
    values = np.empty((len(lams), *form.y.shape))
    for part, some, errors in left_out_errors(
        spectrum, lams[:, None] / (spectrum.z + lams[:, None])
    ):
        # A row that alone determines an offset function is NaN, and says nothing about lam.
        errors = np.nan_to_num(errors, posinf=1e30, neginf=-1e30)
        values[some, part] = form.y[part] - errors.swapaxes(0, 1)
    return values


def _system(form: Form, layout: Layout) -> System:
    return System(form, layout, float(form.gram.diagonal.max() * form.weights.sum()) or 1.0)
