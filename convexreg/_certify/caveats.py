"""What a certificate rests on beyond float64's error analysis, in words for its note."""

from collections.abc import Iterator

import numpy as np

from convexreg._form.dependence import named
from convexreg._form.form import Form
from convexreg._form.offset_frame import OffsetFrame
from convexreg._hulls.subsets import is_searched
from convexreg._runtime.arrays import EPS, Array

#: An error in the offset's functions moves min P by about as large a share. Above this, it is added
#: to the gap.
BASIS_NOISE = 1e-11


def basis_errors(frame: OffsetFrame, offset: Array, spreads: Array | float) -> Array | None:
    """How far the errors of the offset's functions can move each value; None if negligible.

    The optimum may use a function that this model does not, so no coefficient counts as less than
    the values' spread. A larger one, as under a large constant in the targets, magnifies the error.
    """
    errors = frame.bound.noise * np.maximum(np.abs(offset), spreads)
    return abs(frame.basis) @ errors if (errors > BASIS_NOISE * spreads).any() else None


def assumptions(form: Form) -> Iterator[str]:
    """Everything in the bound that was sampled, searched or assumed. With none, it is rigorous."""
    if form.kernel.uses_centres():
        yield (
            "exact for the Nyström problem, not for the full kernel; the rounding error of its "
            "features is estimated"
        )
    if is_searched(form.regularizer.subsets):
        yield "a Family's parameter was searched, so a narrow peak of v'Kv may have been missed"
    if form.hard and form.loss.targets == "real":
        yield "the targets are met to rounding, so primal bounds the norm for targets that close"
    if not form.loss.exact_conjugate:
        yield "the loss's conjugate was found by a numerical search"
    if not all(rule.linear for rule in form.constraints):
        yield "a nonlinear constraint's support function was found by a numerical search"
    if form.observations.noise > EPS:
        yield "the Gram matrix is semidefinite only to its rounding, or was tested on a sample"
    noise, residue = form.offset.bound.noise, form.offset.residue
    if noise > BASIS_NOISE:
        yield f"the offset's functions have rounding errors, which are estimated at {noise:.0e}"
    if residue:
        yield f"{named(residue.functions)} are nearly dependent, and a combination was left out"


def on_the_floor(floor: float, objective: float) -> str:
    share = f", or {floor / abs(objective):.1e} of P" if objective else ""
    return f"the gap is within the rounding floor of P, which is {floor:.1e}{share}"


def inexact_objective(share: float) -> str:
    return (
        f"primal may be off by {share:.1e} of its size in float64; dual allows for that, and the "
        "gap is computed without either"
    )
