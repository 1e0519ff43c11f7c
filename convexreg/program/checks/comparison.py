"""Every solver's own answer to one program."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexreg._certify.program_values import ProgramValues
from convexreg._routing.comparison import Comparison, Row
from convexreg._solvers.conic.solver import CONIC_NAMES
from convexreg.errors import ConvexRegError, InfeasibleError, NoMinimizerError
from convexreg.program.compiled import NAMES
from convexreg.program.solving import Answer


def compare(solve: Callable[[str], Answer]) -> Comparison:
    """Run ``solve`` with each solver's name, and tabulate the answers."""
    rows: dict[str, Row] = {}
    answers: dict[str, ProgramValues] = {}
    for name in *NAMES, *CONIC_NAMES:
        started = time.perf_counter()
        try:
            graded = solve(name).graded
        except (InfeasibleError, NoMinimizerError):
            raise
        except ConvexRegError as error:
            reason = str(error).removeprefix(f"Solver {name!r} does not apply: ")
            rows[name] = Row(name, reason=reason.removesuffix('. Use solver="auto".'))
            continue
        certificate, seconds = graded.certificate, time.perf_counter() - started
        rows[name] = Row(name, certificate.primal, certificate.relative_gap, seconds=seconds)
        answers[name] = graded.measured.at
    if not answers:
        return Comparison(tuple(rows.values()))
    best = answers.get("closed_form") or answers[min(answers, key=lambda n: rows[n].relative_gap)]
    # Under a hull the functions lie in different spaces, and a shape adds sites of its own.
    comparable = all(
        len(unknown.grams) == 1 and at.form is best.form
        for at in answers.values()
        for unknown in at.form.unknowns
    )
    distance = distance_in_norm if comparable else _distance_in_values
    for name, at in answers.items():
        rows[name] = replace(rows[name], distance=distance(at, best))
    return Comparison(tuple(rows.values()), "distance" if comparable else "distance in values")


def distance_in_norm(first: ProgramValues, second: ProgramValues) -> float:
    """√(Σ_j ‖f_j − g_j‖²), under the first one's kernels."""
    square = 0.0
    pairs = zip(first.candidate.functions, second.candidate.functions, strict=True)
    for unknown, (one, other) in zip(first.form.unknowns, pairs, strict=True):
        coef = unknown.gathered(one.coef - other.coef)
        for weight, gram in zip(one.weights, unknown.grams, strict=True):
            square += weight * float(coef @ (gram @ coef))
    return math.sqrt(max(square, 0.0))


def _distance_in_values(first: ProgramValues, second: ProgramValues) -> float:
    """The root-mean-square difference of each function's first call."""
    differences = []
    for at in first, second:
        pairs = zip(at.form.unknowns, at.functions, strict=True)
        own = [each.values[unknown.index[unknown.spans[0]]] for unknown, each in pairs]
        differences.append(np.concatenate([np.zeros(0), *own]))
    squares = (differences[0] - differences[1]) ** 2
    return math.sqrt(squares.sum() / max(len(squares), 1))
