"""Which problems the sparse solvers take."""

from scipy import sparse

from convexreg._core.form import Form
from convexreg.kernels import Linear

# Up to this many columns, or from this share of non-zeros, dense blocks of rows are faster.
_NARROW, _DENSE = 128, 0.25


def is_wide_and_sparse(form: Form) -> bool:
    X = form.gram.X
    if not (isinstance(form.kernel, Linear) and sparse.issparse(X)) or form.constraints:
        return False
    return bool(X.shape[1] > _NARROW and X.nnz < _DENSE * X.shape[0] * X.shape[1])


def why_not_sparse(form: Form) -> str | None:
    if is_wide_and_sparse(form):
        return None
    return "the sparse solvers need the linear kernel on wide, sparse rows, and no constraints"
