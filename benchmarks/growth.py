"""Start-up, and how time and memory grow. Each figure comes from a process of its own."""

import os
import subprocess
import sys
import tempfile

from benchmarks.harness import Table

FIT = """
import time
from pathlib import Path
from benchmarks.harness import peak_gigabytes
from benchmarks.svm import binary, gap, svm, synthetic
X, y = {data}
{prepare}
started = time.perf_counter()
solution = svm(X, y, 1)
seconds = time.perf_counter() - started
print(seconds, peak_gigabytes(), len(solution.support), gap(solution))
"""
IMPORT = """
import time
started = time.perf_counter()
from convexreg import Problem
print(time.perf_counter() - started)
"""


def measure(program, **environment):
    command = [sys.executable, "-c", program]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return done.stdout.strip().split(maxsplit=3)


def run(data):
    sets = {
        f"Synthetic, {n:,} × 20": f"synthetic({n}, 20)"
        for n in (2000, 5000, 10_000, 20_000, 50_000, 100_000)
    }
    sets["shuttle, 58,000 × 9"] = f"binary(Path({str(data)!r}), 'shuttle')"
    rows = []
    for name, source in sets.items():
        seconds, peak, support, gap = measure(
            FIT.format(data=source, prepare="svm(*synthetic(2500, 20), 1)")
        )
        rows.append([name, f"{int(support):,}", float(seconds), float(peak), gap])
    yield Table("growth", ["Data", "Support vectors", "Seconds", "Peak memory, GB", "Gap"], rows)

    first_fit = FIT.format(data="synthetic(2000, 20)", prepare="")
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (float(measure(first_fit, NUMBA_CACHE_DIR=cache)[0]) for _ in range(2))
    rows = [
        ["`from convexreg import Problem`", float(measure(IMPORT)[0])],
        ["The first fit ever, which compiles", cold],
        ["The first fit of a later process", warm],
    ]
    yield Table("start-up", ["Step", "Seconds"], rows)
