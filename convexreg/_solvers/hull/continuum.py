"""The atoms of a continuum of Gaussians, placed by their s = ln gamma."""

import math

import numpy as np

from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._solvers.hull.simplex import simplex_minimum
from convexreg._solvers.hull.space import Slope, Space
from convexreg._solvers.hull.weights import reweight
from convexreg.kernels.mixture import Mixture
from convexreg.kernels.width_profile import WidthProfile

_FIRST_SPACING = 0.1


class Continuum(Space):
    def __init__(self, form: Form, tol: float) -> None:
        super().__init__(form, tol)
        #: Moving an atom this far from a peak of the alignments costs a small part of ``tol``.
        self.resolution = min(math.sqrt(tol) / 4, 0.01)

    def slope(self, coef: Array, accuracy: float) -> "Peaks":
        return Peaks(self, self.hull.width_profile(self.form.sites, coef, accuracy))

    def blend(self, first: Mixture, second: Mixture, share: float) -> Mixture:
        places = np.append(self.hull.log_gammas(first), self.hull.log_gammas(second))
        weights = np.append((1 - share) * first.weights, share * second.weights)
        return self.hull.mixed(places, weights)

    def pruned(self, member: Mixture, least: float) -> Mixture:
        weights = np.where(member.weights < min(least, member.weights.max()), 0.0, member.weights)
        fewer = self.merged(self.hull.log_gammas(member), weights, 8 * self.resolution)
        return member if len(fewer.weights) == len(weights) else fewer

    def merged(self, places: Array, weights: Array, radius: float) -> Mixture:
        """The member with each run of near neighbours replaced by one atom at their mean."""
        order = np.argsort(places)
        order = order[weights[order] > 0]
        run = np.cumsum(np.diff(places[order], prepend=places[order[0]]) > radius)
        totals = np.bincount(run, weights[order])
        return self.hull.mixed(np.bincount(run, (weights * places)[order]) / totals, totals)


class Peaks(Slope):
    """The alignment of every gamma, from a profile that is cheap to evaluate."""

    def __init__(self, space: Continuum, profile: WidthProfile) -> None:
        self.space, self.profile = space, profile
        self.places, self.alignments = profile.peaks()
        self.largest = float(self.alignments.max())

    def columns(self, member: Mixture) -> Array:
        return self.profile.columns

    def minimize(self, root: Array, target: Array, reward: float) -> tuple[Mixture, float]:
        """Over all the interval: a grid, refined around the atoms that take weight."""
        profile, spacing = self.profile, _FIRST_SPACING
        count = 2 + int((profile.high - profile.low) / spacing)
        places, weights = np.linspace(profile.low, profile.high, count), None
        basis = profile.basis(places)
        roots, alignments = root @ basis, profile.series @ basis
        while True:
            weights = simplex_minimum(roots, target, reward * alignments, weights)
            if spacing <= self.space.resolution:
                break
            spacing /= 5
            steps = spacing * np.array([k for k in range(-9, 10) if k % 5])
            near = np.unique((places[weights > 0, None] + steps).round(12))
            near = near[(profile.low < near) & (near < profile.high)]
            basis = profile.basis(near)
            roots = np.hstack([roots, root @ basis])
            alignments = np.append(alignments, profile.series @ basis)
            places, weights = np.append(places, near), np.pad(weights, (0, len(near)))
        return self.space.merged(places, weights, 2.5 * spacing), float(weights @ alignments)

    def reweighted(self, member: Mixture, power: float) -> Mixture:
        places = self.space.hull.log_gammas(member)
        alignments = self.profile.series @ self.profile.basis(places)
        weights = reweight(member.weights, alignments, power)
        return self.space.hull.mixed(places, np.where(weights > 1e-10, weights, 0.0))

    def with_best_atom(self, member: Mixture, share: float) -> Mixture:
        """Adds the highest Gaussian. A near neighbour merges with it, and so slides towards it."""
        hull, best = self.space.hull, self.places[self.alignments.argmax()]
        places, weights = hull.log_gammas(member), (1 - share) * member.weights
        nearest = int(np.abs(places - best).argmin())
        if abs(places[nearest] - best) > 0.3:
            return hull.mixed(np.append(places, best), np.append(weights, share))
        places[nearest] += share * (best - places[nearest]) / (weights[nearest] + share)
        return self.space.merged(places, member.weights, 0.05)
