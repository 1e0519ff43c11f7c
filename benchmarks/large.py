"""Nyström fits: against scikit-learn, from memory maps, and on real data."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_friedman1
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks.harness import (
    Table,
    peak_gigabytes,
    ratio,
    read_table,
    standardized,
    timed,
    timed_fit,
)
from convexreg import Problem, kernels, losses, memory_budget

COLUMNS, GAMMA, LAM = 20, 1 / 20, 1e-6


def friedman(rows, seed):
    """Friedman's first problem with noise 1, standardized by its population's moments."""
    X, y = make_friedman1(rows, COLUMNS, noise=1.0, random_state=seed)
    return (X - 0.5) * 12**0.5, (y - 14.41) / 4.98


def ours(X, y, rank, gamma=GAMMA, lam=LAM, loss=losses.Square, **options):
    kernel = kernels.Nystrom(kernels.Gaussian(gamma), rank)
    return Problem(X, y, loss=loss(), kernel=kernel, lam=lam, **options).solve()


def theirs(X, y, rank, gamma=GAMMA, lam=LAM):
    features = Nystroem(gamma=gamma, n_components=rank, random_state=0)
    return make_pipeline(features, Ridge(alpha=lam * len(X))).fit(X, y)


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def alone(work, *arguments):
    """Run in a new process, so that the peak memory is this work's own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measured(fit, X, y, rank, **options):
    """Seconds, the process's peak resident GB, and the model."""
    with memory_budget(0.02):  # Loads the compiled loops of both precisions.
        fit(np.array(X[:50_000]), y[:50_000], 400, lam=1e-3, **options)
    started = time.perf_counter()
    model = fit(X, y, rank, **options)
    return time.perf_counter() - started, peak_gigabytes(), model


def in_memory(fit, rows, rank):
    seconds, peak, model = measured(fit, *friedman(rows, 0), rank)
    assert fit is theirs or model.certificate.optimal
    return seconds, peak, rmse(model, *friedman(20_000, 1)) ** 2


def from_file(folder, rows, rank, loss):
    X, y = (np.load(folder / name, mmap_mode="r")[:rows] for name in ("X.npy", "y.npy"))
    y = np.where(y > 0, 1.0, -1.0) if loss.targets == "labels" else y
    with memory_budget(0.5):
        seconds, peak, solution = measured(ours, X, y, rank, loss=loss)
    assert solution.certificate.optimal
    return [loss.__name__, f"{rows:,}", seconds, peak - X.nbytes / 1e9]


def against_scikit_learn(rows=200_000, rank=2000):
    own, peer = (alone(in_memory, fit, rows, rank) for fit in (ours, theirs))
    lines = [
        [name, seconds, peak, f"{error:.4f}"]
        for name, (seconds, peak, error) in [("convexreg", own), ("Nystroem + Ridge", peer)]
    ]
    return Table("nystrom-ridge", ["", "Seconds", "Peak GB", "Test MSE"], lines)


def from_memory_map(rows=2_000_000, rank=300):
    cases = [(rows // share, rank, losses.Square) for share in (4, 1)]
    cases += [(rows // 2, rank, loss) for loss in (losses.SquaredHinge, losses.Hinge)]
    with tempfile.TemporaryDirectory() as name:
        folder, (X, y) = Path(name), friedman(rows, 0)
        np.save(folder / "X.npy", X.astype(np.float32))
        np.save(folder / "y.npy", y)
        lines = [alone(from_file, folder, *case) for case in cases]
    header = ["Loss", "Rows", "Seconds", "Peak GB, less the file"]
    return Table("nystrom-memory-map", header, lines)


def split(X, y):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    return standardized(X), y, standardized(X_test, like=X), y_test


def california(data):
    """In scikit-learn's form: counts per household, and the value in units of $100,000."""
    X, y = read_table(data, "california_housing")
    homes = X.pop("households")
    X = X.assign(
        total_rooms=X.total_rooms / homes,
        total_bedrooms=X.total_bedrooms / homes,
        occupancy=X.population / homes,
    )
    complete = X.notna().all(axis=1).to_numpy()
    return split(X[complete], y[complete] / 1e5)


def diamonds(data):
    X, price = read_table(data, "diamonds")
    return split(pd.get_dummies(X, dtype=float), np.log(price))


def on_real_data(data):
    lines = []
    for name, (X, y, *test) in [("diamonds", diamonds(data)), ("California", california(data))]:
        settings = X, y, 1000, 1 / X.shape[1], 1e-6
        seconds, own = timed_fit(partial(ours, *settings))
        peer_seconds, peer = timed(partial(theirs, *settings))
        errors = f"{rmse(own, *test):.4f}", f"{rmse(peer, *test):.4f}"
        lines.append([f"{name}, {len(X):,} rows", ratio(peer_seconds, seconds), *errors])
    header = ["Data", "Speed-up", "Test RMSE", "scikit-learn's"]
    return Table("nystrom-real", header, lines)


def beside_falkon(data):
    X, y, *test = california(data)
    houses = ours(X, y, 5000, gamma=0.5, lam=1e-5, offset=None)
    lines = [
        ["California, training RMSE", 0.527, rmse(houses, X, y)],
        ["California, test RMSE", 0.578, rmse(houses, *test)],
    ]
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), test_size=0.2, random_state=10
    )
    X, X_test = ((part - X.mean()) / X.std() for part in (X, X_test))
    digits = ours(X, np.eye(10)[y], 500, gamma=1 / 200, lam=1e-7, offset=None)
    for name, published, rows, labels in [("training", 0.0, X, y), ("test", 1.11, X_test, y_test)]:
        wrong = float(np.mean(digits.predict(rows).argmax(axis=1) != labels))
        lines.append([f"digits, {name} error in %", published, 100 * wrong])
    return Table("published-falkon", ["", "Falkon", "convexreg"], lines)


def run(data: Path):
    yield against_scikit_learn()
    yield from_memory_map()
    yield on_real_data(data)
    yield beside_falkon(data)
