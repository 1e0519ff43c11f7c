"""One filter at one lam."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._runtime.arrays import EPS, Array, require_count, require_number
from convexreg._runtime.memory import fits
from convexreg._runtime.report import report
from convexreg.errors import InputError
from convexreg.kernels import Kernel, Precomputed
from convexreg.model import Model
from convexreg.offsets import Constant
from convexreg.offsets.declarations import Offset
from convexreg.spectral import recursions
from convexreg.spectral.filters import Filter, Ridge, require_filter
from convexreg.spectral.iterative import DEFAULT_STEPS, Iterative
from convexreg.spectral.spectrum import decompose, decomposition_bytes
from convexreg.spectral.system import System

CONSTANT = Constant()
_METHODS = "auto", "eigen", "recursion"


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A filtered model u(x) = Σ coef_i·K(x_i, x) + ψ(x)·offset_coef.

    With several targets, arrays have a trailing axis of outputs.
    """

    filter: Filter
    #: The kernel, with its defaults filled in.
    kernel: Kernel
    lam: float
    #: The number of steps of Landweber's iteration or the ν-method, and else None.
    steps: int | None
    #: c: one for each row of X, and 0 in the rows of zero weight.
    coef: Array
    #: d: one for each offset function, as declared.
    offset_coef: Array
    #: The fitted function alone. A filter minimizes no objective, so it has no certificate.
    model: Model
    #: The route taken: "eigen" or "recursion".
    method: str

    def predict(self, X: Any) -> Array:
        """The real value f(x) + g(x) for each row of X."""
        return self.model.predict(X)

    def __repr__(self) -> str:
        steps = [] if self.steps is None else [("steps", f"{self.steps:,}")]
        fields = [("kernel", self.kernel), ("lam", self.lam), *steps, ("method", self.method)]
        return report(f"Fit: {self.filter!r}", fields)


def fit(
    X: Any,
    y: Any,
    *,
    kernel: Kernel,
    filter: Filter,
    lam: float | None = None,
    steps: int | None = None,
    offset: Offset | None = CONSTANT,
    sample_weight: Any = None,
    validation: tuple[Any, Any] | None = None,
    method: str = "auto",
) -> Fit:
    """Fit c = g(K/n)·y/n, with the offset unpenalized. Tikhonov's is ``Problem``'s square loss.

    Give ``lam``; or, for Landweber and the ν-method, ``steps``. With ``validation=(X, y)`` these
    two stop early, and ``steps`` or ``lam`` only sets the limit. ``method`` is "eigen", for one
    eigendecomposition, "recursion", for products with K alone, or "auto".

    >>> fit(X, y, kernel=kernels.Gaussian(), filter=NuMethod(), steps=50).predict(X_new)
    """
    _check_options(filter, lam, steps, validation, method)
    system = System.of(X, y, kernel, offset, sample_weight)
    if isinstance(filter, Iterative):
        if steps is None:
            steps = DEFAULT_STEPS if lam is None else steps_for(filter, lam, system)
        assert steps is not None
        if validation is not None:
            steps, x = recursions.stop_early(system, filter, steps, validation)
            return make_fit(system, filter, filter._lam(steps, system.top), x, "recursion")
        lam = filter._lam(steps, system.top) if lam is None else lam
    assert lam is not None
    if method == "recursion" or (method == "auto" and _recursion_wins(system, filter, lam, steps)):
        if isinstance(filter, Iterative) and steps:
            x = deque(recursions.iterate(system, filter, steps), maxlen=1)[0][1]
            return make_fit(system, filter, lam, x, "recursion")
        assert isinstance(filter, Ridge)
        if (solved := recursions.ridge_solves(system, lam, filter._solves)) is not None:
            return make_fit(system, filter, lam, solved, "recursion")
        if method == "recursion":
            raise InputError(
                f"At lam = {lam:g} the linear system is too ill-conditioned for the recursion. "
                'Raise lam, or use method="eigen".'
            )
    spectrum = decompose(system)
    spectrum.warn_if_unresolved(lam, stacklevel=2)
    x = spectrum.solve(spectrum.gains(filter, np.array([float(lam)])))
    return make_fit(system, filter, lam, x, "eigen")


def steps_for(filter: Filter, lam: float, system: System) -> int | None:
    if not isinstance(filter, Iterative):
        return None
    return int(filter._steps(np.array([float(lam)]), system.top)[0])


def make_fit(system: System, filter: Filter, lam: float, x: Array, method: str) -> Fit:
    form, layout = system.form, system.layout
    coef, offset = system.coefficients(x)
    return Fit(
        filter=filter,
        kernel=Precomputed() if layout.precomputed else form.kernel,
        lam=float(lam),
        steps=steps_for(filter, lam, system),
        coef=layout.spread(coef),
        offset_coef=layout.shown(form.offset.bound.space.to_declared() @ offset),
        model=layout.model(form, coef, offset),
        method=method,
    )


def _check_options(filter: Filter, lam: Any, steps: Any, validation: Any, method: str) -> None:
    require_filter(filter)
    if method not in _METHODS:
        raise InputError(f"method must be one of {_METHODS}, got {method!r}.")
    if lam is not None:
        require_number("lam", lam)
    if steps is not None:
        require_count("steps", steps)
    if isinstance(filter, Iterative):
        if lam is not None and steps is not None:
            raise InputError(f"Give lam or steps, not both: got {lam:g} and {steps}.")
        if lam is None and steps is None and validation is None:
            raise InputError(f"{filter!r} needs steps, lam, or validation=(X, y) to stop early.")
        if validation is not None and method == "eigen":
            raise InputError('Early stopping runs the recursion. Leave out method="eigen".')
    elif lam is None or steps is not None or validation is not None:
        raise InputError(
            f"{filter!r} needs lam, and takes no steps or validation. To choose lam from the "
            "data, use spectral.path(...).select(rule)."
        )
    elif method == "recursion" and not isinstance(filter, Ridge):
        raise InputError(f'{filter!r} has no recursion. Use method="eigen".')


def _recursion_wins(system: System, filter: Filter, lam: float, steps: int | None) -> bool:
    if not isinstance(filter, Iterative | Ridge):
        return False
    if not fits(decomposition_bytes(system)):
        return True
    if system.low_rank:
        return False
    # A decomposition takes as long as about n products with K, or ten Cholesky factorizations.
    if isinstance(filter, Ridge):
        resolved = lam > 1e4 * max(EPS, system.form.observations.noise) * system.top
        return resolved and system.form.rows >= 200 * filter._solves
    return steps is not None and steps * system.form.outputs**0.5 <= system.form.rows / 2
