"""From the user's arrays and declarations to the standard form, and back."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from convexreg._data.schema import Sample, Schema, in_step
from convexreg._form import precomputed
from convexreg._form.declared import Declared
from convexreg._form.form import Form
from convexreg._form.joined_rules import RulePart, join
from convexreg._form.nystrom import ProjectedGram
from convexreg._form.observations import Observations
from convexreg._form.offset_frame import OffsetFrame
from convexreg._form.regularizers import Learned, Tikhonov
from convexreg._form.space import (
    bind_kernel,
    chooses_columns,
    no_features,
    require_no_overflow,
    require_null_space,
)
from convexreg._form.user_functions import Fingerprint, fingerprints_of, gram_noise
from convexreg._form.weights import class_weights, sample_weights
from convexreg._gram.operator import Gram
from convexreg._gram.sites import Sites, Term
from convexreg._hulls.hull_form import HullForm
from convexreg._runtime.arrays import Array, as_floats, require_instance
from convexreg._runtime.blocks import Partitioned
from convexreg._runtime.spans import spans_of
from convexreg._shapes.rule import Setting
from convexreg.certificate import Certificate
from convexreg.constraints.base import Constraint
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel, Zero
from convexreg.kernels.hull import KernelSet
from convexreg.losses import Loss
from convexreg.losses.base import checked_targets
from convexreg.losses.contract import require_sound_dual
from convexreg.model import Model
from convexreg.offsets.declarations import Offset, Sum


@dataclass(frozen=True, eq=False)
class Layout:
    """How the user's arrays map to the form's."""

    schema: Schema
    #: The rows of positive weight, which the form holds, and their numbers among all ``rows``.
    sample: Sample
    kept: Array
    rows: int
    #: Whether the user's arrays have a trailing axis of outputs.
    several: bool
    precomputed: bool
    declared: Declared
    #: For each constraint, where its rules lie among the form's.
    rule_parts: tuple[tuple[RulePart, ...], ...] = ()
    fingerprints: tuple[Fingerprint, ...] = ()

    def shown(self, values: Array) -> Array:
        return values if self.several else values[:, 0]

    def spread(self, values: Array) -> Array:
        """Scatter values from the form's rows to the user's, with 0 in the rows of zero weight."""
        full = np.zeros((self.rows, values.shape[1]))
        full[self.kept] = values
        return self.shown(full)

    def read(self, name: str, values: Any, rows: int, outputs: int) -> Array:
        return read_columns(name, values, (rows, outputs) if self.several else (rows,))

    def model(
        self, form: Form, coef: Array, offset: Array, certificate: Certificate | None = None
    ) -> Model:
        function, shift = form.function(coef, offset), form.observations.diagonal_shift
        if shift and function.terms[0].kernel is not form.kernel:
            # The shift takes K(x, x) from the first term, and Nyström's has the full kernel.
            zero = Term(form.kernel, Sites(function.terms[0].sites.points[:1]), 0 * coef[:1])
            function = replace(function, terms=(zero, *function.terms))
        if self.precomputed:
            function = precomputed.invert(function)
        return Model(self.schema, function, self.several, certificate, shift)


def read_columns(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """Check that a user's array has this shape, and give it as a matrix (rows, outputs)."""
    array = as_floats(name, () if values is None else values)
    rows, outputs = shape[0], math.prod(shape[1:])
    if array.size != rows * outputs or (min(rows, outputs) > 1 and array.shape != shape):
        raise InputError(f"{name} must have shape {shape}, got {array.shape}.")
    return array.reshape(rows, outputs)


def bind(
    X: Any,
    y: Any,
    *,
    loss: Loss,
    kernel: Kernel | KernelSet | None,
    offset: Offset | None,
    sample_weight: Any = None,
    class_weight: Any = None,
    constraints: Sequence[Constraint] = (),
) -> tuple[Form, Layout]:
    """Check a declaration, and fill in all that depends on the data. The form has lam = 1."""
    kernel, offset = Zero() if kernel is None else kernel, Sum() if offset is None else offset
    require_instance("loss", loss, Loss, "losses.Hinge() or losses.Custom(function)")
    examples = "kernels.Gaussian(), kernels.Hull([k1, k2]), kernels.Custom(function) or None"
    require_instance("kernel", kernel, Kernel | KernelSet, examples)
    require_instance("offset", offset, Offset, "offsets.Constant(), or None")
    for constraint in constraints:
        require_instance("Each constraint", constraint, Constraint, "constraints.Increasing(0)")

    streams = kernel.has_centres and loss.has_native_solver and not constraints
    X, y, sample_weight = in_step(X, y, sample_weight)
    schema, matrix = Schema.read(X, in_place=streams, gaps=chooses_columns(kernel))
    rows = int(matrix.shape[0])
    targets, several = checked_targets(loss, y, rows)
    counts = sample_weights(sample_weight, rows)
    weights = counts * _row_factors(class_weight, targets, counts, loss) / counts.sum()
    kept = np.flatnonzero(weights > 0)
    if not kept.size:
        raise InputError("class_weight leaves no row of positive weight. Give a class some weight.")
    # A row of no weight is dropped, whatever its y: a rate over no exposure is not an error.
    targets = loss.read_targets(targets[kept], kept)
    several = several or targets.shape[1] > 1
    is_precomputed = precomputed.accepts(kernel)
    if is_precomputed:
        kernel, sample = precomputed.apply(matrix, kept, counts)
    else:
        if len(kept) < rows:
            matrix = matrix.keep(kept) if isinstance(matrix, Partitioned) else matrix[kept]
        sample = Sample(schema, matrix, counts[kept])

    declared: list[Offset | Constraint] = [offset, *constraints]
    labels = [column for each in declared for column in each.label_columns()]
    chosen = bind_kernel(kernel, sample, labels)
    hull = HullForm.of(chosen) if isinstance(chosen, KernelSet) else None
    member = hull.first_member() if hull else chosen
    bound = offset.bound_to(sample)
    if is_precomputed and (constraints or bound.space.columns_read(1)):
        raise no_features("constraints, or for an offset other than a constant")
    if schema.unread:
        read = member.columns_read(schema.width) | bound.space.columns_read(schema.width)
        schema = schema.reading(read | set(map(schema.position, labels)), X)
        sample = replace(sample, schema=schema)
    gram = (ProjectedGram if member.has_centres else Gram.of)(member, sample.X)
    require_no_overflow(member, gram.norms)
    basis = bound.space.with_targets(bound.space.at(gram.sites), targets)
    frame = OffsetFrame.of(bound, basis, weights[kept])
    require_null_space(member, sample, frame)
    observations = Observations(targets, weights[kept, None], gram, frame)
    form = Form(observations, loss, Learned(Tikhonov(1.0), hull, sample) if hull else Tikhonov(1.0))
    loss.require_sound(form.y)
    if loss.exact_conjugate and not type(loss).__module__.startswith("convexreg."):
        require_sound_dual(loss, form.y)
    setting = Setting(sample, member, bound.space, loss, form.outputs, several)
    form, rule_parts = _with_constraints(form, constraints, setting)
    members = hull.untested_kernels() if hull else [member]
    untested = [each for each in members if not each.normal_form.known_semidefinite()]
    if untested:
        name = "the precomputed kernel" if is_precomputed else ""
        form = form.observing(noise=gram_noise(untested, sample.X, form.constraints, name))
    fingerprints = fingerprints_of(members, bound.space, sample.X)
    as_given = Declared(counts, copy(class_weight), offset)
    layout = Layout(
        schema, sample, kept, rows, several, is_precomputed, as_given, rule_parts, fingerprints
    )
    return form, layout


def _with_constraints(
    form: Form, constraints: Sequence[Constraint], setting: Setting
) -> tuple[Form, tuple[tuple[RulePart, ...], ...]]:
    """The form with the constraints' rules, and where each constraint's rules went."""
    if not constraints:
        return form, ()
    declared = [each.bound_to(setting) for each in constraints]
    groups = [(rule, *rule.companions()) for rule in declared]
    rules, parts = join(list(chain(*groups)))
    form = form.with_constraints(rules)
    _ = form.norms  # Refuses, now, a kernel that lacks the derivatives.
    return form, tuple(tuple(parts[span]) for span in spans_of(map(len, groups)))


def _row_factors(class_weight: Any, targets: Array, counts: Array, loss: Loss) -> Array | float:
    if class_weight is None:
        return 1.0
    if loss.targets == "classes":
        classes, positions = np.unique(targets[:, 0], return_inverse=True)
        totals = np.bincount(positions, counts)
        return class_weights(class_weight, classes.tolist(), totals)[positions]
    if targets.shape[1] != 1 or loss.targets == "none" or (np.abs(targets) != 1).any():
        raise InputError("class_weight needs one column of labels ±1. Use sample_weight instead.")
    if isinstance(class_weight, Mapping) and not set(class_weight) <= {-1, 1}:
        raise InputError(
            f'class_weight must be "balanced" or like {{1: 2.0, -1: 1.0}}, got {class_weight!r}.'
        )
    positions = (targets[:, 0] > 0).astype(int)
    totals = np.bincount(positions, counts, minlength=2)
    return class_weights(class_weight, [-1, 1], totals)[positions]
