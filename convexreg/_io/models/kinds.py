"""Every kind of object that a model file can hold, with the fields that it stores.

These names are the format. Classes may move and attributes may be renamed (``held_in``), but a
name that has been written to a file must load in every later release.
"""

from importlib import import_module
from typing import Any

from convexreg import constraints, kernels, losses, offsets, spectral
from convexreg._data.schema import Schema
from convexreg._io.models import consistency as check
from convexreg._io.models.fields import (
    ANYTHING,
    COLUMN,
    FLAG,
    LABEL,
    NONE,
    NUMBER,
    POINTS,
    POSITION,
    POSITIVE,
    REAL,
    SHARE,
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
from convexreg._io.tables import encoding, table_model
from convexreg.certificate import Certificate
from convexreg.kernels import base
from convexreg.kernels.gaussian_hull import Width
from convexreg.kernels.mixture import Mixture
from convexreg.kernels.nystrom import Projected
from convexreg.kernels.sites import Sites, Term
from convexreg.kernels.spline import AnchoredSpline
from convexreg.kernels.task_hull import TaskKernel
from convexreg.model import Model
from convexreg.offsets import declarations, spaces
from convexreg.offsets.expansion import Expansion, SharedExpansion

KERNEL = instance(kernels.Kernel, "a kernel")
SPACE = instance(spaces.Space, "a space of offsets")
DEGREE = whole(0, check.MOST_DEGREE)
COLUMNS = several(COLUMN, least=1)
_FUNCTION = {
    "terms": several(instance(Term, "a term"), least=1),
    "space": SPACE,
    "offset": floats(2),
}

# fmt: off
_MODELS = [
    Kind("model", Model, check.model,
         schema=instance(Schema, "a schema").held_in("_schema"),
         function=instance(Expansion, "an expansion").held_in("_function"),
         several=FLAG.held_in("_several"),
         certificate=instance(Certificate, "a certificate") | NONE,
         diagonal_shift=NUMBER.held_in("_diagonal_shift")),
    Kind("schema", Schema, check.schema, width=whole(1), names=several(TEXT) | NONE,
         levels=several(pair(POSITION, several(LABEL)))),
    Kind("expansion", Expansion, check.expansion, **_FUNCTION),
    Kind("shared_expansion", SharedExpansion, check.expansion, **_FUNCTION,
         outputs=several(counts(1))),
    Kind("term", Term, check.term, kernel=KERNEL, sites=instance(Sites, "sites"), coef=floats(2)),
    Kind("sites", Sites, points=POINTS, partial=instance(base.Partial, "a partial")),
    Kind("partial", base.Partial, column=POSITION, order=whole(0, 16)),
    Kind("certificate", Certificate, optimal=FLAG, primal=REAL, dual=REAL, gap=REAL,
         relative_gap=REAL, error_bound=REAL, subgradient_residual=REAL, representer_residual=REAL,
         offset_residual=REAL, constraint_residual=REAL, rigorous=FLAG, tol=REAL, note=TEXT),
    Kind("unsaved", Unsaved, description=TEXT),
]
_KERNELS = [
    Kind("kernel.zero", base.Zero),
    Kind("kernel.linear", kernels.Linear),
    Kind("kernel.polynomial", kernels.Polynomial, degree=DEGREE, gamma=NUMBER, coef0=NUMBER),
    Kind("kernel.gaussian", kernels.Gaussian, gamma=NUMBER | NONE),
    Kind("kernel.laplacian", kernels.Laplacian, gamma=NUMBER | NONE),
    Kind("kernel.matern", kernels.Matern, nu=NUMBER, length_scale=NUMBER),
    Kind("kernel.spline", kernels.Spline),
    Kind("kernel.anchored_spline", AnchoredSpline, anchors=floats(2)),
    Kind("kernel.precomputed", kernels.Precomputed),
    Kind("kernel.lookup", kernels.Lookup, matrix=floats(2).held_in("K")),
    Kind("kernel.nystrom", kernels.Nystrom, kernel=KERNEL, rank=whole(1), seed=whole(0, 2**128)),
    Kind("kernel.projected", Projected, kernel=KERNEL, centres=POINTS, rows=counts(1, least=-1),
         factor=floats(2)),
    Kind("kernel.sum", base.Sum, terms=several(KERNEL, least=1)),
    Kind("kernel.product", base.Product, first=KERNEL, second=KERNEL),
    Kind("kernel.scaled", base.Scaled, kernel=KERNEL, factor=NUMBER),
    Kind("kernel.on_columns", base.OnColumns, kernel=KERNEL, columns=COLUMNS),
    Kind("kernel.mixture", Mixture, check.mixture, components=several(KERNEL), weights=floats(1)),
    Kind("kernel.tasks", TaskKernel, check.tasks, kernel=KERNEL, column=POSITION,
         tasks=several(LABEL), codes=floats(1), task_matrix=floats(2)),
    Kind("kernel.grid_width", Width, hull=instance(kernels.GaussianHull, "a hull of Gaussians"),
         share=SHARE),
    Kind("hull.finite", kernels.Hull, kernels=several(KERNEL)),
    Kind("hull.gaussian", kernels.GaussianHull, low=NUMBER | NONE, high=NUMBER | NONE,
         columns=(COLUMNS | NONE).held_in("_columns")),
    Kind("hull.tasks", kernels.TaskHull, kernel=KERNEL, task=COLUMN),
]
_OFFSETS = [
    Kind("space.monomials", spaces.Monomials, check.monomials, columns=several(POSITION),
         exponents=counts(2), centre=floats(1), scale=floats(1)),
    Kind("space.indicators", spaces.Indicators, column=POSITION, levels=floats(1)),
    Kind("space.eigenfunctions", spaces.Eigenfunctions, check.eigenfunctions, kernel=KERNEL,
         centres=POINTS, mixing=floats(2)),
    Kind("space.span", spaces.Span, parts=several(SPACE)),
    Kind("offset.constant", offsets.Constant, penalty=TEXT | NONE),
    Kind("offset.polynomial", offsets.Polynomial, degree=DEGREE, columns=COLUMNS | NONE),
    Kind("offset.groups", offsets.Groups, column=COLUMN),
    Kind("offset.kernel", offsets.Kernel, kernel=KERNEL, rank=whole(1) | NONE),
    Kind("offset.sum", declarations.Sum, terms=several(instance(declarations.Offset, "an offset"))),
]
_DECLARATIONS = [
    Kind("loss.square", losses.Square),
    Kind("loss.absolute", losses.Absolute),
    Kind("loss.epsilon_insensitive", losses.EpsilonInsensitive, epsilon=NUMBER),
    Kind("loss.pinball", losses.Pinball, quantile=NUMBER | several(NUMBER)),
    Kind("loss.huber", losses.Huber, delta=NUMBER),
    Kind("loss.hinge", losses.Hinge),
    Kind("loss.squared_hinge", losses.SquaredHinge),
    Kind("loss.logistic", losses.Logistic),
    Kind("loss.one_class", losses.OneClass),
    Kind("constraint.increasing", constraints.Increasing, column=COLUMN, over=ANYTHING),
    Kind("constraint.decreasing", constraints.Decreasing, column=COLUMN, over=ANYTHING),
    Kind("constraint.convex", constraints.Convex, column=COLUMN, over=ANYTHING),
    Kind("constraint.concave", constraints.Concave, column=COLUMN, over=ANYTHING),
    Kind("constraint.bounded", constraints.Bounded, lower=NUMBER | NONE, upper=NUMBER | NONE,
         over=ANYTHING),
    Kind("constraint.non_crossing", constraints.NonCrossing, over=ANYTHING),
    Kind("constraint.parity", constraints.Parity, column=COLUMN, tolerance=NUMBER),
    Kind("filter.tikhonov", spectral.Tikhonov),
    Kind("filter.iterated_tikhonov", spectral.IteratedTikhonov, order=whole(1)),
    Kind("filter.landweber", spectral.Landweber, decay=NUMBER),
    Kind("filter.nu_method", spectral.NuMethod, nu=NUMBER),
    Kind("filter.cut_off", spectral.CutOff),
]
_TABLES = [
    Kind("table.model", table_model.TableModel, check.table_model,
         inputs=instance(encoding.NamedColumns | encoding.IndexedColumns, "columns")
         .held_in("_inputs"),
         target=instance(table_model.Classes | table_model.Quantity, "a target").held_in("_target"),
         estimator=ANYTHING),
    Kind("table.named_columns", encoding.NamedColumns,
         columns=several(instance(encoding.Number | encoding.Category, "a column"), least=1)),
    Kind("table.indexed_columns", encoding.IndexedColumns, check.indexed_columns,
         first=whole(0, 1), width=whole(1), centre=floats(1) | NONE, scale=floats(1) | NONE),
    Kind("table.number", encoding.Number, name=TEXT, centre=NUMBER, scale=POSITIVE),
    Kind("table.category", encoding.Category, name=TEXT, levels=several(TEXT, least=1)),
    Kind("table.classes", table_model.Classes, name=TEXT, labels=several(TEXT),
         values=several(NUMBER) | NONE),
    Kind("table.quantity", table_model.Quantity, name=TEXT, centre=NUMBER, scale=POSITIVE,
         quantiles=several(NUMBER)),
]
# fmt: on
KINDS = [*_MODELS, *_KERNELS, *_OFFSETS, *_DECLARATIONS, *_TABLES]
_BY_NAME = {kind.name: kind for kind in KINDS}
_BY_CLASS = {kind.cls: kind for kind in KINDS}


def named(name: str) -> Kind | None:
    if name.startswith("estimator."):
        return next((kind for kind in _estimators() if kind.name == name), None)
    return _BY_NAME.get(name)


def of_class(cls: type) -> Kind | None:
    if hasattr(cls, "get_params"):
        return next((kind for kind in _estimators() if kind.cls is cls), None)
    return _BY_CLASS.get(cls)


def predicts(value: Any) -> bool:
    """Whether this is something that a file holds at its top."""
    return hasattr(value, "predict") and of_class(type(value)) is not None


def refusal(value: Any) -> str:
    """Why a model that needs ``value`` to predict cannot be saved, and the way out."""
    if isinstance(value, kernels.Kernel):
        what = "a kernel of your own"
        way_out = "Build it from the built-in kernels, or fit with kernels.Precomputed()"
    elif isinstance(value, spaces.Space):
        what = "your offset's function"
        way_out = "Add its values to X, and use offsets.Polynomial(1, columns=...) on them"
    else:
        what = f"a value of type {type(value).__name__}"
        way_out = "Convert labels and categories to text or numbers, and fit again"
    return f"This model needs {what} to predict, and a model file holds only data. {way_out}."


def _estimators() -> list[Kind]:
    """Imported late, since scikit-learn is slow to import and a plain model does not need it."""
    return import_module("convexreg._io.models.estimator_kinds").KINDS
