"""Micchelli, Pontil, Wu and Zhou's bounds, which hold for a kernel learned over a hull."""

import math
from typing import Any

import numpy as np

from convexreg._form.binding import bind
from convexreg._form.form import Form
from convexreg._hulls.subsets import is_searched
from convexreg._runtime.arrays import require_count, require_instance, require_number
from convexreg._runtime.docstrings import shares_parameters
from convexreg.bounds.networks import loss_limits
from convexreg.bounds.results import SAMPLING, SHARED, Bound, boundedness, check
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel
from convexreg.kernels.hull import KernelSet
from convexreg.losses import Hinge, Loss, Square, SquaredHinge
from convexreg.solution import Solution, judgement

# (δ, t) with ℓ(y, u) ≥ δ·(u − y)² wherever |u| ≤ t.
_GROWTH: dict[type, tuple[float, float]] = {
    Square: (1.0, math.inf),
    SquaredHinge: (1.0, 1.0),
    Hinge: (2 / 3, 0.5),
}


@shares_parameters(SHARED)
def objective_floor(
    loss: Loss, *, lam: float, mean_square: float = 1.0, kappa: float = 1.0
) -> Bound:
    """Propositions 2.1 and 2.2: no kernel, learned or not, takes the objective below a floor.

    It is min(lam·t²/κ², δ·lam·mean(y²)/(δ·κ² + lam)), where ℓ ≥ δ·(u − y)² for u within ±t. The
    floor does not prevent a narrow kernel from memorizing.

    Parameters
    ----------
    loss : Loss
        The square, hinge or squared hinge loss.
    lam : float
        The weight of the penalty.
    mean_square : float, default=1.0
        mean(y²).

    Returns
    -------
    Bound

    Examples
    --------
    >>> from convexreg import bounds, losses
    >>> round(bounds.objective_floor(losses.Square(), lam=0.25).value, 3)
    0.2
    """
    check(lam=lam, kappa=kappa)
    require_number("mean_square", mean_square, zero=True)
    if type(loss) not in _GROWTH:
        raise InputError(f"The floor needs Square(), Hinge() or SquaredHinge(), got {loss!r}.")
    delta, reach = _GROWTH[type(loss)]
    floor = lam * min((reach / kappa) ** 2, delta * mean_square / (delta * kappa**2 + lam))
    source = "Propositions 2.1 and 2.2"
    terms = {"floor": floor}
    assumptions = "no offset", boundedness(kappa)
    note = "the divisor has lam, which is sharp, and not n·lam"
    return Bound(source, "the objective", terms, 0.0, 1.0, assumptions, lower=True, note=note)


@shares_parameters(SHARED)
def rademacher(
    X: Any,
    kernel: Kernel | KernelSet,
    *,
    kappa: float | None = None,
    eta: float = 0.05,
    draws: int = 20,
    seed: int = 0,
) -> Bound:
    """The Rademacher complexity 𝔼 sup_K √(ε'Kε)/n of a kernel or hull, by Monte Carlo.

    The bound is the mean over random signs ε, plus κ·√(2·ln(1/η)/n) for the randomness of both X
    and ε. The supremum over a hull is computed as in that hull's certificates.

    Parameters
    ----------
    X : array-like of shape (n, columns)
        The inputs.
    kernel : Kernel or hull
        It must be fixed before the rows are seen, which a default width is not.
    kappa : float, default=None
        κ, with K(x, x) ≤ κ² for every x. By default, the least that fits the rows.

    Returns
    -------
    Bound

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import bounds, kernels
    >>> bound = bounds.rademacher(np.arange(100.0), kernels.Gaussian(50.0))
    >>> round(bound.terms["estimate"], 3)
    0.1
    """
    targets = np.zeros(np.shape(X)[:1])
    form = bind(X, targets, loss=Square(), kernel=kernel, offset=None)[0]
    return _rademacher(form, _kappa(form, kappa), eta, draws, seed)


@shares_parameters(rademacher, SHARED)
def generalization(
    solution: Solution,
    *,
    clip: float | None = None,
    regularization_error: float | None = None,
    y_max: float | None = None,
    kappa: float | None = None,
    eta: float = 0.05,
    draws: int = 20,
    seed: int = 0,
) -> Bound:
    """Theorem 3.4: the risk of a solution's predictions, whose kernel may be learned.

    With γ = √(Φ(0)/lam), τ = min(clip, κ·γ), and Rad from ``rademacher`` at η/2, it is at most::

        the training loss + 4·Lip(τ)·γ·Rad + 2·Φ(0)/√n + Φ(τ)·√(ln(2/η)/(2n))

    where Φ(t) and Lip(t) are the loss's largest value and slope within ±t.

    Parameters
    ----------
    solution : Solution
        Of a problem with one output, ``offset=None``, and no weights or constraints.
    clip : float, default=None
        The predictions are clipped to ±clip. That never raises the hinge loss at 1, or the square
        loss at ``y_max``.
    regularization_error : float, default=None
        A bound on the least excess risk + lam·‖f‖² over the kernel or hull. The result then bounds
        the excess risk. The training loss is replaced by that error, the duality gap, and what
        clipping adds to the training loss. The last term becomes (Φ(τ) + 2·Φ(κ·γ))·√(ln(4/η)/(2n)).
    y_max : float, default=None
        A bound on the size of y. By default, the least that fits the rows.

    Returns
    -------
    Bound

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import Problem, bounds, kernels, losses
    >>> x, declared = np.linspace(-1, 1, 50), dict(kernel=kernels.Linear(), offset=None)
    >>> solution = Problem(x, x, loss=losses.Square(), lam=0.1, **declared).solve()
    >>> bounds.generalization(solution, clip=1).vacuous
    True
    """
    form = _unweighted_form(solution)
    fitted = judgement(solution).evaluation.fitted
    seen = float(np.abs(form.y).max())
    y_max = seen if y_max is None else require_number("y_max", y_max)
    if y_max < seen:
        raise InputError(f"y_max is {y_max:g}, but |y| reaches {seen:g}. Raise it.")
    n = form.rows
    kappa = _kappa(form, kappa)
    at_zero = loss_limits(form.loss, 0.0, y_max).value
    check(n, eta)
    bounded = form.regularizer.radius < math.inf
    radius = form.regularizer.radius if bounded else math.sqrt(at_zero / form.lam)
    if solution.norm > radius * (1 + 1e-6):
        raise InputError(f"‖f‖ exceeds {radius:g}, so this is no minimizer. Solve to optimality.")
    reach = min(math.inf if clip is None else require_number("clip", clip), kappa * radius)
    slope, largest = loss_limits(form.loss, reach, y_max)
    complexity = _rademacher(form, kappa, eta / 2, draws, seed).value
    clipped = float(form.loss.value(form.y, np.clip(fitted, -reach, reach)).mean())
    quantity = "the risk"
    terms = {"training loss": clipped}
    assumptions = [boundedness(kappa, y_max)]
    log = math.log(2 / eta)
    if regularization_error is not None:
        error = require_number("regularization_error", regularization_error, zero=True)
        if bounded:
            raise InputError("regularization_error needs a problem with lam, and not max_norm.")
        terms = {
            "regularization": error,
            "duality gap": max(solution.certificate.gap, 0.0),
            "clipping": max(clipped - float(form.loss.value(form.y, fitted).mean()), 0.0),
        }
        # The training loss of the solution on infinite data deviates too, and takes half of η/2.
        largest += 2 * loss_limits(form.loss, kappa * radius, y_max).value
        log = math.log(4 / eta)
        quantity = "the excess risk"
        assumptions.append(f"a regularization error of at most {error:g}")
    terms |= {
        "complexity": 4 * slope * radius * complexity + 2 * at_zero / math.sqrt(n),
        "deviation": largest * math.sqrt(log / (2 * n)),
    }
    if clip is not None:
        quantity += f", clipped to ±{clip:g},"
    sampling = SAMPLING.replace("kernel", "hull") if form.regularizer.learns_kernel else SAMPLING
    note = "it estimates the Rademacher complexity itself, and not the paper's larger bound on it"
    assumed = sampling, *assumptions, *_search_assumptions(form)
    return Bound("Theorem 3.4", quantity, terms, at_zero, 1 - eta, assumed, note=note)


def _unweighted_form(solution: Solution) -> Form:
    """The solution's problem, if Theorem 3.4 covers it."""
    require_instance("solution", solution, Solution, "problem.solve()")
    form = judgement(solution).form
    unweighted = np.allclose(form.weights, 1 / form.rows, rtol=1e-12, atol=0)
    if form.offset.basis.size or form.constraints or form.outputs > 1 or not unweighted:
        raise InputError(
            "Theorem 3.4 covers one output, with no offset, weights or constraints. Declare the "
            "problem with offset=None and without them."
        )
    if form.hard:
        raise InputError("Theorem 3.4 bounds ‖f‖ through lam, and lam is 0. Give a positive lam.")
    return form


def _rademacher(form: Form, kappa: float, eta: float, draws: int, seed: int) -> Bound:
    n = form.rows
    check(n, eta)
    rng = np.random.default_rng(require_count("seed", seed, least=0))
    signs = rng.choice([-1.0, 1.0], (n, require_count("draws", draws)))
    squares = form.regularizer.largest_alignments(form.gram, signs, 0.01 * n * kappa**2)
    terms = {
        "estimate": float(np.sqrt(np.maximum(squares, 0.0)).mean() / n),
        "deviation": kappa * math.sqrt(2 * math.log(1 / eta) / n),
    }
    assumptions = "i.i.d. rows, and a kernel or hull fixed before seeing them", boundedness(kappa)
    assumed = *assumptions, *_search_assumptions(form)
    return Bound("Monte Carlo", "the Rademacher complexity", terms, kappa, 1 - eta, assumed)


def _search_assumptions(form: Form) -> list[str]:
    searched = is_searched(form.regularizer.subsets)
    return ["that the search over a Family's parameter missed no peak"] if searched else []


def _kappa(form: Form, given: float | None) -> float:
    """The given κ, or else the least that fits the rows and every member of the hull."""
    squares = form.regularizer.largest_diagonal(form.gram)
    seen = math.sqrt(max(float(squares.max()), 0.0))
    if given is not None and require_number("kappa", given) < seen * (1 - 1e-6):
        raise InputError(f"kappa is {given:g}, but √K(x, x) reaches {seen:g} on X. Raise it.")
    return seen if given is None else float(given)
