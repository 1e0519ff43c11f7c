"""The offset's basis and penalty as rationals."""

from collections.abc import Iterator

import numpy as np

from convexreg._certify.proof.numbers import ONE, ZERO, rational, rational_matrix, rational_product
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg.offsets.declarations import Basis, Offset, Sum
from convexreg.offsets.spaces import BoundOffset, Indicators, Monomials, Space, Span


def exact_basis(bound: BoundOffset, X: Matrix, floats: Array, notes: list[str]) -> Array:
    """Ψ. Polynomials and groups are computed from X, and other functions are their ``floats``."""
    basis = np.full(floats.shape, ZERO)
    for space, span in _parts(bound.space):
        if type(space) is Monomials:
            scaled = rational(dense(X[:, list(space.columns)])) - rational(space.centre)
            powers = (scaled / rational(space.scale))[:, None] ** space.exponents
            basis[:, span] = powers.prod(axis=2, initial=ONE)
        elif type(space) is Indicators:
            basis[:, span] = np.where(dense(X[:, [space.column]]) == space.levels, ONE, ZERO)
        else:
            basis[:, span] = rational(floats[:, span])
            notes.append("the offset's basis is taken as its float64 values")
    return basis


def exact_penalty(bound: BoundOffset, offset: Offset, notes: list[str]) -> Array:
    """R, which is semidefinite: it is a product S'S, or else a matrix that was tested exactly."""
    R = rational_product(rational(bound.root.T), rational(bound.root))
    for term, (space, span) in zip(_terms(offset), _parts(bound.space), strict=True):
        if isinstance(term, Basis) and term.penalty is not None:
            scale = rational(space.to_declared().diagonal())  # Powers of two.
            declared = rational(term.penalty) * scale * scale[:, None]
            declared = (declared + declared.T) / 2
            if _semidefinite(declared):
                R[span, span] = declared
            else:
                notes.append(
                    "the offset's penalty is semidefinite only to rounding, so it is taken as S'S "
                    "for its float64 factor S"
                )
    return R


def _semidefinite(symmetric: Array) -> bool:
    """Whether R ⪰ 0, exactly: then det(t·I + R) has no negative coefficient."""
    return all(each >= 0 for each in rational_matrix(-symmetric).charpoly().coeffs())


def _parts(space: Space, start: int = 0) -> Iterator[tuple[Space, slice]]:
    if not isinstance(space, Span):
        yield space, slice(start, start + space.size)
        return
    for part in space.parts:
        yield from _parts(part, start)
        start += part.size


def _terms(offset: Offset) -> list[Offset]:
    if not isinstance(offset, Sum):
        return [offset]
    return [each for term in offset.terms for each in _terms(term)]
