"""Binding a kernel and an offset to some points, for ``Problem`` and ``Program`` alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexreg._data.schema import Column, Sample
from convexreg._form.offset_frame import OffsetFrame
from convexreg._runtime.arrays import LARGEST, Array
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel, OnColumns, Zero
from convexreg.kernels.hull import KernelSet


def chooses_columns(kernel: Kernel | KernelSet) -> bool:
    return any(isinstance(part, OnColumns | Zero) for part in kernel.subkernels())


def bind_kernel(kernel: Any, sample: Sample, labels: Sequence[Column]) -> Any:
    """Bind a kernel to the sample.

    If it names no columns, it skips the text columns, provided that all of them are among
    ``labels``: the columns that the offset and the constraints read as groups.
    """
    schema = sample.schema
    text = {position for position, _ in schema.levels}
    on_all_columns = 0 < len(text) < schema.width and not chooses_columns(kernel)
    if on_all_columns and text <= set(map(schema.position, labels)):
        kernel = kernel.on(schema.numeric_positions())
    return kernel.bound_to(sample)


def no_features(purpose: str) -> InputError:
    return InputError(
        f"With kernels.Precomputed(), X has no features for {purpose}. Use "
        "kernels.Lookup(K).on(column), with row numbers in that column."
    )


def require_no_overflow(kernel: Kernel, norms: Array) -> None:
    if not norms.max() < LARGEST**0.5:
        raise InputError(f"{kernel!r} overflows on these rows. Standardize the columns.")


def require_null_space(kernel: Kernel, sample: Sample, frame: OffsetFrame) -> None:
    for values in kernel.normal_form.unpenalized_values(sample.X):
        fit = frame.normals @ np.linalg.lstsq(frame.normals, values)[0]
        if np.abs(fit - values).max() > 1e-6 * np.abs(values).max():
            raise InputError(
                "A spline does not penalize straight lines, so its null space must be in the "
                "offset, unpenalized. Use offset=offsets.Polynomial(1), or one that includes the "
                "spline's columns."
            )
