"""A ``Problem`` written out as a ``Program``."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._form.binding import Layout
from convexreg._form.form import Form
from convexreg._form.program.requests import Request
from convexreg._form.program.spaces import FunctionSpace, GivenSpace, listed_kernels
from convexreg._gram.sites import Sites
from convexreg._reductions.hull.members import hull_of
from convexreg._runtime.memory import require_memory
from convexreg.constraints.base import Constraint
from convexreg.constraints.shapes import ShapeOn
from convexreg.errors import InputError
from convexreg.program.function import Function
from convexreg.program.program import Program


class BoundFunction(Function):
    """A problem's function. It keeps that problem's widths, centres and offset at any points."""

    def __init__(self, kernel: Any, offset: Any, name: str, space: FunctionSpace) -> None:
        super().__init__(kernel, offset=offset, name=name)
        self._bound = space

    def _space(self, requests: Sequence[Request], in_cost: Sequence[Request]) -> FunctionSpace:
        return self._bound


def as_program(
    form: Form,
    layout: Layout,
    declared: tuple[Any, Any],
    losses: Callable[[Any, Any], Any],
    constraints: Sequence[Constraint],
) -> Program:
    """The problem as a ``Program`` with the same objective.

    ``declared`` holds the kernel and offset, and ``losses(y, u)`` gives each row's loss.
    """
    functions = _functions(form, layout, *declared)

    def values(sites: Sites) -> Any:
        each = [function._at_sites(sites, layout.schema) for function in functions]
        return cp.vstack(each).T if layout.several else each[0]

    y, u = layout.shown(form.y), values(_rows(form, layout))
    if np.any(form.shift):
        u = u + layout.shown(np.asarray(form.shift))
    first, *others = (function.norm_squared for function in functions)
    penalty, radius, weights = sum(others, first), form.regularizer.radius, form.weights[:, 0]
    if form.hard:
        cost, conditions = penalty, form.hard.conditions(y, u)
    else:
        rows = cp.sum(losses(y, u), axis=1) if layout.several else losses(y, u)
        cost, conditions = cp.mean(rows) if (weights == 1 / form.rows).all() else weights @ rows, []
        if radius < np.inf:
            norms = [function.norm for function in functions]
            conditions = [(cp.pnorm(cp.hstack(norms), 2) if others else norms[0]) <= radius]
        else:
            cost += form.lam * penalty
    for rule in form.constraints:
        if rule.finite:
            u = values(rule.sites).reshape((-1, form.outputs), "F")
            conditions += rule.current().conditions(u)
    for constraint, parts in zip(constraints, layout.rule_parts, strict=True):
        rules = tuple(form.constraints[part.rule] for part in parts)
        if not rules[0].finite:
            conditions.append(ShapeOn(constraint, tuple(functions), rules))
    return Program(cp.Minimize(cost), conditions)


def _functions(form: Form, layout: Layout, kernel: Any, offset: Any) -> list[BoundFunction]:
    learned = form.regularizer.learns_kernel
    if learned and form.outputs > 1:
        raise InputError(
            "Outputs that share one learned kernel are not separate functions. Declare the "
            "problem with solution.kernel, or write a Program with a Function for each."
        )
    listed, continuum = listed_kernels(hull_of(form).declared if learned else form.kernel)
    space = (GivenSpace if layout.precomputed else FunctionSpace)(
        layout.schema,
        layout.sample,
        listed,
        form.offset.bound,
        form.observations.noise,
        form.observations.diagonal_shift,
        continuum,
    )
    names = [f"f{t}" for t in range(form.outputs)] if layout.several else ["f"]
    return [BoundFunction(kernel, offset, name, space) for name in names]


def _rows(form: Form, layout: Layout) -> Sites:
    """The training rows as the user gave them, in memory."""
    if layout.precomputed:
        return Sites(form.kernel.K[layout.kept])  # type: ignore[attr-defined]
    X = form.gram.X
    if not sparse.issparse(X):
        require_memory(8.0 * X.shape[0] * X.shape[1], "Holding the rows of a Program")
    return Sites(X[:])
