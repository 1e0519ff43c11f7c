"""The CVXPY atoms that stand for a function's values and norm until a program is solved.

Each wraps a variable, which holds its ``.value``. CVXPY cannot compile them, so a plain
``cvxpy.Problem`` raises where it would otherwise treat the values as free.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import cvxpy as cp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.index import special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.lin_ops.lin_utils import ID_COUNTER

from convexreg._runtime.arrays import dense
from convexreg.errors import InputError

_MOST_SHOWN = 160


class Placeholder(Atom):
    """An atom for the values or the norm of one scalar ``component`` of ``function``."""

    # In ``series - f(X)``, pandas then leaves the subtraction to CVXPY.
    __pandas_priority__ = 5000

    def __init__(
        self, variable: cp.Variable, function: Any, text: str, request: Any, component: int
    ) -> None:
        self.function = function
        self.text = text
        self.request = request
        self.component = component
        super().__init__(variable)

    def get_data(self) -> list[Any]:
        return [self.function, self.text, self.request, self.component]

    def name(self) -> str:
        return self.text

    def shape_from_args(self) -> tuple[int, ...]:
        return tuple(self.args[0].shape)

    def is_atom_convex(self) -> bool:
        return True

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def numeric(self, values: list[Any]) -> Any:
        return values[0]

    def _grad(self, values: list[Any]) -> list[Any]:
        return list(self.args[0].grad.values())

    def _supports_diffengine(self) -> bool:
        """False sends CVXPY to ``graph_implementation``, whose error gives the way out."""
        return False

    def graph_implementation(self, *arguments: Any) -> NoReturn:
        raise InputError(
            f"{self.text} belongs to an unknown function, which cvxpy.Problem cannot solve for. "
            "Give the same objective and constraints to convexreg.Program."
        )


class Functional(Placeholder):
    """Values, derivatives or integrals, as the ``request`` says. They are affine in f."""

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_concave(self) -> bool:
        return True


class Norm(Placeholder):
    """‖f‖. It is convex and not affine, so CVXPY's rules admit it only where less is better."""

    squared = False

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def is_atom_concave(self) -> bool:
        return False


class NormSquared(Norm):
    """‖f‖²."""

    squared = True


class IdReservation:
    """Unpickling one moves CVXPY's counter of ids past all those in use when it was pickled.

    Each process counts from 1, so new variables could otherwise share ids with unpickled ones.
    """

    def __getstate__(self) -> int:
        return int(ID_COUNTER.count)

    def __setstate__(self, count: int) -> None:
        ID_COUNTER.count = max(ID_COUNTER.count, count)


def placeholders(trees: Iterable[Any]) -> list[Placeholder]:
    """The placeholders in some expressions or constraints, in the order they were made."""
    found = {node.args[0].id: node for node in nodes(trees) if isinstance(node, Placeholder)}
    return [found[number] for number in sorted(found)]


def own_variables(trees: Sequence[Any]) -> list[Any]:
    """The variables that no placeholder holds."""
    held = {atom.args[0].id for atom in placeholders(trees)}
    found = {leaf.id: leaf for tree in trees for leaf in tree.variables()}
    return [leaf for number, leaf in found.items() if number not in held]


def rewritten(trees: Iterable[Any], replacement: Callable[[Any], Any]) -> list[Any]:
    """The trees with each node that has a ``replacement`` other than None replaced.

    Constraints keep their ids, under which solvers report the dual variables.
    """
    done: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) not in done:
            new = replacement(node)
            if new is None:
                old = _children(node)
                args = list(map(visit, old))
                new = node if list(map(id, args)) == list(map(id, old)) else node.copy(args)
            done[id(node)] = new
        return done[id(node)]

    return list(map(visit, trees))


def terms(expression: Any) -> list[Any]:
    """The terms of a sum."""
    return list(expression.args) if isinstance(expression, AddExpression) else [expression]


def brief(tree: Any) -> str:
    """An expression or constraint on one short line, with shapes in place of arrays."""
    is_shape = not isinstance(tree, cp.utilities.Canonical)
    return _cut(repr(tree) if is_shape else spelled(tree))


def spelled(tree: Any) -> str:
    """An expression or constraint in the words that a user writes, not CVXPY's class names."""
    text = str(rewritten([tree], _respelled)[0])
    return text.replace(", None, False)", ")").replace("+ -", "- ").replace("Sum(", "sum(")


def _respelled(node: Any) -> cp.Expression | None:
    """A leaf that prints as the node should, or None if the node prints well."""
    if isinstance(node, cp.Constant | Promote) and not (node.variables() or node.parameters()):
        return cp.Constant(node.value, name=_constant_name(node))
    if isinstance(node, Promote | cp.broadcast_to):
        name = spelled(node.args[0])
    elif isinstance(node, special_index):
        name = f"{spelled(node.args[0])}[<{_sizes(node)}>]"
    elif isinstance(node, Power) and node.p.value == 2:
        name = f"square({spelled(node.args[0])})"
    elif isinstance(node, Pnorm) and node.p == 2 and not node.ndim:
        name = f"norm({spelled(node.args[0])})"
    elif isinstance(node, cp.quad_over_lin) and spelled(node.args[1]) == "1" and not node.ndim:
        name = f"sum_squares({spelled(node.args[0])})"
    else:
        return None
    return cp.Variable(node.shape, name=name)


def _constant_name(node: cp.Expression) -> str:
    name = getattr(node, "_name", None)
    if name:
        return str(name)
    cells = dense(node.value).ravel()
    is_even = cells.size and (cells == cells[0]).all()
    return f"{cells[0]:g}" if is_even else f"<{_sizes(node)}>"


def _sizes(node: cp.Expression) -> str:
    return "×".join(map(str, node.shape))


def _cut(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_SHOWN else text[: _MOST_SHOWN - 3] + "..."


def nodes(trees: Iterable[Any]) -> Iterator[Any]:
    """Each distinct node of some expressions, objectives or constraints."""
    seen = set()
    waiting = list(trees)
    while waiting:
        node = waiting.pop()
        if id(node) not in seen:
            seen.add(id(node))
            waiting += _children(node)
            yield node


def _children(node: Any) -> list[Any]:
    """A node's arguments; none for a nested problem, such as ``partial_optimize`` makes."""
    return [] if isinstance(node, cp.Problem) else list(node.args)
