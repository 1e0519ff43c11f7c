"""All the steps in order, from a program to a form, and back from the form's solution."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from convexreg._certify.judge import Graded
from convexreg._compiler.affine import Affine, NotSeparable
from convexreg._compiler.blocks import independent_blocks
from convexreg._compiler.convolution import Convolution
from convexreg._compiler.grams import Grams, SiteColumns
from convexreg._compiler.penalties import Penalty
from convexreg._compiler.presolve import (
    Compression,
    Pairing,
    Step,
    Substitution,
    Tilting,
    substituted,
)
from convexreg._compiler.reader import Reader
from convexreg._compiler.rows import Point, Separable
from convexreg._compiler.slacks import Flooring, SlackElimination
from convexreg._compiler.standard import Standard, TooManyVariables, standard_form
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.program.form import Guess, ProgramCandidate, ProgramForm, Unknown
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import split_into

_STEPS: tuple[type[Step], ...] = (
    Substitution,
    Flooring,
    SlackElimination,
    Convolution,
    Compression,
    Tilting,
    Pairing,
)


class Compiler:
    """Compiles one program again and again, as its Parameters change."""

    def __init__(self, program: ProgramForm) -> None:
        self.program = program
        self.reader = Reader(program)
        self.grams = Grams(program.unknowns)
        #: For independent blocks, by the functions' Gram matrices, which outputs share.
        self.block_grams: dict[tuple[int, ...], Grams] = {}
        self.functions: list[SiteColumns] = []
        # A value that was written several times is read from its first copy.
        self._first_copy = np.arange(self.reader.size)
        for unknown in program.unknowns:
            span = self.span(unknown)
            columns = span.start + np.unique(unknown.index, return_index=True)[1]
            self._first_copy[span] = columns[unknown.index]
            self.functions.append(SiteColumns(unknown, columns))

    def span(self, unknown: Unknown) -> slice:
        """Where a function's values lie in x, as they were written."""
        start = self.reader.span(unknown.functionals[0]).start
        return slice(start, start + len(unknown.index))

    def compile(self) -> "Compiled":
        written, norms = self.reader.read()
        penalty = Penalty.of(self.program.unknowns, norms)
        program = self._on_distinct_sites(written)
        steps = []
        for kind in _STEPS:
            step = kind.apply(program)
            if step:
                steps.append(step)
                program = step.reduced
        try:
            standard = standard_form(program, self.functions, penalty, self.grams)
        except TooManyVariables as error:
            raise NotSeparable(f"{error}, most of them in {self._owner(error.columns)}") from None
        return Compiled(self, written, tuple(steps), penalty, standard)

    def _on_distinct_sites(self, program: Separable) -> Separable:
        size = len(self._first_copy)
        if (self._first_copy == np.arange(size)).all():
            return program
        copying = sparse.eye_array(size, format="csr")[self._first_copy]
        return substituted(program, Affine(copying, np.zeros(size)))

    def _owner(self, columns: Array) -> str:
        """The name of the variable that has the most of these columns."""

        def count(variable: object) -> int:
            span = self.reader.span(variable)
            return int(np.count_nonzero((span.start <= columns) & (columns < span.stop)))

        return str(max(self.reader.variables, key=count).name())


@dataclass(frozen=True, eq=False)
class Subprogram:
    """Some of a program's functions, by number, and the form of the terms that read them."""

    numbers: Array
    standard: Standard
    grams: Grams


@dataclass(frozen=True, eq=False)
class Compiled:
    """A program at some values of its Parameters."""

    compiler: Compiler
    written: Separable
    steps: tuple[Step, ...]
    penalty: Penalty
    standard: Standard

    @property
    def form(self) -> Form:
        return self.standard.form

    def cost(self, objective: float) -> float:
        """The program's cost, given the form's objective."""
        return self.standard.unit * objective + self.standard.constant

    def blocks(self) -> Iterator[Subprogram]:
        """The independent blocks of the program. There are none unless there are several."""
        compiler, functions = self.compiler, self.compiler.functions
        all_penalized = self.penalty.shares.all()
        if len(functions) < 2 or self.form.regularizer.learns_kernel or not all_penalized:
            return
        for numbers, program in independent_blocks(self.standard.program, functions):
            own = [functions[number] for number in numbers]
            unknowns = [function.unknown for function in own]
            key = tuple(id(unknown.grams) for unknown in unknowns)
            grams = compiler.block_grams.setdefault(key, Grams(unknowns))
            standard = standard_form(program, own, self.penalty.of_functions(numbers), grams)
            yield Subprogram(numbers, standard, grams)

    def as_one_block(self) -> Subprogram:
        return Subprogram(
            np.arange(len(self.compiler.functions)), self.standard, self.compiler.grams
        )

    def by_blocks(self, solve: Callable[[int, Form], Graded]) -> Candidate | None:
        """The solutions of the independent blocks side by side, or None if there is only one."""
        whole = self.standard
        slopes, x = np.zeros(len(whole.program.rows)), np.zeros(len(whole.program.linear))
        offsets: dict[int, Array] = {}
        for block in self.blocks():
            block.grams.prepare()
            candidate = solve(block.numbers[0], block.standard.form).candidate
            x += block.standard.variable_values(candidate.offset[:, 0])
            slopes += block.standard.slopes(candidate, x)
            offsets |= self._offsets_by_number(block, candidate.offset[:, 0])
        if not offsets:
            return None
        return whole.candidate(slopes, [offsets[number] for number in sorted(offsets)], x)

    def invert(self, graded: Graded) -> ProgramCandidate:
        """A candidate of the form, as one of the program."""
        compiler, reader = self.compiler, self.compiler.reader
        functions = self._functions(graded)
        point = self._points(graded, functions)[0]
        gradient = self.written.gradient(point.slopes)
        subgradients = tuple(gradient[compiler.span(each)] for each in compiler.program.unknowns)
        lams = self.standard.unit * graded.form.lam * self.penalty.shares
        guesses = map(_as_written, compiler.program.unknowns, functions, subgradients, lams)

        x = self.written.rows.clipped(point.x)
        variables = {
            each.id: x[reader.span(each)].reshape(each.shape, order="F")
            for each in compiler.program.variables
        }
        slopes, norm = point.slopes.copy(), self.penalty.terms
        if norm.row is not None:
            is_slack = graded.form.regularizer.is_slack(graded.evaluation.norm)
            lam = 0.0 if is_slack else graded.form.lam
            slopes[norm.row] = self.standard.unit * lam * norm.multiplier_unit
        return ProgramCandidate(tuple(guesses), subgradients, variables, reader.multipliers(slopes))

    def offset_moves(self, moves: Array) -> list[Array]:
        """Split a matrix with a row for each offset coefficient into each function's rows."""
        return _split_offset(self.compiler.program.unknowns, moves)

    def variable_moves(self, graded: Graded, moves: Array) -> Array:
        """How all of x changes along each column of moves of the offset that keep it optimal."""
        x = self._with_offsets(self.standard.variable_values(moves), self.offset_moves(moves))
        points = self._points(graded, self._functions(graded))
        for step, point in reversed(list(zip(self.steps, points[1:], strict=True))):
            x = step.invert_moves(point, x)
        return x

    def direction(self, block: Subprogram, move: Array) -> tuple[list[Array], Array]:
        """The moves of each function's offset and of x, when a block's offset makes ``move``."""
        offsets = [np.zeros(each.frame.basis.shape[1]) for each in self.compiler.program.unknowns]
        for number, own in self._offsets_by_number(block, move).items():
            offsets[number] = own
        x = self._with_offsets(block.standard.variable_values(move), offsets)
        for step in reversed(self.steps):
            x = step.invert_moves(Point(x, step.reduced.rows.argument.matrix @ x), x)
        return offsets, x

    def _offsets_by_number(self, block: Subprogram, offset: Array) -> dict[int, Array]:
        unknowns = [self.compiler.program.unknowns[number] for number in block.numbers]
        return dict(zip(block.numbers, _split_offset(unknowns, offset), strict=True))

    def _functions(self, graded: Graded) -> list[Guess]:
        """Each function, with a coefficient for each distinct site."""
        candidate = graded.candidate
        weights = self.compiler.grams.member_weights(graded.form.kernel)
        coefs = [matrix @ candidate.coef[:, 0] for matrix in self.standard.to_sites]
        return list(map(Guess, weights, coefs, self.offset_moves(candidate.offset[:, 0])))

    def _points(self, graded: Graded, functions: list[Guess]) -> list[Point]:
        """The solution of the program as it was written, and then after each step."""
        x = self.standard.variable_values(graded.candidate.offset[:, 0])
        x = self._with_offsets(self.written.rows.clipped(x), [each.offset for each in functions])
        if any(step.reads_values for step in self.steps):
            for function, guess in zip(self.compiler.functions, functions, strict=True):
                for weight, gram in zip(guess.weights, function.unknown.grams, strict=True):
                    x[function.columns] += weight * (gram @ guess.coef) if weight else 0.0
        points = [Point(x, self.standard.slopes(graded.candidate, x))]
        for step in reversed(self.steps):
            points.insert(0, step.invert(points[0]))
        return points

    def _with_offsets(self, x: Array, offsets: list[Array]) -> Array:
        """x with the values that these offsets give the functions."""
        for function, offset in zip(self.compiler.functions, offsets, strict=True):
            x[function.columns] = function.unknown.frame.basis @ offset
        return x


def _split_offset(unknowns: Sequence[Unknown], offset: Array) -> list[Array]:
    return split_into(offset, [each.frame.basis.shape[1] for each in unknowns])


def _as_written(unknown: Unknown, at_sites: Guess, subgradients: Array, lam: float) -> Guess:
    """Split each site's coefficient among its repeats in the program, by their subgradients."""
    coef = -subgradients / (2 * lam) if lam else np.zeros(len(subgradients))
    first = np.unique(unknown.index, return_index=True)[1]
    coef[first] = 0.0
    coef[first] = at_sites.coef - unknown.gathered(coef)
    return Guess(at_sites.weights, coef, at_sites.offset)
