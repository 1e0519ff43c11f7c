"""A float64 certificate against a proof in ball arithmetic."""

import numpy as np

from convexreg._runtime.arrays import EPS
from tests.stress import checks, spaces, statement


def float_error(case, solution, u):
    """The documented error of P in float64."""
    kept, lengths = case.weights > 0, np.zeros(len(u))
    if solution.kernel is not None:
        lengths = np.sqrt(solution.kernel.diagonal(case.X[kept]))
    reach = lengths @ np.abs(solution.coef[kept]).reshape(len(u), -1)
    graded = solution._graded
    terms = np.outer(lengths, reach) + np.abs(graded.form.offset.basis) @ np.abs(graded.candidate.offset)
    if case.loss == "svdd":
        terms += lengths[:, None] ** 2 / 4
    norm_error = 0.0 if case.constraint == "max_norm" else case.lam * EPS * (reach**2).sum()
    return checks.mean_change(case, u, 8 * EPS * (terms + np.abs(u))) + 4 * norm_error


def check_objective(case, problem, solution, proof):
    """The proof, the certificate and the predictions all speak of the declared objective."""
    u = predictions(case, solution)
    error = float_error(case, solution, u)
    d = spaces.in_basis(case, problem, solution.offset_coef)
    stated = statement.objective(case, np, u, solution.norm**2, d)
    # The one-class objective is a difference, so its rounding follows its terms.
    penalty = abs(stated - statement.objective(case, np, u, 0, 0 * d))
    error += 1e-13 * (abs(stated) + penalty + case.lam * solution.norm**2)
    assert proof.lower <= proof.upper, "the proof contradicts itself"
    for name, value in ("certificate", solution.objective), ("predictions", stated):
        off = abs(value - proof.upper)
        assert off <= error, f"the objective of the {name} is off by {off:g}"


def predictions(case, solution):
    rows = case.table[case.weights > 0]
    return solution.predict(rows).reshape(rows.shape[0], -1)


def allowed_excess(case, solution):
    """The most by which the certificate lets P at the model exceed min P.

    The last term is the rounding floor: the change in P when the fitted values move by 2e-14 of the largest.
    """
    certificate, u = solution.certificate, predictions(case, solution)
    claimed, size = certificate.gap, abs(certificate.primal)
    if certificate.optimal:
        claimed = min(claimed, 1.001 * certificate.tol * size)
    return claimed + 1e-14 * size + checks.mean_change(case, u, 2e-14 * np.abs(u).max())


def confirms(case, solution, proof):
    """Whether the proof shows that the certificate's gap, and its verdict, are true."""
    return proof.gap <= allowed_excess(case, solution)


def check_against(case, solution, proof, best):
    """``best`` is at least min P, by another route."""
    assert proof.lower <= best + 1e-15 * abs(best), "the proof's lower bound is too high"
    excess = proof.upper - best
    assert excess <= allowed_excess(case, solution), f"the gap understates {excess:g}"
