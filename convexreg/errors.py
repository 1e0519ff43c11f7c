"""The exceptions and warnings of convexreg."""

from convexreg._runtime.report import printable

__all__ = [
    "ConvergenceWarning",
    "ConvexRegError",
    "InfeasibleError",
    "InputError",
    "NoMinimizerError",
    "OutsideGuaranteeWarning",
    "TooLargeError",
]


class ConvexRegError(Exception):
    """The base of every error: ``except ConvexRegError`` catches them all."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(ConvexRegError, ValueError):
    """An argument cannot be used, such as ``lam=-1``. The message says what to change."""


class NoMinimizerError(ConvexRegError):
    """The objective keeps falling along a direction; ``problem.existence()`` gives it."""


class InfeasibleError(ConvexRegError):
    """No model meets all the constraints, such as f(0) ≥ 1 with f(0) ≤ 0."""


class TooLargeError(ConvexRegError):
    """The work would pass a stated limit, such as ``memory_budget``, so that step was refused."""


class ConvergenceWarning(UserWarning):
    """A result needs a second look, such as a solve that ended with ``optimal`` False."""


class OutsideGuaranteeWarning(UserWarning):
    """A model was asked about rows outside the region on which one of its shapes was proved."""
