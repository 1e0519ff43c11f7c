"""The families of random problems. In each, a seed decides the whole case.

A proof costs a tenth of an independent solve, so most cases are ones that ``prove`` can referee.
"""

from dataclasses import replace

from tests.stress import cases
from tests.stress.cases import Menu, draw
from tests.stress.messes import mess_up

ANYTHING = Menu(losses=list(cases.LOSSES), mess=mess_up)
PROVABLE = replace(
    ANYTHING,
    losses=[name for name in cases.LOSSES if name != "custom"],
    kernels=[*cases.PROVABLE_KERNELS, "gaussian", "gaussian", "linear", "scales"],
    constraints=["none"] * 9 + ["max_norm"],
    solvers=["auto"] * 16 + ["native"] * 2 + ["closed_form", "clarabel"],
)


def _hundreds_to_thousands(rng):
    """200 to 3,000 rows. The work grows as their square, so one case in five passes 1,000."""
    return int(200 * 15 ** (rng.random() ** 2.4))


LARGE = replace(
    PROVABLE,
    solvers=["auto"],
    quirks=["none"] * 6 + ["one class", "constant column", "duplicates", "ties"],
    rows=_hundreds_to_thousands,
    columns=lambda rng: rng.choice([2, 3, 4, 6, 10]),
)
#: Kernels of low rank, for which an independent solve is quick, with what ``prove`` refuses.
LARGE_UNPROVABLE = replace(
    LARGE,
    kernels=["curve", "additive", "linear", "nystrom", "nystrom", "spline"],
    constraints=cases.CONSTRAINTS[9:],
    rows=lambda rng: rng.integers(200, 300),
)


def small(seed):
    return draw(seed, ANYTHING if seed % 13 == 0 else PROVABLE)


def large(seed):
    return draw(seed, LARGE_UNPROVABLE if seed % 13 == 0 else LARGE)


#: "wide" is the whole range of declarations on tidy data.
FAMILIES = {"small": small, "large": large, "wide": draw}
