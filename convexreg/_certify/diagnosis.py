"""The warning for a solve that misses ``tol``, for ``Problem`` and ``Program`` alike.

It names what is at fault, and then the likely cause with a way out. The causes here are those that
any model can have; each kind of model looks for its own too.
"""

import warnings

from convexreg._form.dependence import named
from convexreg._form.offset_frame import OffsetFrame
from convexreg.certificate import Certificate
from convexreg.errors import ConvergenceWarning

OUT_OF_TIME = "The time limit ended the solve: raise time_limit."


def warn_not_proved(
    certificate: Certificate, fault: str | None, cause: str, stacklevel: int
) -> None:
    """Warn that a solution is not proved optimal. With no ``fault``, the gap is blamed."""
    gap = f"its relative gap is {certificate.relative_gap:.1e}, and tol is {certificate.tol:g}"
    message = f"The solution is not proved optimal: {fault or gap}. {cause}"
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def dependent_offset(frame: OffsetFrame, owner: str = "") -> str | None:
    functions = frame.nearly_dependent()
    if not functions.size:
        return None
    whose = f" of {owner}" if owner else ""
    return (
        f"In float64, {named(functions)}{whose} are nearly dependent. Centre and scale their "
        "columns, as offsets.Polynomial does, or drop one."
    )


def noisy_offset(frame: OffsetFrame) -> str:
    return (
        f"In float64, the functions of offsets.Kernel have errors of {frame.bound.noise:.0e}. "
        "Centre and scale the columns that it reads, or lower its rank."
    )


def far_row(remoteness: float) -> str:
    return (
        f"In one of the offset's functions, a row is {remoteness:.0e} times the usual size, so "
        "rounding errors hide the other rows. Drop or clip that row, or penalize the offset."
    )


def solver_limit(solver: str, smoother: str) -> str:
    """The advice for a solver that gave up. ``smoother`` says how to regularize more."""
    return (
        f"{solver} reached the limit of its work or accuracy. Standardize the data, {smoother}, "
        "raise tol, or try another solver."
    )
