"""Learned kernels beside published results: SimpleMKL, Micchelli and Pontil, and the schools."""

import time
import warnings

import numpy as np

from benchmarks.harness import Table, read_table, standardized
from convexreg import Problem, kernels, losses, offsets

# Rakotomamonjy, Bach, Canu and Grandvalet (2008), Table 1: accuracy in % and kernels kept.
SIMPLE_MKL = {
    "liver": ("65.9 ± 2.3", 11.2),
    "pima": ("76.5 ± 2.6", 14.7),
    "ionosphere": ("91.5 ± 2.5", 23.6),
    "wpbc": ("76.7 ± 1.2", 15.8),
    "sonar": ("80.6 ± 5.1", 36.7),
}
# Micchelli and Pontil (2005), Table 1: 1000 × the squared error, learned and averaged, for each mu.
MICCHELLI_PONTIL = {
    1e-4: ("2.41 ± 1.04", "1.54 ± 0.58"),
    1e-3: ("1.69 ± 0.68", "0.91 ± 0.22"),
    1e-2: ("0.60 ± 0.11", "0.47 ± 0.08"),
    0.1: ("0.27 ± 0.08", "0.40 ± 0.07"),
    1.0: ("0.26 ± 0.05", "0.61 ± 0.11"),
    10.0: ("3.20 ± 0.48", "3.80 ± 0.58"),
}


def run(data):
    # The test errors in the tables are the check that this warning asks for.
    warnings.filterwarnings("ignore", ".*Check the error on held-out rows")
    yield simple_mkl(data)
    yield micchelli_pontil()
    yield school(data)


def spread(values, digits):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def split(rows, share, seed):
    order = np.random.default_rng(seed).permutation(rows)
    return np.split(order, [round(share * rows)])


def unit_trace_hull(X):
    """13 kernels on all the columns and on each one. The paper does not list its ten widths."""
    family = [kernels.Gaussian(0.5 / width**2) for width in np.geomspace(0.5, 20, 10)]
    family += [kernels.Polynomial(degree, coef0=1) for degree in (1, 2, 3)]
    members = family + [k.on(column) for column in range(X.shape[1]) for k in family]
    return kernels.Hull([1 / k.diagonal(X).sum() * k for k in members])


def simple_mkl(data, splits=5):
    lines = []
    for name, (accuracy, kept) in SIMPLE_MKL.items():
        frame, labels = read_table(data, name)
        complete = frame.notna().all(axis=1).to_numpy()
        X = frame.loc[complete, frame.nunique() > 1].to_numpy(float)
        y, runs = np.where(labels[complete] == labels[0], 1.0, -1.0), []
        for seed in range(splits):
            train, test = split(len(y), 0.7, seed)
            Z = standardized(X, X[train])
            hull, lam = unit_trace_hull(Z[train]), 1 / (2 * 100 * len(train))
            started = time.perf_counter()
            solution = Problem(
                Z[train], y[train], loss=losses.Hinge(), kernel=hull, lam=lam
            ).solve()
            seconds = time.perf_counter() - started
            score = 100 * np.mean(np.sign(solution.predict(Z[test])) == y[test])
            used = np.count_nonzero(solution.kernel.weights)
            runs.append((score, used, seconds, solution.certificate.relative_gap))
        scores, used, seconds, gaps = np.transpose(runs)
        ours = spread(scores, 1), accuracy, used.mean(), kept, seconds.mean(), f"{gaps.max():.0e}"
        lines.append([name, len(hull.kernels), *ours])
    header = ["data", "kernels", "accuracy %", "published", "kept", "published", "seconds"]
    return Table("simple-mkl", [*header, "worst gap"], lines)


def bumps(x):
    def bump(centre):
        return np.exp(-8 * (centre * np.pi - x) ** 2)

    return (x + 2 * (bump(4 / 3) - bump(1 / 2) - bump(3 / 2))) / 10


def micchelli_pontil(repeats=20, rows=50):
    family = [kernels.Custom(lambda X, Z: np.ones((len(X), len(Z))))]
    family += [kernels.Linear(), kernels.Polynomial(2), *map(kernels.Gaussian, (256, 8, 0.25))]
    average = 1 / len(family) * sum(family[1:], family[0])
    lines = []
    for mu, published in MICCHELLI_PONTIL.items():
        lines.append([f"{mu:g}"])
        for kernel, theirs in zip((kernels.Hull(family), average), published, strict=True):
            errors = []
            for rng in map(np.random.default_rng, range(repeats)):
                x, new = rng.uniform(0, 2 * np.pi, rows), rng.uniform(0, 2 * np.pi, 100)
                y = bumps(x) + rng.uniform(-0.02, 0.02, rows)
                problem = Problem(
                    x, y, loss=losses.Square(), kernel=kernel, offset=None, lam=mu / rows
                )
                errors.append(1000 * np.mean((problem.solve().predict(new) - bumps(new)) ** 2))
            lines[-1] += [spread(errors, 2), theirs]
    return Table("micchelli-pontil", ["mu", "learned", "published", "average", "published"], lines)


def school(data, splits=2):
    frame, y = read_table(data, "school")
    X, inputs = frame.to_numpy(float), range(1, frame.shape[1])
    affine = kernels.Polynomial(1, coef0=1)

    def fitted(X, y, kernel, lam, offset=offsets.Constant()):  # noqa: B008
        return Problem(X, y, loss=losses.Square(), kernel=kernel, offset=offset, lam=lam).solve()

    def pooled(X, y, new, lam):
        return fitted(X[:, 1:], y, kernels.Linear(), lam).predict(new[:, 1:])

    def separate(X, y, new, lam):
        predictions = np.full(len(new), y.mean())
        for task in np.intersect1d(X[:, 0], new[:, 0]):
            own, asked = X[:, 0] == task, new[:, 0] == task
            predictions[asked] = pooled(X[own], y[own], new[asked], lam)
        return predictions

    def learned(X, y, new, lam):
        return fitted(X, y, kernels.TaskHull(affine, task=0), lam).predict(new)

    def pooled_and_learned(X, y, new, lam):
        shared = offsets.Polynomial(1, columns=inputs)
        return fitted(X, y, kernels.TaskHull(affine, task=0), lam, shared).predict(new)

    models = {
        "one pooled model": (pooled, [1e-3, 1e-2, 1e-1]),
        "a model for each school": (separate, [0.03, 0.3, 3.0]),
        "TaskHull": (learned, [1e-3, 3e-3, 1e-2]),
        "TaskHull, with the pooled model as its offset": (pooled_and_learned, [1e-3, 3e-3, 1e-2]),
    }

    def explained(model, train, test, lam):
        Z = np.column_stack([X[:, 0], standardized(X[:, 1:], X[train, 1:])])
        return 100 * (
            1 - np.mean((model(Z[train], y[train], Z[test], lam) - y[test]) ** 2) / y[test].var()
        )

    lines, halves = [], [split(len(y), 0.75, seed) for seed in range(splits)]
    for name, (model, lams) in models.items():
        scores, started = [], time.perf_counter()
        for train, test in halves:
            inner = np.split(train, [round(0.8 * len(train))])
            lam = max(lams, key=lambda lam: explained(model, *inner, lam))
            scores.append(explained(model, train, test, lam))
        seconds = (time.perf_counter() - started) / (splits * (len(lams) + 1))
        lines.append([name, ", ".join(f"{score:.1f}" for score in scores), seconds])
    return Table("school", ["model", "explained variance %, by split", "seconds a fit"], lines)
