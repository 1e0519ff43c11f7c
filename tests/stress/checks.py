"""What each kind of answer must satisfy. A check that fails raises ``AssertionError``."""

import warnings
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from convexreg._routing.existence import decide_existence
from convexreg.errors import ConvexRegError
from tests.stress import oracle, spaces, statement
from tests.stress.cases import SHAPES
from tests.stress.refusals import expected_refusals


def check_refusal(case, error):
    absent = ["is not installed"] if case.solver == "ecos" and not find_spec("ecos") else []
    # Whether rounding hides a direction is for the package to find, but tidy data never do.
    absent += ["would lack some"] * (case.offset == "kernel" and bool(case.messes))
    assert any(part in str(error) for part in expected_refusals(case) + absent), f"refused: {error}"


def check_too_large(case, error):
    is_sdp = case.formulation == "sdp" or case.has_tasks
    widths = np.ptp(case.X[:, 0]) * case.gamma**0.5
    limits = {"the SDP": is_sdp, "Checking a shape": widths > 1e4 or case.box}
    assert any(part in str(error) for part in limits if limits[part]), f"refused: {error}"


def check_infeasible(case, problem):
    least = oracle.least_excess(case, problem._form.kernel)
    assert least > 1e-8, f"called infeasible, but the least excess is {least:g}"


def check_direction(case, problem, direction):
    """Along the direction, the objective keeps falling and no constraint gets tighter."""
    assert direction is not None, "no direction"
    d = spaces.in_basis(case, problem, direction)

    def objective(t):
        return statement.objective(spaces.with_width(case, t * direction), np, t * u, 0, t * d)

    def moves(sites, leads=False):
        basis, coef = spaces.basis(case, sites), d
        if case.offset == "line" and not case.nu:
            basis, coef = _centred_line(problem, basis, d)
        values = basis @ coef
        if leads:  # Only each class's lead over the row's own counts.
            values -= values[statement.worst_way(case) < 0][:, None]
        clear = np.abs(values) > 1e-9 * (np.abs(basis) @ np.abs(coef)).max()
        # Rows that differ in their last digits only can still be separated.
        return values if sites is rows and not clear.any() else np.where(clear, values, 0)

    rows = statement.rows(case)
    u = moves(rows, case.kind == "classes")
    p = moves(statement.constrained_sites(case))
    steps = np.append(0, 10.0 ** np.arange(7)) * max(case.y_scale, 1) / (np.abs(u).max() or 1)
    changes = np.diff([objective(t) for t in steps])
    # These losses fall to a limit, which they soon reach in floating point.
    falls = changes <= 0 if case.loss in ("logistic", "poisson", "multinomial") else changes < 0
    assert falls.all(), "the objective does not fall along the direction"
    assert changes[0] < 0, "the objective does not fall along the direction"
    start, end = (statement.limits(case, np, t * p, 0) for t in (0, steps[-1]))
    rounding = 1e-9 * steps[-1] * np.abs(p / statement.unit(case)).max()
    for before, after in zip(start, end, strict=True):
        assert np.all(after <= before + rounding), "the direction leaves the constraints"


def _centred_line(problem, basis, shown):
    """The basis [1, x − centre], and in it the direction that ``shown`` is a rounding of.

    Far from 0, no two floats a and b may give a + b·x = 0 on tied rows. About the centre they do.
    """
    space = problem._form.offset.bound.space
    centre, scale = spaces.WIDE(space.centre[0]), spaces.WIDE(space.scale[0])
    level, rise = decide_existence(problem._form).direction.astype(spaces.WIDE)
    slope = rise / scale
    raw = np.array([level - slope * centre, slope])
    terms = np.array([np.abs(level) + np.abs(slope * centre), np.abs(slope)])
    size = np.abs(raw).max()
    rounding = 4 * np.finfo(float).eps * (terms + np.abs(raw) * terms.max() / size)
    assert (np.abs(shown * size - raw) <= rounding).all(), "another direction is shown"
    centred = np.column_stack([basis[:, 0], basis[:, 1] - centre * basis[:, 0]])
    return centred, np.array([level, slope]) / size


def check_predictions(case, solution, model):
    rows, sites = case.table[case.weights > 0], statement.rows(case)
    u = solution.predict(rows)
    error = np.abs(u.reshape(rows.shape[0], -1) - model.at(sites)).max()
    # The certificate owns up to the errors of an offset's functions.
    share = 1e-9 + 16 * solution._graded.form.offset.bound.noise
    assert error <= share * model.at(sites, np.abs).max() + 1e-300, f"predict is off by {error:g}"


def check_prediction_bounds(case, solution):
    if case.kernel != "precomputed":
        rows = case.table[case.weights > 0][:40]
        u, (lower, upper) = solution.predict(rows), solution.predict_bounds(rows)
        assert ((lower <= u) & (u <= upper)).all(), "a prediction is outside its bounds"


def check_no_worse_than_the_offset(case, solution):
    """An unfinished solve must still beat the offset alone, where that is feasible."""
    needs_kernel = case.loss == "svdd" or case.nu or case.kernel == "precomputed"
    if case.constraint == "none" and case.kernel != "none" and not needs_kernel:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            alone = replace(case, kernel="none").problem().solve(time_limit=5).certificate
        most = alone.primal + 1e-6 * abs(alone.primal) + alone.gap
        assert solution.objective <= most, f"worse than the offset alone, at {alone.primal:g}"


def check_feasible(case, model):
    """Shapes must hold to rounding error, and conditions at points to the tolerance."""
    sites, unit = statement.constrained_sites(case), statement.unit(case)
    size = max(np.abs(model.at(sites) / unit).max(), 1)
    allowed = (2e-8 if case.constraint in ("at", "ball", "parity") else 1e-9) * size
    allowed += 1e-14 * (model.at(sites, np.abs) / unit).max()
    excess = model.excess()[0]
    assert excess <= (1e-12 if case.constraint == "max_norm" else allowed), f"broken by {excess:g}"


def check_guarantee(case, solution):
    """A shape is claimed on the whole region that the docs promise, and on no other."""
    if case.constraint in SHAPES:
        (guarantee,), ends = solution.guarantees, statement.region(case)
        assert guarantee.holds or not solution.certificate.optimal, "optimal without its shape"
        promised = ends and dict(enumerate(zip(*ends, strict=True)))
        # A model that reads no column is the same everywhere.
        assert guarantee.box == promised or case.kernel == "none", f"claimed: {guarantee}"


def check_predicted_shape(case, solution):
    """A guarantee on the values holds for what ``predict`` returns, whatever it rounds."""
    if case.constraint in ("bounded", "noncrossing") and solution.guarantees[0].holds:
        rows = case.table[case.weights > 0]
        if ends := statement.region(case):
            rows = statement.along(case, statement.grid(*ends, [2000, 45, 13][len(ends[0]) - 1]))
            rows = rows.points
        u = solution.predict(rows).reshape(rows.shape[0], -1)
        excess = max(each.max(initial=-np.inf) for each in statement.limits(case, np, u, 0))
        size = max(np.abs(u / statement.unit(case)).max(), 1)
        assert excess <= 2e-8 * size, f"predict breaks the shape by {excess:g}"


def check_free_fit(case, problem):
    """The fit that ignores the constraint is optimal only if it meets it."""
    free = replace(case, constraint="none")
    if case.constraint in ("none", "max_norm") or case.is_hull or case.nu:
        return
    try:
        solution = free.problem().solve(time_limit=0.3)
    except ConvexRegError:
        return
    if problem.certify(solution.coef, solution.offset_coef, dual=solution.coef).optimal:
        check_feasible(case, oracle.model_of(case, problem, solution))


def check_gap(case, model, certificate, best):
    """The claimed gap must cover the model's excess over ``best``, which a feasible model reaches.

    Returns whether ``best`` is so near that an excess of 1e-5 of the objective would have shown.
    """
    (value, error), case = model.objective(), model.case
    u, terms = model.at(statement.rows(case)), model.at(statement.rows(case), np.abs)
    rounding = 1e-14 * abs(value) + error + _change(case, u, 2e-14 * np.abs(u).max())
    # Offset coefficients are shown in raw units, and that conversion rounds them.
    raw_terms = np.abs(spaces.basis(case, statement.rows(case))) @ np.abs(model.d)
    rounding += _change(case, u, np.finfo(float).eps * raw_terms)
    if case.kernel == "spline":  # The oracle's kernel is a difference of cubes of the range.
        cubes = np.ptp(statement.rows(case).points[:, 0]) ** 3 * np.abs(model.coefs[0][: len(u)])
        rounding += _change(case, u, np.finfo(spaces.WIDE).eps * cubes.sum() / 12)
    assert value - best <= certificate.gap + rounding, f"the gap understates {value - best:g}"
    if certificate.rigorous:
        assert certificate.dual <= best + rounding, "dual is above the minimum"
    off = abs(certificate.primal - value)
    in_float64 = error * oracle.COARSER + _change(case, u, np.finfo(float).eps * terms)
    if case.loss == "nu svr":  # A negative radius is charged up to its size too much.
        in_float64 += max(-case.width, 0.0)
    # Solves with the centres amplify errors; the gap must own them.
    if case.kernel.startswith("nystrom") or case.offset == "kernel":
        in_float64 += certificate.gap
    assert off <= rounding + in_float64, f"the objective is off by {off:g}"
    if certificate.optimal:
        assert value - best <= 1.001 * certificate.tol * abs(value) + rounding, "false optimal"
    at_zero = statement.losses(case, np, 0 * u).max()
    return best - value <= 1e-5 * abs(value) + 1e-9 * (at_zero or 1)


def _changes(case, u, move):
    """The largest change in each row's loss when its fitted values move so far."""
    if case.loss == "nu svr":  # It is summed from absolute errors, even inside the tube.
        case = replace(case, loss="absolute")
    u, move = u.astype(spaces.WIDE), move * statement.worst_way(case)
    with np.errstate(all="ignore"):
        here, *moved = (statement.losses(case, np, u + m) for m in (0, move, -move))
        # Each output is rounded on its own, so their changes must not cancel.
        changes = np.abs(np.array(moved) - here).max(axis=0).sum(axis=1)
    return np.where(np.isnan(changes), np.inf, changes)  # An exponential overflowed.


def _change(case, u, move):
    return float(_changes(case, u, move).max())


def mean_change(case, u, move):
    return float(statement.shares(case) @ _changes(case, u, move))
