"""A program's answer, kept with all that later questions about it need."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convexreg._analysis.enclosure import Enclosure
from convexreg._certify.judge import Graded
from convexreg._certify.proof import require_flint
from convexreg._certify.proof.refusal import uncovered
from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.compiler import Compiled
from convexreg._compiler.penalties import has_kernel
from convexreg._form.program.requests import AtPoints
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.certificate import Proof
from convexreg.program.budget import BudgetAnswer
from convexreg.program.checks import uniqueness
from convexreg.program.checks.state import parameter_values, values_kept
from convexreg.program.compiled import CompiledAnswer, CompiledRoute
from convexreg.program.function import Function
from convexreg.program.solving import Answer


class Solved:
    def __init__(self, answer: Answer) -> None:
        self.answer, self.program = answer, answer.graded.measured.at.form
        self.parameters = parameter_values(self.program)

    def uniqueness(self) -> uniqueness.ProgramUniqueness:
        """Whether the program's solution is unique, by the compiled route if that applies."""
        try:
            compiled = self._compiled()
        except NotSeparable:
            return uniqueness.of_general(self.answer, self.parameters)
        return uniqueness.of_compiled(compiled)

    def prove(self, tol: float, tell: Callable[[str], None]) -> Proof:
        require_flint()
        from convexreg.program.checks.proof import prove

        try:
            compiled = self._compiled()
        except NotSeparable as error:
            raise uncovered(f"this program: {error}") from None
        with values_kept(self.program, self.parameters):
            return prove(compiled, self.answer.graded.measured.at.candidate, tol, tell)

    def prediction_errors(self, function: Function, X: Any) -> tuple[Array, Array]:
        """Bounds below and above on the optimum's predictions less ours, for each output."""
        answer = self.answer
        if isinstance(answer, BudgetAnswer):
            # Ours and the optimum both lie within these bounds of the Lagrangian's solution.
            below, above = self._errors(answer.lagrangian.compiled, answer.enclosing(), function, X)
            return below - above, above - below
        if isinstance(answer, CompiledAnswer):
            return self._errors(answer.compiled, answer.solution, function, X)
        infinite = np.full((AtPoints.read(X).rows.shape[0], function._outputs.count), np.inf)
        return -infinite, infinite

    def _errors(
        self, compiled: Compiled, solution: Graded, function: Function, X: Any
    ) -> tuple[Array, Array]:
        unknowns, enclosure = self.program.unknowns, Enclosure(solution)
        own = [n for n, each in enumerate(unknowns) if each.functionals[0].function is function]
        sites = unknowns[own[0]].space.sites(AtPoints.read(X))
        offset_rows = compiled.offset_moves(np.eye(compiled.form.offset.basis.shape[1]))
        below, above = np.zeros((2, len(sites), len(own)))
        for weights, number in zip(function._outputs.mixing.T, own, strict=True):
            space = unknowns[number].space
            squares = np.maximum(sites.diagonal(space.members[0]), 0.0)
            if has_kernel(unknowns[number]):
                squares = squares / compiled.penalty.shares[number]
            basis = space.offset.space.at(sites) @ offset_rows[number]
            used = weights != 0
            ends = [each * weights[used] for each in enclosure.errors(np.sqrt(squares), basis)]
            below[:, used] += np.minimum(*ends)
            above[:, used] += np.maximum(*ends)
        return below, above

    def _compiled(self) -> CompiledAnswer:
        """The compiled route's answer to the same program."""
        if isinstance(self.answer, CompiledAnswer):
            return self.answer
        if self.answer.guarantees or self.program.has_continuum:
            raise NotSeparable("a shape, or a continuum of kernels, has infinitely many conditions")
        with values_kept(self.program, self.parameters):
            return CompiledRoute(self.program).solve("auto", Settings(self.program.default_tol))
