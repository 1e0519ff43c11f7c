"""A program's variables and offset coefficients, as linear functions of its free part."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from convexreg._form.program.form import ProgramCandidate, ProgramForm
from convexreg._runtime.arrays import Array
from convexreg.program.function import Function


@dataclass(frozen=True, eq=False)
class Readout:
    subject: Function | cp.Variable
    name: str
    value: Array
    #: A row for each entry of ``value``, in C's order: its change as the free part moves.
    matrix: Array


def readouts(
    program: ProgramForm,
    candidate: ProgramCandidate,
    offset_moves: Sequence[Array],
    variable_moves: Sequence[Array],
) -> list[Readout]:
    """Each offset's and variable's value, and how it changes with the free coordinates.

    The moves have a column for each coordinate, and rows in Fortran's order.
    """
    found = []
    values = offsets_by_function(program, [guess.offset for guess in candidate.functions])
    for function, moves in offsets_by_function(program, offset_moves).items():
        matrix = np.moveaxis(moves, 1, -1).reshape(values[function].size, moves.shape[1])
        found.append(Readout(function, f"offset of {function.name}", values[function], matrix))
    for variable, moves in zip(program.variables, variable_moves, strict=True):
        order = np.arange(variable.size).reshape(variable.shape, order="F").ravel()
        value = np.asarray(candidate.variables[variable.id])
        found.append(Readout(variable, variable.name(), value, moves[order]))
    return found


def offsets_by_function(program: ProgramForm, offsets: Sequence[Array]) -> dict[Function, Array]:
    """Each unknown's offset coefficients, as the user declared them for each function's outputs."""
    components: dict[Function, list[Array]] = {}
    for unknown, offset in zip(program.unknowns, offsets, strict=True):
        declared = unknown.space.offset.space.to_declared() @ offset
        components.setdefault(unknown.functionals[0].function, []).append(declared)
    return {
        function: function._outputs.shown(np.stack(own, axis=-1) @ function._outputs.mixing.T)
        for function, own in components.items()
    }
