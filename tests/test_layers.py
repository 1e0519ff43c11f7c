"""Imports point one way, and heavy dependencies load only when they are needed."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "convexreg"
# From the bottom up. A module may import from its own layer and those below.
LAYERS = [
    "errors _arrays _blocks _compile _cvxpy _dask _inputs _linalg _memory _progress "
    "_report _threads",
    "losses kernels offsets constraints _expansion",
    "certificate model form",
    "solvers checks",
    "problem solution networks comparison cvxpy_problem equivalences spectral bounds _formula "
    "_solving _two_stage _multiclass _cross_validation",
    "estimators io plot",
    "cli __main__ __init__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def module_name(path):
    parts = path.relative_to(PACKAGE).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" and len(parts) > 1 else parts)


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(source):
    """The package's modules that some source imports, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("convexreg"):
            base = node.module.partition(".")[2]
            for alias in node.names:
                inner = f"{base}.{alias.name}".lstrip(".")
                found.add(inner if inner in MODULES else base)
    return found - {""}


GRAPH = {name: imports(path.read_text(encoding="utf-8")) for name, path in MODULES.items()}


def upward(graph):
    pairs = {(a.split(".")[0], b.split(".")[0]) for a, targets in graph.items() for b in targets}
    return {(a, b) for a, b in pairs if LEVEL[a] < LEVEL[b] or {a, b} == {"solvers", "checks"}}


def test_imports_point_down_and_solvers_and_checks_stay_apart():
    assert upward(GRAPH) == set()
    assert upward({"form.gram": imports("def f():\n from convexreg import problem")})
    assert upward({"checks.existence": imports("from convexreg._solvers.base import Solver")})


def test_imports_form_no_cycle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)
    with pytest.raises(CycleError):
        TopologicalSorter(GRAPH | {"errors": {"problem"}}).prepare()


def test_declaring_a_problem_loads_no_heavy_dependency():
    program = """
import sys
from convexreg import Problem, constraints, kernels, load, losses, networks, offsets, spectral
problem = networks.svm([[0.0], [1.0]], [-1, 1], kernel=kernels.Gaussian(), C=1)
print(problem, problem.existence())
heavy = {"cvxpy", "numba", "sklearn", "pandas", "matplotlib", "dask"} & set(sys.modules)
sys.exit(", ".join(heavy) or 0)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
