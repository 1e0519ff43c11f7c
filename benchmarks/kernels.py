"""Least squares, the CVXPY route and the Gram matrix, each against its peer."""

import cvxpy as cp
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.harness import Table, ratio, standardized, timed
from benchmarks.svm import gap, synthetic
from convexreg import kernels, networks

GAUSSIAN = kernels.Gaussian(1 / 20)


def least_squares(lam):
    X, y = map(standardized, make_friedman1(5000, 20, noise=1, random_state=0))
    peer = timed(
        lambda: KernelRidge(alpha=lam * len(X), kernel="rbf", gamma=1 / 20).fit(X, y), seconds=4
    )[0]
    ours, solution = timed(lambda: networks.rls(X, y, kernel=GAUSSIAN, lam=lam).solve(), seconds=4)
    return [
        f"Least squares, 5,000 rows, lam {lam:g}",
        "KernelRidge",
        peer,
        ours,
        ratio(peer, ours),
        gap(solution),
    ]


def through_cvxpy():
    X, y = synthetic(1000, 20)

    def textbook():
        K, c, b = rbf_kernel(X, gamma=1 / 20), cp.Variable(len(X)), cp.Variable()
        cost = cp.sum(cp.pos(1 - cp.multiply(y, K @ c + b))) + cp.quad_form(c, cp.psd_wrap(K)) / 2
        return cp.Problem(cp.Minimize(cost)).solve("CLARABEL")

    peer = timed(textbook)[0]
    ours, solution = timed(lambda: networks.svm(X, y, kernel=GAUSSIAN, C=1).solve("clarabel"))
    return [
        "Hinge through Clarabel, 1,000 rows",
        "`quad_form`",
        peer,
        ours,
        ratio(peer, ours),
        gap(solution),
    ]


def gram_matrix():
    X = synthetic(10_000, 20)[0]
    peer = timed(lambda: rbf_kernel(X, gamma=1 / 20))[0]
    ours = timed(lambda: GAUSSIAN(X), repeats=5)[0]
    return ["Gram matrix, 10,000 rows", "`rbf_kernel`", peer, ours, ratio(peer, ours), ""]


def run(data):
    networks.svm(*synthetic(400, 20), kernel=GAUSSIAN, C=1).solve("clarabel")  # Loads both routes.
    rows = [least_squares(1e-3), least_squares(1e-6), through_cvxpy(), gram_matrix()]
    yield Table("kernels", ["Work", "Peer", "Peer, s", "convexreg, s", "Speed-up", "Our gap"], rows)
