"""A program with its functions bound, and a candidate for its solution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexreg._form.offset_frame import OffsetFrame
from convexreg._form.program.atoms import (
    Functional,
    Norm,
    Placeholder,
    own_variables,
    rewritten,
)
from convexreg._form.program.conditions import domains, evaluable
from convexreg._form.program.requests import merged
from convexreg._form.program.spaces import FunctionSpace
from convexreg._form.space import require_no_overflow
from convexreg._form.variables import Coordinates, Values
from convexreg._formulas.partials import VALUE
from convexreg._gram.joint import JointGram
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import spans_of
from convexreg.errors import InputError, NoMinimizerError

# The class behind ``**`` differs between CVXPY's releases.
_POWER = type(cp.Constant(1.0) ** 2)


@dataclass(frozen=True, eq=False)
class Unknown:
    """One function of a program: its space, and all that the program reads of it."""

    name: str
    space: FunctionSpace
    functionals: tuple[Functional, ...]
    norms: tuple[Norm, ...]
    #: A Gram matrix of the distinct sites for each member of the space.
    grams: tuple[JointGram, ...]
    #: For each value as it was written, the number of its site.
    index: Array
    frame: OffsetFrame

    @classmethod
    def of(cls, name: str, space: FunctionSpace, atoms: Sequence[Placeholder]) -> "Unknown":
        written = [space.sites(atom.request) for atom in atoms if isinstance(atom, Functional)]
        return cls._on(name, space, atoms, *merged(written))

    @classmethod
    def _on(
        cls,
        name: str,
        space: FunctionSpace,
        atoms: Sequence[Placeholder],
        sites: tuple[Sites, ...],
        index: Array,
    ) -> "Unknown":
        functionals = tuple(atom for atom in atoms if isinstance(atom, Functional))
        norms = tuple(atom for atom in atoms if isinstance(atom, Norm))
        if space.offset.linear.any() and not all(n.squared for n in norms):
            raise InputError(
                f"The offset of {name} has a linear penalty, which {name}.norm_squared adds and "
                f"no norm can. Use {name}.norm_squared, or offset=None and a cvxpy.Variable."
            )
        grams = tuple(JointGram(member, sites, space.noise) for member in space.members)
        for gram in grams:
            # Not ``gram.norms``, which may compute the whole matrix.
            diagonal = np.concatenate([each.diagonal(gram.kernel) for each in sites])
            require_no_overflow(gram.kernel, np.sqrt(np.abs(diagonal)))
        basis = np.vstack([space.offset.space.at(each) for each in sites])
        rows = len(sites[0]) if sites[0].partial == VALUE else 0
        # The frame needs a row of values; a row of zeros asks nothing of the offset.
        padded = basis if rows else np.pad(basis, ((1, 0), (0, 0)))
        frame = OffsetFrame.of(space.offset, padded, np.full(rows or 1, 1 / (rows or len(basis))))
        if norms and np.abs(space.offset.linear @ frame.idle).max(initial=0.0) > 1e-9:
            raise NoMinimizerError(
                f"The linear penalty on the offset of {name} falls forever, since none of the "
                "program's values depends on that constant alone. Use offsets.Constant()."
            )
        frame = frame if rows else _without_first_row(frame)
        return cls(name, space, functionals, norms, grams, index, frame)

    def with_sites(self, atoms: Sequence[Functional], more: Sequence[Sites]) -> "Unknown":
        """With more values, which these atoms hold and no expression reads."""
        sites, numbers = merged([*self.sites, *more])
        index = np.concatenate([numbers[self.index], numbers[len(self.grams[0]) :]])
        return self._on(
            self.name, self.space, [*self.functionals, *atoms, *self.norms], sites, index
        )

    def with_atoms(self, atoms: Sequence[Placeholder]) -> "Unknown":
        """Another function of this space, which the program reads at the same sites."""
        functionals = tuple(atom for atom in atoms if isinstance(atom, Functional))
        norms = tuple(atom for atom in atoms if isinstance(atom, Norm))
        return replace(self, functionals=functionals, norms=norms)

    @property
    def sites(self) -> tuple[Sites, ...]:
        return self.grams[0].sites

    @cached_property
    def spans(self) -> list[slice]:
        """Where each of the ``functionals`` lies among the values as written."""
        return spans_of(atom.size for atom in self.functionals)

    def numbers(self, sites: Sites) -> Array:
        """The number of each of these sites, which the program must read."""
        return merged([*self.sites, sites])[1][-len(sites) :]

    def gathered(self, written: Array) -> Array:
        """Coefficients of the values as written, added up at each distinct site."""
        return np.bincount(self.index, written, len(self.grams[0]))

    def state(self, parts: Sequence[tuple[Any, Any]]) -> "StatedFunction":
        """The function in variables. Each member's part is (its values, its coordinates)."""
        values = Values.of(self.frame, sum((part for part, _ in parts[1:]), parts[0][0]))
        links = [values.link]
        if len(self.functionals) == 1 and len(self.index) == values.u.size:
            written = [values.u if self.functionals[0].ndim else values.u[0]]
        else:
            # A variable for each call: CVXPY's cost of many slices of one vector is quadratic.
            written = [cp.Variable(atom.shape) for atom in self.functionals]
            links.append(cp.hstack(written) == values.u[self.index])
        stand_ins = dict(zip(map(id, self.functionals), written, strict=True))

        # Under a hull the members' norms add; the penalized offset is orthogonal to them all.
        vectors = [theta for _, theta in parts if theta.size]
        if len(vectors) > 1:
            vectors = [sum(map(_length, vectors[1:]), _length(vectors[0]))]
        if values.gamma.size:
            vectors.append(values.gamma)
        if len(vectors) > 1:
            norm = _length(cp.hstack([_length(each) for each in vectors]))
        else:
            vectors = vectors or [cp.Constant(0.0)]
            norm = _length(vectors[0])
        square = sum(map(cp.sum_squares, vectors), values.linear_penalty)
        stand_ins |= {id(a): square if a.squared else norm for a in self.norms}
        squares = {id(a): square for a in self.norms if not a.squared}
        return StatedFunction(values, links, stand_ins, squares)

    def assign(self, values: Array, square: float, linear: float = 0.0) -> None:
        """Give the atoms these values at the distinct sites, ‖f‖², and linear penalty."""
        written = values[self.index]
        for atom, span in zip(self.functionals, self.spans, strict=True):
            atom.args[0].save_value(written[span].reshape(atom.shape))
        for norm in self.norms:
            size = square + linear if norm.squared else square**0.5
            norm.args[0].save_value(np.array(size))


@dataclass(frozen=True, eq=False)
class StatedFunction:
    """An unknown in CVXPY variables."""

    values: Values
    #: The last of these equations has a dual variable for each value as written.
    links: list[Any]
    #: The expression for each of the unknown's atoms, by the atom's ``id()``.
    stand_ins: Mapping[int, Any]
    #: The same for the square of ``f.norm``, which then needs no cone.
    squares: Mapping[int, Any]


@dataclass(frozen=True, eq=False)
class ProgramForm:
    """Minimize ``cost`` subject to ``constraints``."""

    cost: Any
    constraints: tuple[Any, ...]
    unknowns: tuple[Unknown, ...]
    #: −1 where the user maximizes −``cost``.
    sign: float = 1.0
    #: The ids of the constraints that stand for a shape, which its own prover checks.
    proved_elsewhere: frozenset[int] = frozenset()

    @property
    def has_continuum(self) -> bool:
        return any(each.space.continuum for each in self.unknowns)

    @property
    def default_tol(self) -> float:
        return 1e-6 if any(len(each.grams) > 1 for each in self.unknowns) else 1e-8

    @cached_property
    def declared(self) -> Any:
        return cp.Problem(cp.Minimize(self.cost), list(self.constraints))

    @cached_property
    def variables(self) -> list[Any]:
        return own_variables([self.cost, *self.constraints])

    @cached_property
    def evaluable_cost(self) -> cp.Expression:
        return evaluable([self.cost])[0]

    @cached_property
    def conditions(self) -> list[tuple[cp.Constraint, cp.Constraint]]:
        """The constraints and the domains, each as written and in the form to evaluate."""
        written = [each for each in self.constraints if each.id not in self.proved_elsewhere]
        written += domains([self.cost, *written])
        return list(zip(written, evaluable(written), strict=True))

    def clear_values(self) -> None:
        """Forget the last solution, as CVXPY does when a problem has none."""
        for leaf in self.declared.variables():
            leaf.save_value(None)
        for constraint in self.constraints:
            for dual in constraint.dual_variables:
                dual.save_value(None)

    def problem(self, statements: Sequence[StatedFunction], *more: Any) -> Any:
        """The ``cvxpy.Problem`` with the unknowns so stated, and ``more`` constraints."""
        stand_ins = {key: new for each in statements for key, new in each.stand_ins.items()}
        squares = {key: new for each in statements for key, new in each.squares.items()}

        def replacement(node: Any) -> Any:
            squared = isinstance(node, _POWER) and node.p.value == 2 and not node.p.parameters()
            return squares.get(id(node.args[0])) if squared else stand_ins.get(id(node))

        cost, *constraints = rewritten([self.cost, *self.constraints], replacement)
        links = [link for each in statements for link in each.links]
        if not any(each.size for each in self.declared.variables()):
            links.append(cp.Variable() == 0)  # CVXPY compiles no problem without a variable.
        return cp.Problem(cp.Minimize(cost), [*links, *constraints, *more])


class FactoredProgram:
    """A program in CVXPY, with the values of each kernel's part written as F·θ."""

    def __init__(self, form: ProgramForm, parts: Sequence[Sequence[Coordinates]]) -> None:
        """``parts`` has coordinates for each member of each unknown's space."""
        self.parts = parts
        self.statements = [
            unknown.state([(part.values, part.theta) for part in own])
            for unknown, own in zip(form.unknowns, parts, strict=True)
        ]
        self.problem = form.problem(self.statements)


@dataclass(frozen=True, eq=False)
class Guess:
    """A candidate for one unknown."""

    #: Of the space's members; they add up to 1.
    weights: Array
    #: One for each value as written.
    coef: Array
    offset: Array


@dataclass(frozen=True, eq=False)
class ProgramCandidate:
    """Functions, the user's variables, and a dual point. None of it is trusted."""

    functions: tuple[Guess, ...]
    #: For each unknown, the subgradient of the rest of the program in each value as written.
    subgradients: tuple[Array, ...]
    #: By the id of each of the user's variables, and of each constraint.
    variables: Mapping[int, Any]
    multipliers: Mapping[int, Any]


def _length(vector: Any) -> Any:
    """The Euclidean norm, or the expression itself if it is a non-negative scalar."""
    return vector if vector.size == 1 and vector.is_nonneg() else cp.pnorm(vector, 2)


def _without_first_row(frame: OffsetFrame) -> OffsetFrame:
    return replace(
        frame, basis=frame.basis[1:], normals=frame.normals[1:], absorbed=frame.absorbed[1:]
    )
