"""Kernels that come from a user's function of one parameter, of which only samples can be seen."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from convexreg._hulls.alignment import Alignment, AlignmentCurve, local_maxima
from convexreg._hulls.base_kernels import Continuum
from convexreg._hulls.term_table import TermKey, TermTable, term_table
from convexreg._runtime.arrays import Array
from convexreg.kernels.base import Kernel

# Nothing tells us how fast the kernels change, so even a short interval gets an axis this long.
_SHORTEST_AXIS = 8.0
_FIRST_SPACING = 0.25
# Cells are halved where the alignment bends by this share of its maximum, up to so many samples.
_BEND, _MOST_HALVINGS, _MOST_SAMPLES = 0.02, 8, 600
# The peaks that are climbed: those that come this close to the highest, and at most so many.
_CONTENDING, _MOST_PEAKS = 0.9, 8


class _Made(WeakValueDictionary[float, Kernel]):
    """A cache of make(t) by t, since calling ``make`` again need not give an equal kernel."""

    def __reduce__(self) -> Any:
        return _Made, (dict(self),)


@dataclass(frozen=True, eq=False)
class Searched(Continuum):
    """The kernels make(t). Their largest alignment is found by sampling t."""

    searched = True

    make: Callable[[float], Kernel]
    made: _Made = field(default_factory=_Made)

    @cached_property
    def stretch(self) -> float:
        span = math.log(self.high) - math.log(self.low) if self.low > 0 else self.high - self.low
        length = max(span, _SHORTEST_AXIS) if self.low > 0 else _SHORTEST_AXIS
        return length / span if span else 1.0

    def varying(self, parameter: float) -> Kernel:
        kernel = self.made.get(parameter)
        if kernel is None:
            kernel = self.made[parameter] = self.make(parameter)
        return kernel

    def locate(self, terms: TermTable, width: int) -> Array:
        in_use = dict(self.made)
        seen = {key for kernel in in_use.values() for key in term_table(kernel, width)}
        solved = [parameter for key in terms.keys() - seen for parameter in self._solve(key, width)]
        return np.unique([*in_use, *self.starts(), *solved])

    def largest(self, alignment: Alignment, accuracy: float) -> float:
        highest = self.curve(alignment, accuracy).peaks()[:1]
        return alignment.largest(self.at(highest)) + accuracy / 4

    def curve(self, alignment: Alignment, accuracy: float) -> AlignmentCurve:
        return _SampledCurve(self, alignment, accuracy)

    def _solve(self, key: TermKey, width: int) -> Iterator[float]:
        """The t at which K(t) has a term with the same parameters as ``key``, by bisection."""

        def misses(parameter: float) -> Array:
            own = term_table(self.varying(parameter), width)
            shape = type(key.base), key.columns, len(key.numbers)
            like = [k.numbers for k in own if (type(k.base), k.columns, len(k.numbers)) == shape]
            return np.sign(np.reshape(like, (len(like), shape[2])) - key.numbers).ravel()

        parameters = self.grid(33).tolist()
        for low, high in pairwise(parameters):
            below, above = misses(low), misses(high)
            if below.shape != above.shape or (below == above).all():
                continue
            while low < (low + high) / 2 < high:
                middle = (low + high) / 2
                same = np.array_equal(misses(middle), below)
                low, high = (middle, high) if same else (low, middle)
            yield from (low, high)


class _SampledCurve(AlignmentCurve):
    """A grid that is refined where the alignment bends, and then Brent's method at its peaks."""

    def __init__(self, bases: Searched, alignment: Alignment, accuracy: float) -> None:
        self.bases, self.alignment = bases, alignment
        self._known: dict[float, Array] = {}
        first, last = bases.ends
        parameters = np.unique(bases.grid(min(1 + round((last - first) / _FIRST_SPACING), 129)))
        for _ in range(_MOST_HALVINGS):
            more = self._where_it_bends(parameters)
            if not more.size:
                break
            parameters = np.union1d(parameters, more[: _MOST_SAMPLES - len(parameters)])
        heights = self.heights(parameters)
        tops = local_maxima(heights)[:_MOST_PEAKS]
        # Near a peak, an error of δ in the parameter costs about δ² of the height.
        precision = min(max(math.sqrt(accuracy / (heights.max() or 1.0)), 1e-7), 0.1) / 4
        peaks = parameters[tops]
        for k in np.flatnonzero(heights[tops] >= _CONTENDING * heights.max()):
            around = parameters[np.clip(tops[k] + np.array([-1, 0, 1]), 0, len(parameters) - 1)]
            peaks[k] = self._climb(around, precision)
        self._coarse_grid = parameters
        self._peaks = peaks[np.argsort(-self.heights(peaks), kind="stable")]

    def products(self, parameters: Array) -> Array:
        new = sorted(set(parameters.tolist()) - self._known.keys())
        if new:
            products = self.alignment.products(self.bases.at(np.array(new)))
            self._known.update(zip(new, products, strict=True))
        return np.array([self._known[parameter] for parameter in parameters.tolist()])

    def matrices(self, parameters: Array) -> Array:
        return self.alignment.matrices(self.products(parameters))

    def peaks(self) -> Array:
        return self._peaks

    def coarse_grid(self) -> Array:
        return self._coarse_grid

    def _where_it_bends(self, parameters: Array) -> Array:
        """The midpoints on both sides of each sample at which the curve is far from linear."""
        s, heights = self.bases.to_axis(parameters), self.heights(parameters)
        if len(s) < 3 or not np.isfinite(heights).all():
            return np.zeros(0)
        share = (s[1:-1] - s[:-2]) / (s[2:] - s[:-2])
        chords = (1 - share) * heights[:-2] + share * heights[2:]
        bent = np.flatnonzero(np.abs(heights[1:-1] - chords) > _BEND * heights.max())
        cells = np.union1d(bent, bent + 1)
        return self.bases.from_axis((s[cells] + s[cells + 1]) / 2)

    def _climb(self, around: Array, precision: float) -> float:
        """Maximize the curve between three parameters, of which the middle one is highest."""
        from scipy.optimize import minimize_scalar

        def negated(s: float) -> float:
            return -float(self.heights(self.bases.from_axis(np.array([s])))[0])

        left, middle, right = self.bases.to_axis(around).tolist()
        least, step = -float(self.heights(around)[1]), precision * (right - left)
        inward = (middle == left) - (middle == right)
        if not (step and math.isfinite(least)):
            return float(around[1])
        if inward and negated(middle + inward * step) >= least:  # The peak is at an end.
            return float(around[1])
        found = minimize_scalar(negated, bounds=(left, right), options={"xatol": step})
        return float(self.bases.from_axis(np.array(found.x)) if found.fun < least else around[1])
