"""A fitted function and its certificate, checked on loading so that predicting cannot fail."""

import numpy as np

from convexreg._data.schema import Schema
from convexreg._formulas.partials import HIGHEST_ORDER, Partial
from convexreg._gram.sites import Boxes, Sites, Term
from convexreg._model_files.archive import require
from convexreg._model_files.fields import (
    ANYTHING,
    COLUMN,
    FLAG,
    LABEL,
    NONE,
    NUMBER,
    POINTS,
    POSITION,
    REAL,
    TEXT,
    Kind,
    Unsaved,
    counts,
    floats,
    instance,
    pair,
    several,
    whole,
)
from convexreg._model_files.kinds.declarations import KERNEL, SPACE
from convexreg._runtime.memory import require_memory
from convexreg.certificate import Certificate
from convexreg.constraints.base import Constraint
from convexreg.constraints.guarantees import Guarantee
from convexreg.kernels import Nystrom, Precomputed, Spline
from convexreg.kernels.base import Kernel, OnColumns
from convexreg.model import Model, contents
from convexreg.offsets.expansion import Expansion, SharedExpansion
from convexreg.offsets.spaces import Eigenfunctions, Space, Span

_ORDER = whole(0, HIGHEST_ORDER)
_FUNCTION = {
    "terms": several(instance(Term, "a term"), least=1),
    "space": SPACE,
    "offset": floats(2),
}


def _check_schema(columns: Schema) -> None:
    require_memory(8.0 * columns.width, "One row for this model", "Check the file")
    names = columns.names
    require(names is None or len(set(names)) == len(names) == columns.width, "names ≠ columns")
    require(all(column < columns.width for column, _ in columns.levels), "levels of no column")


def _check_term(part: Term) -> None:
    require(len(part.sites) == len(part.coef), "sites and coefficients differ in number")


def _check_boxes(boxes: Boxes) -> None:
    require(boxes.points.shape == boxes.half_widths.shape, "centres and widths differ in shape")
    require((boxes.half_widths >= 0).all(), "a box has a negative width")


def _check_expansion(function: Expansion) -> None:
    size, outputs = function.offset.shape
    require(size == function.space.size, "the offset's basis and coefficients differ in size")
    require(0 < outputs <= 10**6, "the number of outputs is out of range")
    term_outputs = getattr(function, "outputs", [np.arange(outputs)] * len(function.terms))
    for part, own in zip(function.terms, term_outputs, strict=True):
        require(part.coef.shape[1] == len(own) and (own < outputs).all(), "a term fits no outputs")


def _check_guarantee(proved: Guarantee) -> None:
    ends = pair(NUMBER, NUMBER)
    box = {} if proved.box is None else proved.box
    require(isinstance(box, dict) and all(map(ends.accepts, box.values())), "a box is malformed")
    require(all(map(COLUMN.accepts, box)), "a box names no column")


def _check_model(fitted: Model) -> None:
    schema, function, several, shift = contents(fitted)
    width = schema.width
    for column in (column for proved in fitted.guarantees for column in proved.box or ()):
        require(column in (schema.names or range(width)), "a guarantee is about no column")
    require(several or function.offset.shape[1] == 1, "one output is stated, of several")
    require(not shift or len(function.terms[0].sites), "a ball has no centre")
    with np.errstate(all="ignore"):
        _try_space(function.space, width)
        for part in function.terms:
            if isinstance(part.kernel, Precomputed):
                rows = part.sites.points
                plain = isinstance(rows, np.ndarray) and rows.shape[1] == 1
                require(plain and ((rows >= 0) & (rows < width)).all(), "no such training row")
                require(not part.sites.partial.order and not shift, "no features")
            else:
                _try_term(part, width)


def _try_space(space: Space, width: int) -> None:
    """Raise ``Damaged`` if the offset reads a column that rows of this width do not have.

    Kernel eigenfunctions are checked by ``_try_term``, which evaluates them at one centre.
    """
    if isinstance(space, Span):
        for part in space.parts:
            _try_space(part, width)
    elif isinstance(space, Eigenfunctions):
        _try_term(Term(space.kernel, Sites(space.centres), space.mixing), width)
    else:
        require(max(space.columns_read(width), default=0) < width, "the offset reads no column")


class _PartialKind(Kind):
    """A derivative along one column is stored as two numbers, and a mixed one as two sequences."""

    def take_apart(self, partial: Partial) -> dict[str, object]:
        if len(partial.columns) > 1:
            return super().take_apart(partial)
        return {"column": partial.column, "order": partial.order}


def _check_partial(partial: Partial) -> None:
    require(len(partial.columns) == len(partial.orders), "columns and orders differ in number")
    require(partial.order <= HIGHEST_ORDER, "a derivative's order is too high")
    in_order = len(partial.columns) == 1 or partial == Partial.of(partial.listed)
    require(in_order, "a mixed derivative is malformed")


def _try_term(part: Term, width: int) -> None:
    """Evaluate a term at one point. That tests any kernel's arrays, with no check of its own."""
    points = part.sites.points
    require(
        points.shape[1] == width > max(part.sites.partial.columns), "sites differ from X in width"
    )
    require(_is_bound(part.kernel), "a kernel is not fitted")
    if len(part.sites):
        values = Sites(points[:1]).apply(part.kernel, part.sites, part.coef)
        shapes = values.shape, part.kernel.diagonal(points[:1]).shape
        require(shapes == ((1, part.coef.shape[1]), (1,)), "a kernel is malformed")


def _is_bound(kernel: Kernel) -> bool:
    """Whether nothing in the kernel is still to be filled in from the data."""
    return not any(
        isinstance(part, Nystrom | Precomputed | Spline)
        or getattr(part, "gamma", 1.0) is None
        or (isinstance(part, OnColumns) and any(isinstance(c, str) for c in part.columns))
        for part in kernel.subkernels()
    )


# fmt: off
KINDS = [
    Kind("model", Model, _check_model,
         schema=instance(Schema, "a schema").held_in("_schema"),
         function=instance(Expansion, "an expansion").held_in("_function"),
         several=FLAG.held_in("_several"),
         certificate=instance(Certificate, "a certificate") | NONE,
         diagonal_shift=NUMBER.held_in("_diagonal_shift"),
         guarantees=several(instance(Guarantee, "a guarantee")).since(2, before=())),
    Kind("schema", Schema, _check_schema, width=whole(1), names=several(TEXT) | NONE,
         levels=several(pair(POSITION, several(LABEL))),
         unread=several(POSITION).since(2, before=())),
    Kind("expansion", Expansion, _check_expansion, **_FUNCTION),
    Kind("shared_expansion", SharedExpansion, _check_expansion, **_FUNCTION,
         outputs=several(counts(1))),
    Kind("term", Term, _check_term, kernel=KERNEL, sites=instance(Sites, "sites"), coef=floats(2)),
    Kind("sites", Sites, points=POINTS, partial=instance(Partial, "a partial")),
    Kind("boxes", Boxes, _check_boxes, points=floats(2), half_widths=floats(2)),
    _PartialKind("partial", Partial, _check_partial,
                 column=(POSITION | several(POSITION, least=1)).held_in("columns"),
                 order=(_ORDER | several(_ORDER, least=1)).held_in("orders")),
    Kind("certificate", Certificate, optimal=FLAG, primal=REAL, dual=REAL, gap=REAL,
         relative_gap=REAL, error_bound=REAL, subgradient_residual=REAL, representer_residual=REAL,
         offset_residual=REAL, constraint_residual=REAL, rigorous=FLAG, tol=REAL, note=TEXT),
    Kind("guarantee", Guarantee, _check_guarantee, constraint=instance(Constraint, "a constraint"),
         column=COLUMN | NONE, box=ANYTHING, points=POINTS | NONE, multiplier_points=NONE,
         holds=FLAG),
    Kind("unsaved", Unsaved, description=TEXT),
]
# fmt: on
