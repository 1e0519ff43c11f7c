"""Smooth losses, many classes and text, each certified to 1e-8, against scikit-learn."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import sparse, stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC

from benchmarks.harness import Table, peak_gigabytes, ratio, read_table, standardized, timed
from convexreg.estimators import KernelClassifier, KernelRegressor


def fit_time(model, X, y):
    seconds, fitted = timed(lambda: model.fit(X, y), repeats=3, seconds=1.0)
    if hasattr(fitted, "certificate_") and not fitted.certificate_.optimal:
        raise RuntimeError(f"{model} was not certified.")
    return seconds


def sample(data, name, rows=5000):
    X, y = read_table(data, name)
    kept = np.random.default_rng(0).permutation(len(y))[:rows]
    return standardized(X.iloc[kept]), y[kept]


def counts(X):
    """Poisson counts whose log mean is a smooth function of three columns."""
    log_mean = np.sin(X[:, 0]) + np.tanh(X[:, 1] * X[:, 2]) / 2
    return np.random.default_rng(0).poisson(np.exp(log_mean)).astype(float)


def text(rows=20_000, words=100_000, per_row=80):
    """Rows of unit length with Zipf's frequencies and tf-idf weights, and noisy linear labels."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(10, words + 10)
    drawn = rng.choice(words, (rows, 2 * per_row), p=chances / chances.sum())
    columns = np.concatenate([list(dict.fromkeys(row))[:per_row] for row in drawn.tolist()])
    rarity = 1 + np.log((1 + rows) / (1 + np.bincount(columns, minlength=words)))
    values = rng.geometric(0.7, len(columns)) * rarity[columns]
    starts = np.arange(rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_matrix((values, columns.astype(np.int32), starts), (rows, words))
    X = normalize(X.sorted_indices())
    scores = X @ rng.normal(size=words)
    return X, np.where(scores + 0.3 * rng.normal(size=rows) > np.median(scores), 1, -1)


def gaussian(data):
    rows, ratios = [], []
    for name in ("spambase", "magic"):
        X, y = sample(data, name)
        KernelClassifier(loss="logistic").fit(X, y)  # So that compilation is not timed.
        for C in (1, 100):
            ours = fit_time(KernelClassifier(loss="logistic", C=C), X, y)
            peer = fit_time(SVC(C=C), X, y)
            ratios.append(peer / ours)
            rows.append([f"Logistic, {name}, C = {C}", ours, "`SVC`", ratio(peer, ours)])
            if name == "magic":
                own = fit_time(KernelRegressor(loss="poisson", C=C), X, counts(X))
                rows.append([f"Poisson, its rows, C = {C}", own, "logistic", ratio(ours, own)])
    return [*rows, ["Logistic, geometric mean", "", "`SVC`", ratio(stats.gmean(ratios), 1)]]


def classes(data):
    X, y = read_table(data, "satimage")
    X, new, y, truth = train_test_split(standardized(X), y, test_size=2000, random_state=0)
    for C in (1, 10, 100):
        models = KernelClassifier(loss="multinomial", C=C), CalibratedClassifierCV(SVC(C=C))
        ours, peer = (fit_time(model, X, y) for model in models)
        own, theirs = (log_loss(truth, model.predict_proba(new)) for model in models)
        work = f"Multinomial, satimage, C = {C}; log loss {own:.3f}"
        yield [work, ours, f"calibrated `SVC`; {theirs:.3f}", ratio(peer, ours)]


def on_text():
    X, y = text()
    warnings.simplefilter("ignore", ConvergenceWarning)
    peers = {
        "logistic": LogisticRegression(tol=1e-8, max_iter=10_000),
        "hinge": LinearSVC(loss="hinge", tol=1e-6, max_iter=100_000),
    }
    KernelClassifier(kernel="linear").fit(X[:2000], y[:2000])  # Compiles the sweep.
    rows = []
    for loss, model in peers.items():
        ours = fit_time(KernelClassifier(loss=loss, kernel="linear"), X, y)
        work = f"{loss.capitalize()}, text; peak {peak_gigabytes():.2f} GB"
        peer = fit_time(model, X, y)
        rows.append([work, ours, f"`{type(model).__name__}`", ratio(peer, ours)])
    return rows


def run(data):
    # A fresh process, so that the peak of its memory is this work's alone.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        wide = pool.submit(on_text).result()
    header = ["Work", "Seconds", "Peer", "Speed"]
    yield Table("losses", header, [*gaussian(data), *classes(data), *wide])
