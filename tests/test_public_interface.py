"""The public names and signatures are pinned: lines may be added to the list, and never changed.

``python -m tests.test_public_interface`` prints the present list.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import convexreg
from convexreg.checks.existence import Existence
from convexreg.checks.uniqueness import Uniqueness
from convexreg.comparison import Comparison, Row
from convexreg.cvxpy_problem import CvxpyProblem
from convexreg.solution import Ball, Guarantee

HERE = Path(__file__).parent
# Users receive these, and neither name nor construct them.
RETURNED = [Ball, Comparison, CvxpyProblem, Existence, Guarantee, Row, Uniqueness]
RESULTS = {"Bound", "Certificate", "Equivalence", "FilterConstants", "Fit", "Model", "Path"}
RESULTS |= {"Rate", "Solution"}


def exported(module=convexreg, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from exported(value, f"{name}.")
        else:
            yield prefix + name, value


def signature(function):
    full = inspect.signature(function)
    public = [p for name, p in full.parameters.items() if name[0] != "_" and name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in public]))


def members(kind):
    """What a class of ours defines, without what it takes from another public class."""
    public = {value for _, value in exported()} - {kind}
    bases = [base for base in kind.__mro__ if base.__module__.startswith("convexreg")]
    inherited = {name for base in bases if base in public for name in dir(base)}
    names = {name for base in bases for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(n for n in names - inherited if n[0] != "_" and not n.endswith("_request"))


def interface():
    for name, value in [*exported(), *((f"<{kind.__name__}>", kind) for kind in RETURNED)]:
        made_by_us = value in RETURNED or value.__name__ in RESULTS or name.startswith("errors.")
        yield name if made_by_us else name + signature(value)
        for member in members(value) if inspect.isclass(value) else ():
            found = getattr(value, member, None)
            yield f"{name}.{member}{signature(found) if inspect.isfunction(found) else ''}"


def test_names_and_signatures_are_as_pinned():
    assert list(interface()) == (HERE / "public_interface.txt").read_text("utf-8").splitlines()


def test_every_public_name_has_a_docstring_and_is_in_the_reference():
    reference = (HERE.parent / "docs" / "reference.md").read_text("utf-8")
    for name, value in exported():
        short = name.split(".")[-1]
        assert value.__doc__ and not value.__doc__.startswith(f"{short}("), name
        assert re.search(rf"`{short}[`(]", reference), name


if __name__ == "__main__":
    print("\n".join(interface()))
