"""Other machines, the CVXPY route and the Gram matrix, each against its peer."""

import cvxpy as cp
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR, OneClassSVM

from benchmarks.harness import Table, ratio, read_table, standardized, timed, timed_fit
from benchmarks.svm import binary, synthetic
from convexreg import kernels, networks

GAUSSIAN = kernels.Gaussian(1 / 20)


def race(name, peer_name, peer, ours, time_ours=timed_fit):
    peer_seconds, seconds = timed(peer)[0], time_ours(ours)[0]
    return [name, seconds, peer_name, ratio(peer_seconds, seconds)]


def regression(data):
    houses, value = read_table(data, "california_housing")
    complete = houses.notna().all(axis=1).to_numpy()
    X, y = standardized(houses[complete]), standardized(value[complete])
    return race(
        "California housing, C=1",
        "`SVR`",
        lambda: SVR(gamma=1 / 8).fit(X, y),
        lambda: networks.svr(X, y, kernel=kernels.Gaussian(1 / 8), C=1).solve(),
    )


def one_class(data):
    X = binary(data, "shuttle")[0]
    return race(
        "shuttle, nu=0.1",
        "`OneClassSVM`",
        lambda: OneClassSVM(gamma=1 / 9, nu=0.1).fit(X),
        lambda: networks.one_class_svm(X, kernel=kernels.Gaussian(1 / 9), nu=0.1).solve(),
    )


def least_squares(lam):
    X, y = map(standardized, make_friedman1(5000, 20, noise=1, random_state=0))
    return race(
        f"Friedman, 5,000 rows, lam={lam:g}",
        "`KernelRidge`",
        lambda: KernelRidge(alpha=lam * len(X), kernel="rbf", gamma=1 / 20).fit(X, y),
        lambda: networks.rls(X, y, kernel=GAUSSIAN, lam=lam).solve(),
    )


def through_cvxpy():
    X, y = synthetic(1000, 20)

    def textbook():
        K, c, b = rbf_kernel(X, gamma=1 / 20), cp.Variable(len(X)), cp.Variable()
        cost = cp.sum(cp.pos(1 - cp.multiply(y, K @ c + b))) + cp.quad_form(c, cp.psd_wrap(K)) / 2
        return cp.Problem(cp.Minimize(cost)).solve("CLARABEL")

    return race(
        "SVM by Clarabel, 1,000 rows",
        "The primal with `quad_form`",
        textbook,
        lambda: networks.svm(X, y, kernel=GAUSSIAN, C=1).solve("clarabel"),
    )


def gram_matrix():
    X = synthetic(10_000, 20)[0]
    calls = lambda: rbf_kernel(X, gamma=1 / 20), lambda: GAUSSIAN(X)
    return race("Gram matrix, 10,000 rows", "`rbf_kernel`", *calls, time_ours=timed)


def run(data):
    for rows, solver in [(400, "clarabel"), (2500, "auto")]:  # Loads both routes.
        networks.svm(*synthetic(rows, 20), kernel=GAUSSIAN, C=1).solve(solver)
    rows = [regression(data), one_class(data), least_squares(1e-3), least_squares(1e-6)]
    header = ["Work", "Seconds", "Peer", "Speed-up"]
    yield Table("kernels", header, [*rows, through_cvxpy(), gram_matrix()])
