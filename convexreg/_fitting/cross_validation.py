"""Predictions at held-out rows over a grid of kernels and lam, with the work shared.

This solves a problem for each lam. Spectral filters have their own, in ``spectral.criteria``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from convexreg._form.binding import Layout
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._gram.indexed import IndexedGram
from convexreg._gram.sites import Sites
from convexreg._routing import solving
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._runtime.threads import parallel_map
from convexreg._solvers.base import Settings
from convexreg.spectral.criteria import fill_left_out
from convexreg.spectral.spectrum import decompose, decomposition_bytes
from convexreg.spectral.system import FilterSystem

# Up to this many rows a fold is solved exactly, since one borderline row can decide the search.
_SMALL = 64
# The value, as log-odds or a margin, of a binary problem whose fold holds one class only.
_CERTAIN = 30.0

#: A fold's training rows and test rows.
Split = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Subproblem:
    """One of the problems that make up a fit, such as that of one pair of classes."""

    #: A target for every row of the form, and whether the row takes part in this problem.
    y: Array
    member: Array

    @classmethod
    def whole(cls, form: Form) -> "Subproblem":
        return cls(form.y, np.ones(form.rows, bool))


def fold_predictions(
    forms: Sequence[Form],
    lams: Array,
    splits: Sequence[Split],
    subproblems: Sequence[Subproblem],
    solver: str,
    settings: Settings,
) -> list[list[Array]]:
    """For each form and each split, an array (lams, test rows, the subproblems' outputs).

    It is NaN at the lams that were not solved by the deadline.
    """
    for form in forms:
        if not (form.regularizer.learns_kernel or form.gram.cheap or settings.expired):
            form.gram.hold_if_room(0.25 / len(forms))
    jobs = list(product(forms, splits, subproblems))

    def run(number: int) -> Array:
        settings.tell(f"cross-validation: path {number + 1:,} of {len(jobs):,}")
        return _predict_fold(*jobs[number], lams, solver, settings)

    results = iter(parallel_map(run, range(len(jobs))))
    return [[np.dstack([next(results) for _ in subproblems]) for _ in splits] for _ in forms]


def _predict_fold(
    form: Form, split: Split, subproblem: Subproblem, lams: Array, solver: str, settings: Settings
) -> Array:
    """An array (lams, test rows, outputs) from one subproblem's fits on one fold."""
    train, test = split
    shape = len(lams), len(test), subproblem.y.shape[1]
    values = np.full(shape, np.nan)
    if settings.expired:
        return values
    rows = train[subproblem.member[train]]
    signs = np.unique(subproblem.y[rows])
    if not rows.size or (form.loss.targets == "labels" and len(signs) == 1):
        return np.full(shape, _CERTAIN * signs.sum())
    # A class that the fold lacks would leave a joint fit no minimizer, so it gets no output.
    seen = subproblem.y[rows].any(axis=0) | form.loss.separable
    if not form.loss.separable and seen.sum() == 1:
        return np.broadcast_to(_CERTAIN * seen, shape)
    gram = None if form.gram.held is None else IndexedGram(form.gram, rows)
    fold = form.on_rows(rows, subproblem.y[rows][:, seen], gram)
    order = np.argsort(-lams, kind="stable")
    path = _path(fold, lams[order], solver, settings)
    if path:
        found = np.full((len(path), *shape[1:]), -_CERTAIN)
        found[:, :, seen] = _values(form, fold, rows, test, path)
        values[order[: len(path)]] = found
    return values


def _path(form: Form, lams: Array, solver: str, settings: Settings) -> list[Candidate]:
    """A solution for each of the falling ``lams``, each warm-started from the one before.

    The compiled approximate path is used as far as it goes, and then the solver. The list ends
    early at the deadline.
    """
    path: list[Candidate] = []
    quiet = Settings(settings.tol, deadline=settings.deadline)
    if solver == "auto" and form.rows > _SMALL and not form.loss.quadratic:
        from convexreg._solvers.dual.approximate_path import approximate_path, has_approximate_path

        if has_approximate_path(form):
            path += approximate_path(form, lams, quiet)
    for lam in lams[len(path) :]:
        if settings.expired:
            break
        start = path[-1] if path else None
        outcome = solving.solve(form.with_lam(float(lam)), solver, quiet, start)
        if outcome.graded.certificate.optimal or not settings.expired:
            path.append(outcome.graded.candidate)
    return path


def _values(form: Form, fold: Form, rows: Array, test: Array, path: list[Candidate]) -> Array:
    """The test rows' values under each solution of ``fold``, which is ``form`` on ``rows``."""
    if form.constraints or form.regularizer.learns_kernel:
        sites = Sites(form.gram.X[test])
        return np.stack([c.completed(fold).function(c.coef, c.offset).at(sites) for c in path])
    # All the solutions share one kernel, so one product evaluates them.
    coef = np.hstack([candidate.coef for candidate in path])
    used = coef.any(axis=1)
    values = form.offset.basis[test] @ np.hstack([candidate.offset for candidate in path])
    values += form.gram.product(test, rows[used], coef[used])
    return values.reshape(len(test), len(path), -1).swapaxes(0, 1)


def has_exact_loo(form: Form, layout: Layout) -> bool:
    """``exact_loo_predictions`` needs the square loss, a fixed kernel and a free offset."""
    return (
        form.loss.quadratic
        and form.regularizer.strongly_convex
        and not (form.constraints or form.offset.has_penalty)
        and fits(decomposition_bytes(_system(form, layout)))
    )


def exact_loo_predictions(form: Form, layout: Layout, lams: Array) -> Array:
    """An array (lams, rows, outputs) of each row's prediction by the fit to all the others.

    That is y_i − (y_i − u_i)/(1 − H_ii) for the hat matrix H, from one eigendecomposition.
    """
    spectrum = decompose(_system(form, layout))
    values = np.empty((len(lams), *form.y.shape))
    residuals = lams[:, None] / (spectrum.z + lams[:, None])
    fill_left_out(values, np.arange(form.rows), spectrum, residuals)
    # A row that alone determines an offset function is NaN, and says nothing about lam.
    np.copyto(values, form.y, where=np.isnan(values))
    return np.nan_to_num(values, copy=False, posinf=1e30, neginf=-1e30)


def _system(form: Form, layout: Layout) -> FilterSystem:
    return FilterSystem.of_form(form, layout, mass=float(form.weights.sum()))
