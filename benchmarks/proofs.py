"""The cost of a proof in ball arithmetic, beside the solve that it checks."""

import numpy as np

from benchmarks.harness import Table, read_table, standardized, timed
from convexreg import kernels, networks, offsets


def sample(data, name, rows):
    X, y = read_table(data, name)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    return standardized(X.iloc[chosen]), np.where(y[chosen] == y[0], 1.0, -1.0)


def row(name, problem):
    solving, solution = timed(problem.solve, repeats=2)
    proving, proof = timed(solution.prove, repeats=2)
    gaps = solution.certificate.relative_gap, proof.relative_gap
    sizes = f"{len(solution.coef):,}", f"{len(solution.support):,}"
    return [name, *sizes, solving, proving, *(f"{gap:.0e}" for gap in gaps)]


def run(data):
    gaussian = {"kernel": kernels.Gaussian(), "C": 10}
    few, many = sample(data, "magic", 1000), sample(data, "magic", 3000)
    problems = [
        ("SVM, magic", networks.svm(*few, **gaussian)),
        ("SVM, magic", networks.svm(*many, **gaussian)),
        ("SVM, spambase", networks.svm(*sample(data, "spambase", 3000), **gaussian)),
        ("Logistic, magic", networks.logistic(*many, **gaussian)),
        ("SVM, linear offset", networks.svm(*few, offset=offsets.Polynomial(1), **gaussian)),
        ("SVM, Matérn 3/2", networks.svm(*few, kernel=kernels.Matern(1.5, 3.0), C=10)),
        ("SVM, Laplacian", networks.svm(*few, kernel=kernels.Laplacian(), C=10)),
    ]
    header = ["Problem", "Rows", "Support", "Solve, s", "Proof, s", "Float64 gap", "Proved gap"]
    yield Table("proofs", header, [row(*each) for each in problems])
