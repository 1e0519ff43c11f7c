"""Choosing lam, widths and the weights of a sum's terms by the gradient of a criterion."""

from dataclasses import replace
from typing import Any

from convexreg._fitting.tuning import criteria
from convexreg._fitting.tuning.held_out import FOLD_TOLERANCE
from convexreg._fitting.tuning.tuner import Tuner
from convexreg._routing.solving import require_minimizer
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.progress import progress_line
from convexreg._solvers.base import Settings
from convexreg.errors import InputError
from convexreg.kernels import Kernel, Nystrom
from convexreg.kernels.base import OnColumns
from convexreg.kernels.hull import KernelSet
from convexreg.losses import Loss, Square
from convexreg.offsets import Constant
from convexreg.offsets.declarations import Offset
from convexreg.problem import Problem, standard_form

_CONSTANT = Constant()
_CRITERIA = {"reml": criteria.laplace, "loo": criteria.leave_one_out}


@shares_parameters(Problem)
def tune(
    X: Any,
    y: Any,
    *,
    loss: Loss,
    kernel: Kernel | None,
    offset: Offset | None = _CONSTANT,
    sample_weight: Any = None,
    criterion: str = "reml",
    per_column: bool = True,
) -> Problem:
    """A ``Problem`` with lam, the widths left open, and the weights of a sum's terms filled in.

    They descend a criterion along its gradient. Tuning is not convex and finds a local optimum,
    so the certificate of a later solve covers the final problem only, and not these choices.

    Parameters
    ----------
    kernel : Kernel or None
        A width is open where it is left at its default: ``Gaussian()``, ``Laplacian()``,
        ``Matern(nu)`` and ``Periodic(period)``, also inside sums, products, ``on`` and
        ``Nystrom``. Any other width stays, and so does a period.
        The terms of a sum get weights that add up to 1, in place of those that they had.
    criterion : {"reml", "loo"}, default="reml"
        "reml" is the marginal likelihood, with a flat prior on the offset: exact for the square
        loss, and by Laplace's method for the logistic, Poisson and Gamma losses. For the
        multinomial loss it is the sum of the logistic criteria of neighbouring pairs of classes.
        "loo" is the square loss's leave-one-out error, which idle columns mislead more easily.
        Any other loss borrows the widths of the square loss, on winsorized targets, or of the
        logistic; its lam then has the least held-out loss over five folds.
    per_column : bool, default=True
        A width for each column, or else one for each kernel, in the units of X.

    Returns
    -------
    Problem
        Not yet solved. Its ``kernel`` and ``lam`` hold the choices.

    Notes
    -----
    A normal prior draws the logarithms of one kernel's widths, on standardized columns, toward
    their mean. Its standard deviation is 2. It falls to 1 for labels, and where there are few rows
    for each width. Wherever the residuals are correlated along a column, the descent starts again
    from a short length scale. To let a trend continue past the data, add ``kernels.Linear()``.

    Exact copies of a row are merged first, since they would pass for proof that there is no
    noise; they stay apart if the same inputs also occur with another target. Weights count as
    precisions, and for the Poisson loss as exposures. The criterion estimates the dispersion of
    the square and Gamma losses. It would interpolate overdispersed counts and heavy-tailed amounts,
    so their dispersion comes from the left-out errors.

    A large table is tuned on a seeded subsample of at most 1,500 rows, and lam is scaled to
    keep C. Where each term reads one column, its factor takes the place of the Gram matrix, and
    the subsample has up to 20,000 rows.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import kernels, losses, tune
    >>> random = np.random.default_rng(0)
    >>> X = random.uniform(-2, 2, (100, 2))
    >>> y = np.sin(2 * X[:, 0]) + 0.1 * random.normal(size=100)
    >>> problem = tune(X, y, loss=losses.Square(), kernel=kernels.Gaussian())
    >>> used, idle = problem.kernel.gamma
    >>> used > 100 * idle, problem.solve().certificate.optimal
    (True, True)
    """
    if not isinstance(criterion, str) or criterion not in _CRITERIA:
        raise InputError(f'criterion must be "reml" or "loo", got {criterion!r}.')
    if per_column not in (True, False):
        raise InputError(f"per_column must be True or False, got {per_column!r}.")
    if isinstance(kernel, KernelSet):
        raise InputError(
            f"{kernel!r} learns its weights in the solve, and has no criterion. Give tune a sum of "
            "kernels, or choose the hull's lam with KernelRegressorCV or KernelClassifierCV."
        )
    declared: dict[str, Any] = {"loss": loss, "offset": offset, "sample_weight": sample_weight}
    form, layout = standard_form(Problem(X, y, kernel=kernel, lam=1.0, **declared))
    if loss.targets == "none":
        raise InputError(f"{loss!r} has no targets to tune by. Give Problem a lam and a width.")
    if criterion == "loo" and not isinstance(loss, Square):
        raise InputError(f'criterion="loo" needs the square loss, got {loss!r}. Use "reml".')
    if form.offset.has_penalty:
        raise InputError(
            f"tune needs an offset with no penalty, got {offset!r}. Leave it free, or move it "
            "into the kernel as a term, whose weight is then tuned."
        )
    if kernel is None:
        return Problem(X, y, kernel=None, **declared)
    require_minimizer(form)

    inner = kernel.kernel if isinstance(kernel, Nystrom) else kernel
    if layout.precomputed:
        inner = form.kernel
    elif layout.schema.levels and not any(isinstance(k, OnColumns) for k in inner.subkernels()):
        inner = inner.on(layout.schema.numeric_positions())
    with progress_line(None) as tell:
        tuner = Tuner(
            form,
            layout,
            inner,
            Settings(FOLD_TOLERANCE, tell=tell),
            _CRITERIA[criterion],
            bool(per_column),
        )
        lam, tuned = tuner.lam(loss), tuner.tuned_kernel
    if isinstance(kernel, Nystrom):
        tuned = replace(kernel, kernel=tuned)
    return Problem(X, y, kernel=kernel if layout.precomputed else tuned, lam=lam, **declared)
