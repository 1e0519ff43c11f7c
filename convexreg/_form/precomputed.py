"""A precomputed kernel, as a kernel on row numbers.

This is a reduction too. It acts on the declaration, before there is a form, so it lives with the
binder: X is the Gram matrix, the rows become their numbers, and the kernel looks entries up.
"""

from dataclasses import replace

from convexreg._data.schema import Sample, Schema
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg.kernels.base import Kernel
from convexreg.kernels.given import Lookup, Precomputed
from convexreg.kernels.hull import KernelSet
from convexreg.offsets.expansion import Expansion


def accepts(kernel: Kernel | KernelSet) -> bool:
    return isinstance(kernel, Precomputed)


def apply(gram: Matrix, kept: Array, counts: Array) -> tuple[Kernel, Sample]:
    """The kernel, and the sample of the ``kept`` rows' numbers."""
    return Lookup(dense(gram)), Sample(Schema(1), kept[:, None] * 1.0, counts[kept])


def invert(function: Expansion) -> Expansion:
    """The fitted function, as one of a new row's kernel values against the training rows."""
    terms = tuple(replace(term, kernel=Precomputed()) for term in function.terms)
    return replace(function, terms=terms)
