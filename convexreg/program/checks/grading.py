"""The certificate of anyone's answer to a program, whatever points its functions are built on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexreg._certify.program import ProgramJudge
from convexreg._certify.program_values import ProgramValues
from convexreg._data.schema import Schema
from convexreg._form.binding import read_columns
from convexreg._form.program.atoms import Functional
from convexreg._form.program.form import Guess, ProgramCandidate, ProgramForm, Unknown
from convexreg._form.program.requests import AtPoints
from convexreg._gram.sites import Sites
from convexreg._hulls.hull_form import HullForm
from convexreg._hulls.mixture import Mixture
from convexreg._runtime.arrays import EPS, Array, as_floats
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate
from convexreg.errors import ConvexRegError, InputError
from convexreg.kernels import Hull, Kernel
from convexreg.model import Model, contents
from convexreg.offsets.expansion import Expansion
from convexreg.program.checks.comparison import distance_in_norm
from convexreg.program.function import Function
from convexreg.program.routes import Routes
from convexreg.program.solving import Answer

# A model is in a function's space if it can be written there to this share of its values.
_SAME_FUNCTION = 1e-9


@dataclass(frozen=True, eq=False)
class _Given:
    """A function that the user gave, with a column of coefficients for each output."""

    sites: list[Sites]
    coef: Array
    #: The offset's coefficients in the program's own basis, or else the model to match.
    offset: Array | None
    model: Expansion | None = None
    kernel: Kernel | None = None


def certify(routes: Routes, answers: Mapping[Any, Any], tol: float) -> Certificate:
    program = routes.form
    _require_complete(program, answers)
    unknowns, guesses = [], []
    for function, own in _components(program).items():
        given = _read(function, own[0], answers[function])
        extended = [_with_sites(unknown, given.sites) for unknown in own]
        guesses += _guesses(function, extended, given)
        unknowns += extended
    variables = {each.id: _read_variable(each, answers[each]) for each in program.variables}
    wider = replace(program, unknowns=tuple(unknowns))

    # Any dual point bounds any answer, so the best one that a solve finds is used.
    try:
        best: Answer | None = routes.solve("auto", Settings(tol / 8))
    except ConvexRegError:
        best = None
    reference = _on_wider_form(wider, best)
    judge = ProgramJudge(wider, tol)
    judge.bound = program.sign * best.graded.certificate.dual if best else -math.inf
    candidate = replace(reference, functions=tuple(guesses), variables=variables)
    graded = judge.grade(judge.measure(candidate))
    if best is None:
        return replace(graded.certificate, note="no solve gave a bound")
    measured, theirs = graded.certificate, best.graded.certificate
    is_bounded = best.growth > 0 and not graded.measured.violated
    residual = distance_in_norm(graded.measured.at, ProgramValues.of(wider, reference))
    return replace(
        measured,
        optimal=measured.optimal and not best.doubt,
        error_bound=math.sqrt(measured.gap / best.growth) if is_bounded else math.inf,
        representer_residual=residual,
        rigorous=theirs.rigorous,
        note=theirs.note,
    )


def _components(program: ProgramForm) -> dict[Function, list[Unknown]]:
    found: dict[Function, list[Unknown]] = {}
    for unknown in program.unknowns:
        found.setdefault(unknown.functionals[0].function, []).append(unknown)
    return found


def _require_complete(program: ProgramForm, answers: Any) -> None:
    wanted = {id(each): each.name for each in _components(program)}
    wanted |= {id(each): each.name() for each in program.variables}
    names = ", ".join(wanted.values())
    if not isinstance(answers, Mapping):
        raise InputError(
            f"certify takes a dict with an answer for each of {names}, got {answers!r}."
        )
    given = set(map(id, answers))
    missing = [name for key, name in wanted.items() if key not in given]
    if missing:
        raise InputError(
            f"certify has no answer for {', '.join(missing)}. Give one for each of {names}."
        )
    extra = [each for each in answers if id(each) not in wanted]
    if extra:
        raise InputError(f"{extra[0]!r} is not in this program. Its keys are the objects {names}.")


def _read_variable(variable: cp.Variable, value: Any) -> Array:
    name = f"The value of {variable.name()}"
    if variable.is_complex():
        array = as_floats(name, np.real(value)) + 1j * as_floats(name, np.imag(value))
    else:
        array = as_floats(name, value)
    if array.shape != variable.shape and not array.size == variable.size == 1:
        raise InputError(f"{variable.name()} has the shape {variable.shape}, got {array.shape}.")
    return array.reshape(variable.shape)


def _read(function: Function, unknown: Unknown, answer: Any) -> _Given:
    space, outputs = unknown.space, function._outputs.count
    if isinstance(answer, tuple | list) and len(answer) == 3:
        sites = space.sites(AtPoints.read(answer[0]))
        trailing = (outputs,) if outputs > 1 else ()
        coef = read_columns("coef", answer[1], (len(sites), *trailing))
        offset = read_columns("offset_coef", answer[2], (space.offset.space.size, *trailing))
        return _Given([sites], coef, space.offset.space.from_declared() @ offset)
    model = answer if isinstance(answer, Model) else getattr(answer, "model", None)
    if not isinstance(model, Model):
        raise InputError(
            f"The answer for {function.name} must be a Solution, a Model, a result[f] or "
            f"(points, coef, offset_coef), got {answer!r}."
        )
    schema, expansion = contents(model)[:2]
    if _columns(schema) != _columns(space.schema) or expansion.offset.shape[1] != outputs:
        raise InputError(
            f"The model for {function.name} has other columns or outputs than the program gives it."
        )
    terms = [term for term in expansion.terms if len(term.sites)]
    coef = np.vstack([np.zeros((0, outputs)), *(term.coef for term in terms)])
    return _Given([term.sites for term in terms], coef, None, expansion, expansion.terms[0].kernel)


def _columns(schema: Schema) -> tuple[int, Any]:
    return schema.width, schema.levels


def _with_sites(unknown: Unknown, sites: list[Sites]) -> Unknown:
    """The function with more sites, which no expression reads."""
    first = unknown.functionals[0]
    added = [
        Functional(cp.Variable(len(each)), first.function, "", None, first.component)
        for each in sites
    ]
    return unknown.with_sites(added, sites)


def _guesses(function: Function, unknowns: list[Unknown], given: _Given) -> list[Guess]:
    """The scalar components of the function that was given."""
    first, mixing = unknowns[0], function._outputs.mixing
    weights = _hull_weights(function, first, given)
    coef = np.pad(given.coef, ((len(first.index) - len(given.coef), 0), (0, 0)))
    components = np.linalg.solve(mixing, coef.T)
    outside = np.abs(components[function._outputs.rank :]).max(initial=0.0)
    if outside > 1e3 * EPS * np.abs(coef).max():
        raise InputError(f"The answer for {function.name} is not in the span of its coupling.")
    offset = given.offset
    if offset is None:
        offset = _matching_offset(function, first, weights, coef, given)
    offsets = np.linalg.solve(mixing, offset.T)
    return [Guess(weights, own, each) for own, each in zip(components, offsets, strict=True)]


def _hull_weights(function: Function, unknown: Unknown, given: _Given) -> Array:
    if len(unknown.grams) == 1:
        return np.ones(1)
    if given.kernel is None:
        raise InputError(
            f"{function.name} has a hull, so its answer must say which member it uses. Give a "
            "Solution, a Model or a result[f]."
        )
    space = unknown.space
    assert isinstance(space.kernel, Hull)
    member = HullForm.of(space.kernel).as_member(given.kernel, space.sample)
    assert isinstance(member, Mixture)
    return np.asarray(member.weights)


def _matching_offset(
    function: Function, unknown: Unknown, weights: Array, coef: Array, given: _Given
) -> Array:
    """The offset with which the program's own kernel gives the model's values at all the sites."""
    assert given.model is not None
    gathered = np.column_stack([unknown.gathered(column) for column in coef.T])
    own = sum(
        weight * (gram @ gathered) for weight, gram in zip(weights, unknown.grams, strict=True)
    )
    values = np.vstack([given.model.at(sites) for sites in unknown.sites])
    basis = unknown.frame.basis
    offset = np.linalg.lstsq(basis, values - own)[0]
    norms = np.max([gram.norms for gram in unknown.grams], axis=0)
    rounding = 64 * EPS * np.outer(norms, norms @ np.abs(gathered))
    allowed = _SAME_FUNCTION * np.abs(values).max() + rounding
    if (np.abs(own + basis @ offset - values) > allowed).any():
        raise InputError(
            f"The answer for {function.name} is not in its space: it has the kernel "
            f"{given.kernel!r}, or an offset that {function.name} lacks. The program's kernel is "
            f"{unknown.space.kernel!r}."
        )
    return offset


def _on_wider_form(wider: ProgramForm, best: Answer | None) -> ProgramCandidate:
    """The solver's answer with zeros at the added sites; all zeros if there is none."""
    functions, subgradients = [], []
    found = best.graded.measured.at.candidate if best else None
    for number, unknown in enumerate(wider.unknowns):
        coef, slopes = np.zeros((2, len(unknown.index)))
        guess = Guess(np.ones(len(unknown.grams)), coef, np.zeros(unknown.frame.basis.shape[1]))
        if found:
            written = len(found.subgradients[number])
            coef[:written] = found.functions[number].coef
            slopes[:written] = found.subgradients[number]
            guess = replace(found.functions[number], coef=coef)
        functions.append(guess)
        subgradients.append(slopes)
    variables, multipliers = (found.variables, found.multipliers) if found else ({}, {})
    return ProgramCandidate(tuple(functions), tuple(subgradients), variables, multipliers)
