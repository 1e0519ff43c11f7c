"""Partial derivatives as values: which columns, and how many times along each."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

#: The highest total order that users may ask for. Far below it, a Gram matrix has lost all digits.
HIGHEST_ORDER = 16


@dataclass(frozen=True, init=False)
class Partial:
    """``Partial(0, 2)`` is ∂²/∂x₀², and ``Partial((0, 1), (1, 2))`` is ∂³/∂x₀∂x₁².

    Order 0 is the value itself. Several columns must be distinct and rising, as ``of`` makes them.
    """

    columns: tuple[int, ...]
    orders: tuple[int, ...]

    def __init__(
        self, columns: int | tuple[int, ...] = 0, orders: int | tuple[int, ...] = 0
    ) -> None:
        object.__setattr__(self, "columns", columns if isinstance(columns, tuple) else (columns,))
        object.__setattr__(self, "orders", orders if isinstance(orders, tuple) else (orders,))

    @classmethod
    def of(cls, columns: Iterable[int]) -> "Partial":
        """One derivative along each listed column. A column may be listed several times."""
        counts = Counter(sorted(columns))
        return cls(tuple(counts), tuple(counts.values())) if counts else VALUE

    @cached_property
    def order(self) -> int:
        return sum(self.orders)

    @property
    def column(self) -> int:
        """The column of a derivative that is not mixed."""
        (column,) = self.columns
        return column

    @cached_property
    def listed(self) -> tuple[int, ...]:
        """Each column as often as it is differentiated: the inverse of ``of``."""
        return tuple(column for column in self.columns for _ in range(self.along(column)))

    def along(self, column: int) -> int:
        """The order along one column."""
        return self.orders[self.columns.index(column)] if column in self.columns else 0

    def within(self, columns: tuple[int, ...]) -> "Partial | None":
        """This derivative of a function of those columns alone, by their positions in the tuple.

        None if it is along another column, where such a function's derivative is 0.
        """
        if self.order <= 0:
            return VALUE
        if not set(self.columns).issubset(columns):
            return None
        if len(self.columns) == 1:
            return Partial(columns.index(self.column), self.order)
        return Partial.of(map(columns.index, self.listed))

    def splits(self) -> Iterator[tuple[int, "Partial", "Partial"]]:
        """The terms of Leibniz's rule: a binomial coefficient, and each factor's derivative."""
        for taken in product(*(range(order + 1) for order in self.orders)):
            first, second = [], []
            for column, order, own in zip(self.columns, self.orders, taken, strict=True):
                first += [column] * own
                second += [column] * (order - own)
            ways = math.prod(map(math.comb, self.orders, taken))
            yield ways, Partial.of(first), Partial.of(second)


VALUE = Partial()
