"""The search over C and gamma that the cross-validated estimators share."""

import copy
import numbers
import warnings
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut, check_cv

from convexreg._core.binding import Layout
from convexreg._core.form import Form
from convexreg._core.weights import lam_from
from convexreg._fitting.cross_validation import (
    Task,
    exact_loo_predictions,
    fold_predictions,
    has_exact_loo,
)
from convexreg._fitting.solving import settings_for
from convexreg._runtime.arrays import Array, as_floats, require_count
from convexreg.errors import ConvergenceWarning, InputError
from convexreg.estimators._base import Network
from convexreg.estimators._nested import parameters

_FOLD_TOLERANCE = 1e-4


class Search(Network):
    """An estimator that scores a grid of C and gamma on held-out rows."""

    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any

    def _tasks(self, form: Form, layout: Layout, y: Array) -> list[Task]:
        """The problems that one fit solves."""
        raise NotImplementedError

    def _default_score(self, values: Array, y: Array, weights: Array) -> float:
        """What ``score`` gives for a model with these values."""
        raise NotImplementedError

    def _search(
        self,
        X: Any,
        y: Array,
        weights: Array,
        groups: Any,
        declare: Callable[[Any], tuple[Form, Layout]],
        unit: float = 1.0,
    ) -> tuple[Any, float]:
        """Fill in ``cv_results_`` and the best of them, and give that kernel and lam."""
        Cs = _grid("Cs", self.Cs, 0.01 * unit, 1000 * unit)
        lams = np.array([lam_from(C, None, weights) for C in Cs.tolist()])
        score = self._scorer(X, y, weights)
        form, layout = declare(self._kernel(X, weights, None))
        gammas = self._gammas(form)
        kernels = [self._kernel(X, weights, gamma) for gamma in gammas]
        forms = [form] if gammas == [None] else [declare(kernel)[0] for kernel in kernels]
        tasks = self._tasks(form, layout, y)

        exact = len(tasks) == 1 and has_exact_loo(form, layout)
        with settings_for(form, _FOLD_TOLERANCE, self.time_limit) as settings:
            if exact and (self.cv is None or isinstance(self.cv, LeaveOneOut)):
                tests = [np.arange(form.rows)]
                values = [[np.full((len(lams), form.rows, 1), np.nan)]] * len(forms)
                for g, each in enumerate(takewhile(lambda _: not settings.expired, forms)):
                    values[g] = [exact_loo_predictions(each.observing(y=tasks[0].y), layout, lams)]
            else:
                splits = self._splits(X, y, groups, layout)
                tests = [test for _, test in splits]
                values = fold_predictions(forms, lams, splits, tasks, self.solver, settings)
                if all(len(test) == 1 for test in tests):  # Most scores need several rows.
                    tests, values = [np.concatenate(tests)], [[np.hstack(v)] for v in values]
        points = [[at[c] for at in per_split] for c in range(len(Cs)) for per_split in values]
        late = np.array([any(np.isnan(at).any() for at in point) for point in points])
        scores = np.full((len(points), len(tests)), np.nan)
        for p in np.flatnonzero(~late):
            scores[p] = [score(at, layout.kept[t]) for at, t in zip(points[p], tests, strict=True)]
        self._record(Cs, gammas, scores, late)
        c, g = divmod(self.best_index_, len(gammas))
        return kernels[g], float(lams[c])

    def _gammas(self, form: Form) -> list[Any]:
        """The widths to try, or [None] to leave the kernel as it is."""
        own, named = parameters(self._declared("kernel")), isinstance(self.kernel, str)
        if "gamma" not in own and named:
            return [None]
        if self.gammas is None and not (named or own.get("gamma", 0) is None):
            return [None]
        counted = self.gammas is None or isinstance(self.gammas, numbers.Integral)
        centre = parameters(form.kernel).get("gamma", 1.0) if counted else 1.0
        grid = 5 if self.gammas is None else self.gammas
        return _grid("gammas", grid, centre / 10, centre * 10).tolist()

    def _splits(self, X: Any, y: Array, groups: Any, layout: Layout) -> list[tuple[Array, Array]]:
        """The user's folds, in the form's rows: those of zero weight are in none."""
        place = np.full(len(y), -1)
        place[layout.kept] = np.arange(len(layout.kept))
        splits = []
        for sides in check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups):
            train, test = (np.sort(place[side][place[side] >= 0]) for side in sides)
            if (np.diff(train) == 0).any():
                raise InputError("A fold of cv trains on a row twice. Use sample_weight instead.")
            splits += [(train, test)] if train.size and test.size else []
        if not splits:
            raise InputError(f"cv={self.cv!r} gives no fold with rows to fit and rows to score.")
        return splits

    def _scorer(self, X: Any, y: Array, weights: Array) -> Callable[[Array, Array], float]:
        """A function of the model's values at some rows, and those rows' numbers."""
        if self.scoring is None:
            return lambda values, rows: self._default_score(values, y[rows], weights[rows])
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise InputError(f"scoring must be one name or one scorer, got {self.scoring!r}.")
        scorer = check_scoring(self, self.scoring)
        # A stand-in for the fitted estimator, which answers with the values already computed.
        answers: Any = copy.copy(self)
        several = len(getattr(self, "classes_", ())) > 2 or y.ndim == 2
        uneven = bool(np.ptp(weights))

        def score(values: Array, rows: Array) -> float:
            answers._values = lambda _: values if several else values[:, 0]
            options = {"sample_weight": weights[rows]} if uneven else {}
            return float(scorer(answers, getattr(X, "iloc", X)[rows], y[rows], **options))

        return score

    def _record(self, Cs: Array, gammas: list[Any], scores: Array, late: Array) -> None:
        """``late`` marks the points of the grid that the time limit left without a score."""
        means = scores.mean(axis=1)
        if np.isnan(means).all() and not late.all():
            raise InputError(f"scoring={self.scoring!r} is NaN on these folds. Use larger folds.")
        # Rounding must not break ties, which go to the first in the grid.
        size = np.nanmax(np.abs(means), initial=0.0) or 1.0
        level = np.nan_to_num(means / size, nan=-np.inf).round(12)
        if late.all():
            level[len(Cs) // 2 * len(gammas) + len(gammas) // 2] = 0.0
        if late.any():
            choice = "the middle of the grid" if late.all() else "the best of those"
            warnings.warn(
                f"The time limit ended the search with {np.sum(~late)} of {len(late)} settings "
                f"scored, so the model has {choice}. Raise time_limit, or search fewer.",
                ConvergenceWarning,
                stacklevel=4,
            )
        ranks = rankdata(-level, method="min").astype(np.int32)
        params = [
            {"C": C} | ({} if gamma is None else {"gamma": gamma})
            for C in Cs.tolist()
            for gamma in gammas
        ]
        self.cv_results_ = {
            "params": params,
            **{f"param_{name}": np.array([each[name] for each in params]) for name in params[0]},
            **{f"split{split}_test_score": column for split, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.best_index_ = int(ranks.argmin())
        self.best_params_ = params[self.best_index_]
        self.best_score_ = float(means[self.best_index_])


def _grid(name: str, given: Any, low: float, high: float) -> Array:
    """The values given, or that many from low to high in equal ratios."""
    if isinstance(given, numbers.Integral):
        count = require_count(name, given)
        return np.geomspace(low, high, count) if count > 1 else np.sqrt([low * high])
    values = as_floats(name, given)
    if values.ndim != 1 or not values.size or values.min() <= 0:
        raise InputError(f"{name} must be a count, or a list of positive numbers, got {given!r}.")
    return values
