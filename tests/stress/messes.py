"""What real tables do to a problem. Each changes a case's arrays in place, but never the groups."""

import numpy as np


def _some(rng, rows):
    return rng.choice(rows, 1 + rng.binomial(rows - 1, 0.02), replace=False)


def _column(case, rng):
    return rng.integers(case.X.shape[1] - 1)


def outliers(case, rng):
    rows = _some(rng, len(case.X))
    case.X[rows, :-1] *= 10 ** rng.uniform(1, 4)


def outlying_targets(case, rng):
    if case.kind in ("real", "counts", "positive"):
        case.y[_some(rng, len(case.X))] *= 10.0 ** rng.integers(2, 8)


def sentinels(case, rng):
    code = rng.choice([-999.0, 9999.0, -99999999.0, 2.0**31 - 1])
    case.X[_some(rng, len(case.X)), _column(case, rng)] = code
    if case.kind == "real" and rng.random() < 0.3:
        case.y[_some(rng, len(case.X))] = code


def timestamps(case, rng):
    case.X[:, _column(case, rng)] += rng.choice([2e3, 1e6, 1.7e9])


def large_level(case, rng):
    if case.kind in ("real", "positive"):
        case.y += rng.choice([1e3, 1e6, 1.7e9])


def large_amounts(case, rng):
    if case.kind in ("counts", "positive"):
        case.y *= 10.0 ** rng.integers(-6, 9)


def mixed_units(case, rng):
    case.X[:, :-1] *= 10.0 ** rng.integers(-4, 6, case.X.shape[1] - 1)


def tied_rows(case, rng):
    """Few distinct rows with clashing targets, some of them tied only to the last digits."""
    rows = len(case.X)
    case.X[:] = case.X[rng.integers(0, max(rows // rng.choice([2, 10, 50]), 1), rows)]
    case.X[:, :-1] *= 1 + rng.choice([0, 1e-15, 1e-9]) * rng.integers(-2, 3, (rows, 1))


def uneven_weights(case, rng):
    case.weights *= 10.0 ** rng.integers(-6, 7, len(case.X))


def sparse_rows(case, rng):
    if case.kernel not in ("precomputed", "lookup") and case.offset != "seminorm":
        case.X[:, :-1] *= rng.random(case.X[:, :-1].shape) < 0.3
        case.sparse = True


MESSES = [outliers, outlying_targets, sentinels, timestamps, large_level, mixed_units, tied_rows]
MESSES += [uneven_weights, sparse_rows, large_amounts]


def mess_up(case, rng):
    """Half of the cases stay clean, and the others get one or two messes."""
    count = rng.choice(3, p=[0.5, 0.35, 0.15])
    for index in np.sort(rng.choice(len(MESSES), count, replace=False)):
        MESSES[index](case, rng)
        case.messes += (MESSES[index].__name__,)
