"""A shape of a program at finitely many locations, and what its prover finds of an answer."""

from dataclasses import dataclass, replace
from typing import cast

import cvxpy as cp
import numpy as np

from convexreg._certify.program import GradedProgram, ProgramJudge
from convexreg._certify.program_values import Breach
from convexreg._certify.tolerances import STRICT, allowed_breach
from convexreg._form.program.form import ProgramForm
from convexreg._form.program.spaces import FunctionSpace, GivenSpace
from convexreg._form.space import no_features
from convexreg._runtime.arrays import Array
from convexreg._shapes.rule import Fitted, Setting
from convexreg._shapes.shape_rule import ShapeRule
from convexreg._shapes.spline_regions import SplineRegion
from convexreg._solvers.base import Settings
from convexreg.constraints.guarantees import guarantee_of
from convexreg.constraints.shapes import ShapeOn
from convexreg.losses import Square
from convexreg.model import contents
from convexreg.program.result import FittedFunction
from convexreg.program.solving import Answer


@dataclass(frozen=True, eq=False)
class Imposed:
    """One shape at its present locations. The first rule has the prover; the rest only add rows."""

    shape: ShapeOn
    space: FunctionSpace
    rules: tuple[ShapeRule, ...]

    @classmethod
    def of(cls, shape: ShapeOn, space: FunctionSpace) -> "Imposed":
        if shape.rules:
            return cls(shape, space, shape.rules)
        if isinstance(space, GivenSpace):
            raise no_features("a shape")
        outputs = shape.functions[0].outputs
        kernel = space.mixed(np.ones(len(space.members)))
        setting = Setting(space.sample, kernel, space.offset.space, Square(), outputs or 1, False)
        rule = shape.constraint.bound_to(setting)
        return cls(shape, space, cast(tuple[ShapeRule, ...], (rule, *rule.companions())))

    @property
    def mixing(self) -> Array:
        """From the scalar components of all its functions to their outputs."""
        functions = self.shape.functions
        return np.kron(np.eye(len(functions)), functions[0]._outputs.mixing)

    def components(self, form: ProgramForm) -> list[int]:
        """The numbers of those components among a form's unknowns."""
        owners = (unknown.functionals[0].function for unknown in form.unknowns)
        return [number for number, owner in enumerate(owners) if owner in self.shape.functions]

    def refined(self, graded: GradedProgram, multipliers: Array) -> "Imposed":
        """With locations added where this answer breaks the shape."""
        first, *rest = self.rules
        return replace(
            self, rules=(_with_more_locations(first, self.model(graded), multipliers), *rest)
        )

    def rows(self, margins: Array | float) -> list[cp.Constraint]:
        """For each rule, the shape at its locations, with a margin on each of the shape's lines."""
        margins = np.broadcast_to(margins, len(self.rules[0].shape.limits))
        rows = []
        for rule in self.rules:
            outputs = [f._at_sites(rule.sites, self.space.schema) for f in self.shape.functions]
            values = cp.hstack([each.flatten("F") for each in outputs])
            rows.append(rule.matrix @ values <= rule.bound - margins[rule.chosen.lines])
        return rows

    def model(self, graded: GradedProgram) -> Fitted:
        """The functions side by side, as the outputs of one model."""
        at, certificate = graded.measured.at, graded.certificate
        fits = [FittedFunction._of(function, at, certificate) for function in self.shape.functions]
        parts = [contents(fit.model).function for fit in fits]
        count = sum(part.offset.shape[1] for part in parts)
        terms = []
        for placing, part in zip(np.split(np.eye(count), len(parts)), parts, strict=True):
            terms += [replace(term, coef=term.coef @ placing) for term in part.terms]
        offset = np.hstack([part.offset for part in parts])
        stretch = np.linalg.norm(self.mixing, 2)
        norm = float(stretch * np.linalg.norm([fit.norm for fit in fits]))
        return Fitted(replace(parts[0], terms=tuple(terms), offset=offset), fits[0].kernel, norm)

    def excess(self, graded: GradedProgram) -> Array:
        """How far each line fails anywhere, beyond the rounding that ``Problem`` allows a shape."""
        rule, at, columns = self.rules[0], graded.measured.at, []
        for number in self.components(at.form):
            own, sites = at.functions[number], at.form.unknowns[number].numbers(rule.sites)
            columns.append([np.abs(own.values[sites]), own.units[sites], own.rounding[sites]])
        sizes, units, errors = np.transpose(columns, (1, 2, 0)) @ np.abs(self.mixing.T)
        computed = rule.allowance(sizes, allowed_breach(units, sizes, STRICT))
        in_all = rule.allowance(sizes, allowed_breach(units, sizes))
        limits = np.minimum(computed, in_all - rule.error(sizes, errors))
        breaches = rule.breaches(self.model(graded), np.zeros(0), float(limits.min()))
        return np.maximum(breaches - limits, 0.0)


@dataclass(frozen=True, eq=False)
class Finding:
    """What a prover found of one shape, at one answer."""

    imposed: Imposed
    #: For each line of the shape, by how much it fails anywhere, beyond what passes; or 0.
    excess: Array


def _with_more_locations(rule: ShapeRule, model: Fitted, multipliers: Array) -> ShapeRule:
    region = rule.shape.region
    if not (isinstance(region, SplineRegion) and rule.partial.order):
        return rule.refined(model, 0.0, multipliers)[0]
    # A spline's conditions span neighbouring knots, so they are refined all together.
    found = region.peaks(rule.shape.probe(model), 0.0)
    peaks = [locations[heights >= heights.max(initial=0.0) / 30, 0] for locations, heights in found]
    return rule.shape.everywhere_at(region.subdivided(rule.chosen.locations, np.concatenate(peaks)))


def certified(inner: Answer, findings: list[Finding], bound: float, settings: Settings) -> Answer:
    """An answer at some locations, as one of the program with its shapes."""
    guarantees, breaches = [], list(inner.graded.measured.breaches)
    for each in findings:
        shape, excess = each.imposed.shape, float(each.excess.max())
        schema = each.imposed.space.schema
        guarantee = guarantee_of(shape.constraint, each.imposed.rules, schema, not excess)
        guarantees.append((shape.functions, guarantee))
        if excess:
            breaches.append(Breach(shape, excess, excused=False, gross=True, price=0.0))
    measured = replace(inner.graded.measured, breaches=breaches)
    judge = ProgramJudge(measured.at.form, settings.tol)
    judge.bound = bound
    judge.basis = "not rigorous: the bound is that of the shapes at finitely many locations"
    graded = judge.grade(measured)
    if inner.doubt:
        graded = graded.in_doubt()
    return Answer(graded, inner.solver, settings.expired, inner.doubt, tuple(guarantees))
