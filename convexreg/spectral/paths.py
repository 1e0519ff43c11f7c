"""A filter along a whole grid of lam, and the choice among them."""

import inspect
import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array, as_floats, require_number
from convexreg._runtime.memory import require_memory
from convexreg._runtime.report import report
from convexreg.errors import ConvergenceWarning, InputError
from convexreg.kernels import Kernel
from convexreg.offsets.declarations import Offset
from convexreg.spectral import criteria
from convexreg.spectral.balancing import Ladder, dimension_lam
from convexreg.spectral.filters import Filter, Ridge, require_filter
from convexreg.spectral.fitting import CONSTANT, Fit, make_fit
from convexreg.spectral.iterative import Iterative
from convexreg.spectral.rates import a_priori_choice
from convexreg.spectral.sources import Power
from convexreg.spectral.spectrum import Spectrum, decompose
from convexreg.spectral.system import System

_GRID_SIZE = 50
#: The rules that estimate the error; all that run with no option; those told about the problem.
ERROR_RULES = "loo", "gcv", "kfold", "holdout"
RULES = *ERROR_RULES, "lepskii", "lepskii_adjacent", "quasi_optimality", "a_priori"
INFORMED_RULES = "discrepancy", "effective_dimension"


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The fits of one filter for many lam. ``path[i]`` is the ``Fit`` at ``lams[i]``.

    Each array has an entry for each lam. Errors are weighted means of squares, over the rows and
    the targets.

    >>> path(X, y, kernel=kernels.Gaussian(), filter=Tikhonov()).select("gcv").predict(X_new)
    """

    filter: Filter
    lams: Array
    _spectrum: Spectrum
    _gains: Array

    @property
    def steps(self) -> Array | None:
        """The steps of Landweber's iteration or the ν-method, and else None."""
        if not isinstance(self.filter, Iterative):
            return None
        return self.filter._steps(self.lams, self._spectrum.system.top).astype(np.int64)

    @cached_property
    def loo(self) -> Array:
        """The mean of ((y_i − u_i)/(1 − H_ii))², for the hat matrix H. See ``loo_is_exact``."""
        return criteria.leave_one_out(self._spectrum, self._residuals)

    @cached_property
    def loo_predictions(self) -> Array:
        """Each row's prediction with that row left out, for each lam; NaN in rows with none."""
        form, layout = self._spectrum.system.form, self._spectrum.system.layout
        size = len(self), layout.rows, form.outputs
        require_memory(8.0 * math.prod(size), "loo_predictions", "Give fewer lams")
        values = np.full(size, np.nan)
        criteria.fill_left_out(values, layout.kept, self._spectrum, self._residuals)
        return values if layout.several else values[..., 0]

    @property
    def loo_is_exact(self) -> bool:
        """True for Tikhonov's filter; for any other, ``loo`` only approximates real refits."""
        return isinstance(self.filter, Ridge) and self.filter._solves == 1

    @cached_property
    def gcv(self) -> Array:
        """Generalized cross-validation: the training error over (1 − trace(H)/n)²."""
        return criteria.generalized(self._spectrum, self._residuals)

    @cached_property
    def training_error(self) -> Array:
        """Σ q_i·(y_i − u_i)²."""
        return criteria.training_error(self._spectrum, self._residuals)

    @cached_property
    def effective_dimension(self) -> Array:
        """N(lam) = Σ z/(z + lam) over the eigenvalues z. The offset is not counted."""
        return (self._spectrum.z / (self._spectrum.z + self.lams[:, None])).sum(axis=1)

    def predict(self, X: Any) -> Array:
        """Every fit's predictions: ``predict(X)[i]`` is ``path[i].predict(X)``."""
        system = self._spectrum.system
        runs = criteria.batches(len(self), system.form.y.size)
        values = np.hstack([system.predict(self._spectrum.solve(self._gains[i]), X) for i in runs])
        values = values.reshape(len(values), len(self), system.form.outputs).swapaxes(0, 1)
        return values if system.layout.several else values[..., 0]

    def errors(self, rule: str, **options: Any) -> Array:
        """The estimated error of each lam, by "loo", "gcv", "kfold" or "holdout" of ``select``."""
        return self._apply(rule, ERROR_RULES, options)

    def select(self, rule: str = "loo", **options: Any) -> Fit:
        """The fit, on all the rows, at the lam that a rule chooses. The grid's edge warns.

        The rules and their options are "loo"; "gcv"; "kfold" (``folds=5, seed=0``); "holdout"
        (``validation=(X, y)``, or ``fraction=0.25, seed=0``); "lepskii" and "lepskii_adjacent"
        (``constant``, by default from the data); "quasi_optimality"; and "a_priori"
        (``smoothness=1``), which does not use the grid.

        >>> path.select("kfold", folds=10).lam
        """
        choice = self._apply(rule, (*RULES, *INFORMED_RULES), options)
        if isinstance(choice, Fit):
            return choice
        index = self._least(choice) if rule in ERROR_RULES else choice
        lam, low, high = self.lams[index], self.lams.min(), self.lams.max()
        if low < high and lam in (low, high):
            side = "smallest" if lam == low else "largest"
            warnings.warn(
                f'"{rule}" chose lam = {lam:.3g}, the {side} on the grid, so a better one may lie '
                "past that edge. Give a wider lams, or another kernel.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self[index]

    def __len__(self) -> int:
        return len(self.lams)

    def __getitem__(self, index: int) -> Fit:
        return self._fit(self.lams[index], self._gains[[index]])

    def __repr__(self) -> str:
        def best(errors: Array) -> str:
            at = self._least(errors)
            size = self.effective_dimension[at]
            return f"{errors[at]:.4g} at lam {self.lams[at]:.3g}, effective dimension {size:.1f}"

        label = "exact" if self.loo_is_exact else "approximate"
        fields = [
            ("lams", f"{len(self)} from {self.lams.min():.3g} to {self.lams.max():.3g}"),
            (f"least leave-one-out ({label})", best(self.loo)),
            ("least GCV", best(self.gcv)),
        ]
        return report(f"Path: {self.filter!r}", fields)

    @cached_property
    def _residuals(self) -> Array:
        return self.filter._residuals(self._spectrum.z, self.lams, self._gains[:, :-1])

    @cached_property
    def _ladder(self) -> Ladder:
        return Ladder(self._spectrum, self.lams, self._gains)

    def _fit(self, lam: float, gains: Array) -> Fit:
        spectrum = self._spectrum
        return make_fit(spectrum.system, self.filter, lam, spectrum.solve(gains), "eigen")

    def _least(self, errors: Array) -> int:
        """The index of the least error; among equals, that of the largest lam."""
        return int(np.lexsort((-self.lams, errors))[0])

    def _apply(self, rule: str, rules: tuple[str, ...], options: dict[str, Any]) -> Any:
        if rule not in rules:
            raise InputError(f"rule must be one of {', '.join(map(repr, rules))}; got {rule!r}.")
        method = getattr(self, f"_by_{rule}")
        known = inspect.signature(method).parameters
        if unknown := set(options) - set(known):
            takes = ", ".join(known) or "none"
            raise InputError(f'"{rule}" has no option {min(unknown)!r}. It takes {takes}.')
        return method(**options)

    def _by_loo(self) -> Array:
        return self.loo

    def _by_gcv(self) -> Array:
        return self.gcv

    def _by_kfold(self, folds: int = 5, seed: int = 0) -> Array:
        system = self._spectrum.system
        tests = criteria.fold_rows(system.form.rows, folds, seed)
        return criteria.held_out(system, self.filter, self.lams, tests)

    def _by_holdout(self, validation: Any = None, fraction: float = 0.25, seed: int = 0) -> Array:
        system = self._spectrum.system
        if validation is None:
            tests = criteria.holdout_rows(system.form.rows, fraction, seed)
            return criteria.held_out(system, self.filter, self.lams, tests)
        X, y = system.read_validation(validation)
        return ((self.predict(X).reshape(len(self), *y.shape) - y) ** 2).mean(axis=(1, 2))

    def _by_lepskii(self, constant: float | None = None) -> int:
        return self._balance(constant, adjacent=False)

    def _by_lepskii_adjacent(self, constant: float | None = None) -> int:
        return self._balance(constant, adjacent=True)

    def _balance(self, constant: float | None, adjacent: bool) -> int:
        if constant is not None:
            return self._ladder.balance(require_number("constant", constant), adjacent)
        pilot = self._least(self.gcv)
        spare = criteria.spare_share(self._spectrum, self._residuals)[pilot]
        deviation = math.sqrt(self.training_error[pilot] / spare) if spare > 0 else 0.0
        constant = self._ladder.constant(self.lams[pilot], deviation, adjacent)
        return self._ladder.balance(constant, adjacent)

    def _by_quasi_optimality(self) -> int:
        index = self._ladder.quasi_optimal()
        return int(self.lams.argmin()) if index is None else index

    def _by_a_priori(self, smoothness: float = 1.0) -> Fit:
        system = self._spectrum.system
        source = Power(require_number("smoothness", smoothness), system.top)
        return self._fit_off_grid(a_priori_choice(self.filter, source, system.count).lam)

    def _by_discrepancy(self, noise: float | None = None) -> int:
        if noise is None:
            raise InputError(
                '"discrepancy" needs noise, the standard deviation of the noise in y. If that is '
                'not known, use "loo" or "gcv".'
            )
        within = np.sqrt(self.training_error) <= require_number("noise", noise, zero=True)
        return int((self.lams * within).argmax() if within.any() else self.lams.argmin())

    def _by_effective_dimension(self, smoothness: float = 1.0, unlabelled: Any = None) -> Fit:
        usable = min(require_number("smoothness", smoothness), self.filter.qualification)
        spectrum, system = self._spectrum, self._spectrum.system
        if unlabelled is not None:
            spectrum = decompose(system.with_unlabelled(unlabelled))
        return self._fit_off_grid(dimension_lam(spectrum, system.count, usable))

    def _fit_off_grid(self, lam: float) -> Fit:
        return self._fit(lam, self._spectrum.gains(self.filter, np.array([lam])))


def path(
    X: Any,
    y: Any,
    *,
    kernel: Kernel,
    filter: Filter,
    lams: Any = None,
    offset: Offset | None = CONSTANT,
    sample_weight: Any = None,
) -> Path:
    """A filter's fits for all ``lams``, in the order given, from one eigendecomposition.

    The default is a rising geometric grid of up to 50 values that covers the spectrum.

    >>> path(X, y, kernel=kernels.Gaussian(), filter=Tikhonov()).select("loo").predict(X_new)
    """
    require_filter(filter)
    if lams is not None:
        lams = as_floats("lams", lams)
        if lams.ndim != 1 or not lams.size or lams.min() <= 0:
            raise InputError(f"lams must be a list of positive numbers, got {lams}.")
    spectrum = decompose(System.of(X, y, kernel, offset, sample_weight))
    if lams is None:
        lams = _default_grid(spectrum, filter)
    spectrum.warn_if_unresolved(lams.min(), stacklevel=2)
    return Path(filter, lams, spectrum, spectrum.gains(filter, lams))


def _default_grid(spectrum: Spectrum, filter: Filter) -> Array:
    """From where the fit is nearly unregularized, or rounding sets in, to where it is nearly 0."""
    top = spectrum.system.top
    z = spectrum.z[spectrum.z > spectrum.noise]
    if not z.size:  # The offset leaves the kernel nothing to fit.
        return np.array([top])
    low = max(z[0] / 1e4, 1e3 * spectrum.noise)
    return filter._grid(low, 10 * max(z[-1], low), _GRID_SIZE, top)
