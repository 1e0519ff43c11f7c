"""Public names describe every parameter, and each docstring's example runs alone."""

import doctest
import importlib
import inspect

import matplotlib
import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

from tests.test_layers import MODULES
from tests.test_public_interface import exported, is_made_by_us, members, public

matplotlib.use("Agg")

WITH_EXAMPLES = sorted(name for name, path in MODULES.items() if ">>>" in path.read_text("utf-8"))


def undescribed(function, docstring):
    """The parameters that lack a type, a description or a default, and those that do not exist."""
    entries = {
        name.strip("\\* "): entry
        for entry in NumpyDocString(inspect.cleandoc(docstring or ""))["Parameters"]
        for name in entry.name.split(",")
    }
    parameters = inspect.signature(function).parameters
    wanted = {name: p for name, p in parameters.items() if name[0] != "_" and name != "self"}

    def described(name):
        entry, optional = entries.get(name), wanted[name].default is not inspect.Parameter.empty
        return entry and entry.type and entry.desc and (not optional or "default" in entry.type)

    return [name for name in wanted if not described(name)] + sorted(entries.keys() - wanted)


def callables():
    for name, value in public():
        if not is_made_by_us(name, value):
            yield name, value, value.__doc__
        for member in members(value) if inspect.isclass(value) else ():
            if inspect.isfunction(method := getattr(value, member, None)):
                yield f"{name}.{member}", method, inspect.getdoc(method)


def test_every_parameter_has_its_type_default_and_meaning():
    found = {name: undescribed(function, docstring) for name, function, docstring in callables()}
    faults = [f"{name}: {' '.join(missing)}" for name, missing in found.items() if missing]
    assert not faults, "\n".join(faults)


def test_a_parameter_that_is_not_described_is_caught():
    docstring = "Fit.\n\nParameters\n----------\nX : array\n    Rows.\nlam : float\n    Weight."
    assert undescribed(lambda X, lam: None, docstring) == []
    assert undescribed(lambda X, y, lam=1.0: None, docstring) == ["y", "lam"]
    assert undescribed(lambda X: None, docstring) == ["lam"]


def test_every_public_name_has_an_example():
    sections = {name: NumpyDocString(inspect.getdoc(value)) for name, value in exported()}
    without = [name for name in sections if ">>>" not in "".join(sections[name]["Examples"])]
    assert not without, " ".join(without)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run_alone(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(f"convexreg.{name}".removesuffix(".__init__"))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(module, globs={"__name__": "__main__"}, optionflags=flags)
    plt.close("all")
    assert result.attempted and not result.failed
