"""The square loss has a closed form for every offset. Set each solver's own answer beside it."""

import numpy as np
from sklearn.datasets import load_diabetes

from convexreg import Problem, equivalences, kernels, losses, offsets

X, y = load_diabetes(return_X_y=True)
X, y = X[:80], y[:80] / 100
n, lam, kernel = len(y), 1e-2, kernels.Gaussian()

problems = {
    name: Problem(X, y, loss=losses.Square(), kernel=kernel, offset=offset, lam=lam)
    for name, offset in {
        "RLS: no offset": None,
        "LS-SVM: a free intercept": offsets.Constant(),
        "proximal SVM: the penalty lam·b²": offsets.Constant("square"),
        "semiparametric: a free linear term": offsets.Polynomial(1, columns=2),
    }.items()
}
for name, problem in problems.items():
    print(name, problem.compare(), "", sep="\n")

by_hand = np.linalg.solve(kernel(X) + n * lam * np.eye(n), y)
primal = problems["RLS: no offset"].solve("clarabel", polish=False)
print(f"Clarabel's c differs from (K + n·lam·I)⁻¹y by {np.abs(primal.coef - by_hand).max():.0e}.\n")

print(equivalences.seminorm_form(problems["semiparametric: a free linear term"]))
print(equivalences.absorbed_offset(problems["proximal SVM: the penalty lam·b²"]))
