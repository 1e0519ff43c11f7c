"""Six SVM variants and the one-class SVM on scikit-learn's breast-cancer data.

Each is solved as a CVXPY primal by Clarabel, whose answer is certified as it stands, and again by
its closed form or the native solver. The one-class SVM learns from the benign rows alone.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from convexreg import kernels, networks

X, benign = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(
    X, 2 * benign - 1, test_size=0.4, stratify=benign, random_state=0
)
scaler = StandardScaler().fit(X)
X, X_test = scaler.transform(X), scaler.transform(X_test)

kernel = kernels.Gaussian(gamma=1 / 30)
problems = {
    "SVM": networks.svm(X, y, kernel=kernel, C=1),
    "L2-SVM": networks.l2_svm(X, y, kernel=kernel, C=1),
    "LS-SVM": networks.ls_svm(X, y, kernel=kernel, C=1),
    "modified SVM": networks.modified_svm(X, y, kernel=kernel, C=1),
    "smooth SVM": networks.smooth_svm(X, y, kernel=kernel, C=1),
    "proximal SVM": networks.proximal_svm(X, y, kernel=kernel, C=1),
    "one-class SVM": networks.one_class_svm(X[y > 0], kernel=kernel, nu=0.05),
}

print(problems["SVM"], end="\n\n")
ROW = "{:<14} {:>12} {:>8}  {:<12} {:>8} {:>10} {:>8} {:>9}"
print(
    ROW.format(
        "network", "objective", "gap", "checked by", "its gap", "difference", "support", "test acc."
    )
)
for name, problem in problems.items():
    primal, check = problem.solve("clarabel", polish=False), problem.solve()
    difference = np.abs(primal.predict(X_test) - check.predict(X_test)).max()
    print(
        ROW.format(
            name,
            f"{primal.objective:.9f}",
            f"{primal.certificate.relative_gap:.0e}",
            check.solver,
            f"{check.certificate.relative_gap:.0e}",
            f"{difference:.0e}",
            len(check.support),
            f"{np.mean(np.sign(primal.predict(X_test)) == y_test):.1%}",
        )
    )
    if not (primal.certificate.optimal and check.certificate.optimal and difference < 1e-4):
        raise SystemExit(f"The two solutions of the {name} do not confirm each other.")

print("\ngap: the certified relative duality gap. difference: the largest between the two")
print("solutions' test predictions. Both solutions of every network are proved optimal.")
