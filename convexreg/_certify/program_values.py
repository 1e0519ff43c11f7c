"""What a program comes to at a candidate, computed from its functions with the true kernel.

The expressions are the user's, and can only be evaluated. So to learn what an error in the numbers
does to one scalar condition, we move each number by that error, with random signs, and evaluate.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexreg._certify.caveats import basis_errors
from convexreg._certify.relaxation import square_rounding
from convexreg._certify.tolerances import (
    CEILING,
    STRICT,
    allowed_breach,
    allowed_gap,
    is_met,
    usual_spread,
)
from convexreg._form.program.atoms import placeholders, terms
from convexreg._form.program.conditions import excess
from convexreg._form.program.form import Guess, ProgramCandidate, ProgramForm, Unknown
from convexreg._runtime.arrays import EPS, LARGEST, RESOLUTION, Array, dense

# A value near 0, such as an active derivative, has no size of its own. Its unit is this share of
# what a function of the same size has at such a site.
_LEAST_SHARE = 0.1
# Several, because one move may leave a difference of values unchanged.
_MOVES = 3


class Perturbation(NamedTuple):
    """How far to move each of a function's values, and its squared norm."""

    values: Array
    square: float


@dataclass(frozen=True, eq=False)
class FunctionValues:
    """A function at its distinct sites."""

    values: Array
    #: The offset's part of the values.
    offset: Array
    #: For each value, how much it varies in the ordinary way, and its rounding error.
    units: Array
    rounding: Array
    #: ‖f‖², with the offset's quadratic penalty; its rounding error; the linear penalty.
    square: float
    square_rounding: float
    linear: float

    @classmethod
    def of(cls, unknown: Unknown, guess: Guess) -> "FunctionValues":
        coef, basis, bound = unknown.gathered(guess.coef), unknown.frame.basis, unknown.frame.bound
        shares = np.maximum(guess.weights, 0.0) / np.maximum(guess.weights, 0.0).sum()
        members = list(zip(shares, unknown.grams, strict=True))
        own = np.sum([share * (gram @ coef) for share, gram in members], axis=0)
        norms = np.sqrt(np.sum([share * gram.norms**2 for share, gram in members], axis=0))
        offset = basis @ guess.offset
        rounding = EPS * (norms * (norms @ np.abs(coef)) + np.abs(basis) @ np.abs(guess.offset))
        if bound.noise:
            of_basis = basis_errors(unknown.frame, guess.offset, usual_spread(own + offset))
            rounding += 0.0 if of_basis is None else of_basis
        return cls(
            own + offset,
            offset,
            _units(unknown, own + offset, own, norms),
            rounding,
            max(float(coef @ own), 0.0) + float(((bound.root @ guess.offset) ** 2).sum()),
            sum(share * square_rounding(gram, coef) for share, gram in members),
            float(bound.linear @ guess.offset),
        )

    def allowed(self, share: float) -> Perturbation:
        of_values = allowed_breach(self.units, np.abs(self.values), share)
        return Perturbation(of_values, 2 * share * self.square)


def _units(unknown: Unknown, values: Array, own: Array, norms: Array) -> Array:
    """The unit for each value's tolerance: how much the function ordinarily varies there.

    Neither a far site, another kind of site, nor terms that cancel can enlarge it.
    """
    units = np.zeros(len(values))
    seen = np.abs(unknown.frame.basis).sum(axis=1)
    offset_size = 0.0
    for span in unknown.grams[0].spans:
        spread = usual_spread(values[span])
        units[span] = np.maximum(np.abs(values[span] - np.median(values[span])), spread)
        if seen[span].any():
            offset_size = max(offset_size, spread / seen[span].max())
    # ‖f‖ is at least this, and unlike ‖f‖ it does not grow with the condition number.
    kernel_size = (
        np.minimum(np.abs(own), np.abs(values)) / np.where(norms > 0, norms, np.inf)
    ).max()
    # A site that sees the offset alone, as a spline's anchors do, takes its unit from that.
    least = np.where(norms > 0, kernel_size * norms, offset_size * seen)
    return np.maximum(units, _LEAST_SHARE * least)


def _ceiling(units: Array, constants: Array) -> Array:
    """A cap on a constraint's tolerance, set by its own constants whatever else is large."""
    constants = constants[np.isfinite(constants)]
    largest = constants.max(initial=0.0)
    spread = largest - constants.min(initial=largest)
    own = spread if spread > RESOLUTION * largest else largest
    # Constants that are only rounding beside the other terms, such as sin(π), stand for 0.
    stand_for_zero = largest <= RESOLUTION * units
    # A constant as small as in ``f(X) >= 1e-9`` is met as closely as a solver can.
    least = np.minimum(STRICT * units, 1e-2 * own)
    return np.where(stand_for_zero, np.inf, np.maximum(CEILING * own + RESOLUTION * largest, least))


@dataclass(frozen=True, eq=False)
class Breach:
    """A constraint of which some entry is broken, or is within its rounding error of that."""

    #: A CVXPY constraint, or a shape.
    condition: object
    size: float
    #: Whether each entry is within what is allowed for it, rounding errors included.
    excused: bool
    #: Whether some entry is off by far more than any lack of accuracy explains.
    gross: bool
    #: What the breach gains, to first order, by the constraint's multipliers.
    price: float


@dataclass(frozen=True, eq=False)
class ProgramValues:
    """A candidate's cost, and how well it meets the constraints."""

    form: ProgramForm
    candidate: ProgramCandidate
    functions: tuple[FunctionValues, ...]

    @classmethod
    def of(cls, form: ProgramForm, candidate: ProgramCandidate) -> "ProgramValues":
        pairs = zip(form.unknowns, candidate.functions, strict=True)
        return cls(form, candidate, tuple(FunctionValues.of(*pair) for pair in pairs))

    def assign(self, *, padded: bool = False) -> None:
        """Give every expression its value; ``padded``, with the norms rounded upward."""
        for unknown, at in zip(self.form.unknowns, self.functions, strict=True):
            square = at.square + at.square_rounding if padded else at.square
            unknown.assign(at.values, square, at.linear)
        for leaf in self.form.variables:
            leaf.save_value(self.candidate.variables[leaf.id])

    def cost(self, *, padded: bool = False) -> float:
        self.assign(padded=padded)
        return self._cost_as_assigned()

    def cost_of_values_rounding(self) -> float:
        triples = zip(self.form.unknowns, self.candidate.subgradients, self.functions, strict=True)
        return sum(float(np.abs(u.gathered(g)) @ at.rounding) for u, g, at in triples)

    @cached_property
    def residuals(self) -> tuple[float, float]:
        """Two absolute residuals of stationarity, each the largest over the unknown functions.

        Let g be the subgradient in f's values. The first is the distance from f to the nearest
        multiple of Σ g_i·K(x_i, ·). The second is max |g'ψ| over the unpenalized offsets ψ.
        """
        distance = imbalance = 0.0
        candidate = self.candidate
        for unknown, guess, written in zip(
            self.form.unknowns, candidate.functions, candidate.subgradients, strict=True
        ):
            pair = np.array([unknown.gathered(guess.coef), unknown.gathered(written)])
            members = zip(guess.weights, unknown.grams, strict=True)
            products = np.sum([[w * (gram @ each) for each in pair] for w, gram in members], axis=0)
            alignment, square = pair @ products[1]
            off_line = np.array([1.0, -alignment / square if square > 0 else 0.0])
            distance = max(distance, float((off_line @ pair) @ (off_line @ products)))
            unpriced = unknown.frame.normals[:, unknown.frame.rhs == 0]
            imbalance = max(imbalance, float(np.abs(pair[1] @ unpriced).max(initial=0.0)))
        return math.sqrt(distance), imbalance

    def allowed_gap(self, tol: float) -> float:
        """The gap that counts as 0, because float64 cannot place the numbers any closer."""
        cost = self.cost()
        steps = [Perturbation(RESOLUTION * np.abs(at.values), 0.0) for at in self.functions]
        changes = [abs(self._cost_as_assigned() - cost) for _ in self._moves(steps, RESOLUTION)]
        floor = max(filter(math.isfinite, changes), default=0.0)
        # The trivial model is the offsets alone, or 0 if the fit is so perfect that they may be it.
        kept = 0.0 if abs(cost) <= floor else 1.0
        self._assign_trivial(kept)
        return allowed_gap(floor, self._cost_as_assigned(), tol)

    def breaches(self, share: float) -> list[Breach]:
        """Each entry may be off by what moving each number by ``share`` of its unit does to it."""
        conditions = self.form.conditions
        if not conditions:
            return []
        self.assign()
        excesses = [excess(each) for _, each in conditions]
        allowances = self._changes(excesses, [at.allowed(share) for at in self.functions], share)
        steps = [Perturbation(at.rounding, at.square_rounding) for at in self.functions]
        errors = self._changes(excesses, steps, 0.0)
        self._assign_trivial(0.0)
        found = []
        for (condition, evaluable), over, allowed, error in zip(
            conditions, excesses, allowances, errors, strict=True
        ):
            ceiling = _ceiling(allowed / share, np.abs(excess(evaluable)))
            excused = bool((is_met(over, error, allowed) & (over <= ceiling)).all())
            broken = np.maximum(np.nan_to_num(over, nan=np.inf, posinf=np.inf), 0.0)
            if broken.any() or not excused:
                gross = bool((broken > 1e5 * np.minimum(allowed, ceiling) + error).any())
                price = self._price(condition, broken)
                found.append(Breach(condition, float(broken.max()), excused, gross, price))
        return found

    @cached_property
    @np.errstate(all="ignore")
    def undetermined(self) -> list[Unknown]:
        """The functions whose norm could grow huge with no term or constraint the worse for it."""
        form, found = self.form, []
        sides = terms(form.evaluable_cost)
        sides += [side for _, each in form.conditions for side in each.args]
        atoms = [set(map(id, placeholders([side]))) for side in sides]
        for unknown, at in zip(form.unknowns, self.functions, strict=True):
            own = set(map(id, unknown.norms))
            using = [side for side, inside in zip(sides, atoms, strict=True) if own & inside]
            self.assign()
            before = [side.value for side in using]
            unknown.assign(at.values, LARGEST**2)
            unchanged = all(map(np.array_equal, before, (side.value for side in using)))
            if unchanged and any(gram.norms.any() for gram in unknown.grams):
                found.append(unknown)
        return found

    @cached_property
    def left_out(self) -> list[Unknown]:
        """The functions whose offset lost a combination that does not quite vanish."""
        found = []
        for unknown, written in zip(self.form.unknowns, self.candidate.subgradients, strict=True):
            residue = unknown.frame.residue
            if residue and not residue.is_noise_to(unknown.gathered(written)[:, None]):
                found.append(unknown)
        return found

    def _assign_trivial(self, kept: float) -> None:
        """Drop the kernels' parts, and keep this share of the offsets and variables."""
        for unknown, at in zip(self.form.unknowns, self.functions, strict=True):
            unknown.assign(kept * at.offset, 0.0)
        for leaf in self.form.variables:
            leaf.save_value(kept * self.candidate.variables[leaf.id])

    def _cost_as_assigned(self) -> float:
        number = float(np.ravel(self.form.evaluable_cost.value)[0])
        return math.inf if math.isnan(number) else number

    def _price(self, condition: cp.Constraint, broken: Array) -> float:
        dual = self.candidate.multipliers.get(condition.id, 0.0)
        parts = dual if isinstance(dual, list) else [dual]  # A cone may have one for each side.
        multipliers = np.abs(np.hstack([np.ravel(part, "F") for part in parts]))
        if not multipliers.any():
            return 0.0
        if broken.size % multipliers.size == 0:  # An equation has two sides to each multiplier.
            return float((broken.reshape(-1, multipliers.size) @ multipliers).sum())
        return float(np.linalg.norm(multipliers) * np.linalg.norm(broken))

    def _changes(
        self, excesses: list[Array], steps: Sequence[Perturbation], share: float
    ) -> list[Array]:
        """For each scalar condition, the most that some such moves change it."""
        largest = [np.zeros(each.shape) for each in excesses]
        for _ in self._moves(steps, share):
            for (_, each), before, most in zip(
                self.form.conditions, excesses, largest, strict=True
            ):
                change = np.nan_to_num(np.abs(excess(each) - before), posinf=0.0)
                np.maximum(most, change, out=most)
        return largest

    def _moves(self, steps: Sequence[Perturbation], share: float) -> Iterator[None]:
        """Assign numbers that are off by these steps, and each variable by this share of itself."""
        rng = np.random.default_rng(0)

        def noise(shape: tuple[int, ...]) -> Array:
            return rng.uniform(0.5, 1.0, shape) * rng.choice([-1.0, 1.0], shape)

        for _ in range(_MOVES):
            for unknown, at, step in zip(self.form.unknowns, self.functions, steps, strict=True):
                values = at.values + step.values * noise(at.values.shape)
                unknown.assign(values, at.square + step.square, at.linear)
            for leaf in self.form.variables:
                value = dense(self.candidate.variables[leaf.id])
                leaf.save_value(value * (1 + share * noise(value.shape)))
            yield
