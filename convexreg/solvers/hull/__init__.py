"""Internal: the solvers that also choose the kernel."""

from typing import Any

from convexreg.form.standard import Form
from convexreg.solvers.base import Settings, Solver


def automatic(fixed: list[Solver]) -> list[Solver]:
    """The automatic choice under a hull, given the one for a fixed kernel."""
    raise NotImplementedError


def named(name: str, fixed: list[Solver]) -> list[Solver]:
    """The solvers of this name under a hull. Empty if there is none."""
    raise NotImplementedError


def primal(form: Form, settings: Settings) -> Any:
    """The CVXPY statement, with the ``problem``, ``values`` and ``candidates`` of a ``Primal``."""
    raise NotImplementedError
