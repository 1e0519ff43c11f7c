"""A program on the factors of its Gram matrices, and the candidates in a solver's answer."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from convexreg._cones.compiled import CompiledProblem, Reply
from convexreg._cones.witnesses import conic
from convexreg._form.program.form import (
    FactoredProgram,
    Guess,
    ProgramCandidate,
    ProgramForm,
    StatedFunction,
    Unknown,
)
from convexreg._form.variables import Coordinates, value
from convexreg._gram.joint import ENTRY_BYTES, JointGram
from convexreg._runtime.arrays import Array, dense
from convexreg._runtime.memory import require_memory
from convexreg._solvers.conic.combinations import CombinedCoordinates, CombinedGram
from convexreg.errors import TooLargeError

# Compiling and the solver's first factorizations cannot be cut short. These are their seconds, on
# an ordinary core, for each entry of a Gram factor and for each unit of sites × rank².
_SECONDS_PER_ENTRY, _SECONDS_PER_PRODUCT = 1e-6, 3e-10


class ProgramPrimal:
    """A program in CVXPY, on the factors of its Gram matrices.

    It is built once, and CVXPY keeps it compiled while only Parameters change.
    """

    def __init__(self, form: ProgramForm, seconds: float = math.inf) -> None:
        self.form = form
        self._combined = [CombinedGram.of(form, each) for each in form.unknowns]
        self.require_affordable(seconds)
        self.parts: list[list[Coordinates]] = [
            [CombinedCoordinates.of(combined)]
            if combined
            else list(map(Coordinates.of, each.grams))
            for each, combined in zip(form.unknowns, self._combined, strict=True)
        ]
        self.factored = FactoredProgram(form, self.parts)
        self.statements, self.problem = self.factored.statements, self.factored.problem

    def compiled(self, solver: str) -> CompiledProblem:
        thetas = [part.theta for parts in self.parts for part in parts]
        return CompiledProblem(self.problem, solver, thetas)

    def subgradients(self, duals: Mapping[int, Any]) -> tuple[Array, ...]:
        return tuple(-np.ravel(duals[each.links[-1].id]) for each in self.statements)

    def candidates(self, compiled: CompiledProblem, reply: Reply) -> Iterator[ProgramCandidate]:
        """One answer with several sets of coefficients, those of the representer theorem first."""
        primal, duals = compiled.values(reply)
        # A solver leaves a variable at −1e-13 for a bound of 0, which in its own units is a breach.
        if self.form.variables and self.form.conditions:
            yield next(self.candidates_at(primal, duals))  # It often does without the repair.
            repaired = conic.feasible_point(reply.scaled.program, reply.x, reply.z)
            if repaired is not None:
                moved, _ = compiled.values(replace(reply, x=repaired))
                primal |= {leaf.id: moved[leaf.id] for leaf in self.form.variables if leaf.size}
        yield from self.candidates_at(primal, duals)

    def candidates_at(
        self, primal: Mapping[int, Any], duals: Mapping[int, Any]
    ) -> Iterator[ProgramCandidate]:
        """As ``candidates``, from primal values by variable id and dual ones by constraint id."""
        for leaf in self.problem.variables():
            if leaf.size:
                leaf.save_value(primal[leaf.id])
        subgradients = self.subgradients(duals)
        each_function = zip(
            self.form.unknowns, self.parts, self.statements, subgradients, strict=True
        )
        guesses = [_guesses(*function) for function in each_function]
        variables = {
            leaf.id: dense(primal[leaf.id]) if leaf.size else np.zeros(leaf.shape)
            for leaf in self.form.variables
        }
        for functions in zip(*guesses, strict=True) if guesses else [()]:
            last = ProgramCandidate(functions, subgradients, variables, duals)
            yield last
        if variables:
            yield replace(last, variables={key: 0 * each for key, each in variables.items()})

    def require_affordable(self, seconds: float) -> None:
        """Refuse Gram factors that together pass the memory budget, or far pass the time limit.

        A sample of the sites bounds each rank from below, so most refusals precede any factor.
        """
        pairs = zip(self.form.unknowns, self._combined, strict=True)
        grams = [gram for each, combined in pairs if not combined for gram in each.grams]
        counts = [len(each.basic) for each in self._combined if each]
        sites = np.array([*map(len, grams), *counts], float)
        with suppress(TooLargeError):
            highest = np.minimum(sites, [*(gram.features for gram in grams), *counts])
            _require_room(sites, highest, seconds)
            return
        ranks = np.append(np.zeros(len(grams)), counts)
        _require_room(sites, ranks, seconds)
        for step in 16, 8, 4, 2, 1:
            for number, gram in enumerate(grams):
                sample = tuple(each.take(slice(None, None, step)) for each in gram.sites)
                ranks[number] = len((gram if step == 1 else replace(gram, sites=sample)).factor[1])
                _require_room(sites, ranks, seconds)


def _require_room(sites: Array, ranks: Array, seconds: float) -> None:
    entries = sites @ ranks
    require_memory(ENTRY_BYTES * entries, f"Solving with {entries:,.0f} entries of Gram factors")
    needed = _SECONDS_PER_ENTRY * entries + _SECONDS_PER_PRODUCT * (sites @ ranks**2)
    if needed > 1.5 * seconds + 1:
        raise TooLargeError(
            f"Setting up this program takes {needed:.0f} s or more, which cannot be cut short, and "
            f"time_limit leaves {seconds:.2g} s. Raise it, or use kernels.Nystrom."
        )


def _guesses(
    unknown: Unknown, parts: list[Coordinates], stated: StatedFunction, subgradients: Array
) -> Iterator[Guess]:
    thetas = [value(part.theta) for part in parts]
    lengths = np.array([np.linalg.norm(theta) for theta in thetas])
    weights = lengths / lengths.sum() if lengths.any() else np.full(len(parts), 1 / len(parts))
    v, offset = unknown.gathered(-subgradients), stated.values.offset

    # However the norm is used, f is a multiple of the expansion of v: 1/(2·lam) under lam·‖f‖².
    expansions = [v @ part.gram.factor[0] for part in parts]
    square = float(weights @ [each @ each for each in expansions])
    multiple = sum(map(np.dot, thetas, expansions)) / square if square else 0.0
    guess = Guess(weights, -multiple * subgradients, offset)
    yield guess

    # v fixes f only as well as the solver knows v, and not at all under a bound that is slack.
    learned, theta = parts[0], thetas[0]
    if len(parts) > 1:
        gram = JointGram(unknown.space.mixed(weights), unknown.sites, unknown.space.noise)
        values = sum(part.gram.factor[0] @ each for part, each in zip(parts, thetas, strict=True))
        learned, (factor, pivots) = Coordinates.of(gram), gram.factor
        theta = linalg.solve_triangular(factor[pivots], np.asarray(values)[pivots], lower=True)
    first = np.unique(unknown.index, return_index=True)[1]
    # The second has no cancellation among its coefficients when lam is tiny.
    for kept in (multiple, 0.0):
        coef = -kept * subgradients
        coef[first] += learned.coef(theta - kept * v @ learned.gram.factor[0])
        yield replace(guess, coef=coef)

    # Where the optimum is 0, or the constraints leave room for f = 0 alone, close is not enough.
    yield replace(guess, coef=np.zeros(len(subgradients)))
    yield Guess(weights, np.zeros(len(subgradients)), np.zeros(len(offset)))
