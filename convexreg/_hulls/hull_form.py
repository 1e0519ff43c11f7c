"""The normal form of a bound hull: its subsets, and how their weightings make a member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from convexreg._data.schema import Sample
from convexreg._gram.sites import Sites
from convexreg._hulls.base_kernels import Continuum, Listed, Weighting
from convexreg._hulls.membership import decompose
from convexreg._hulls.mixture import Mixture
from convexreg._hulls.searched import Searched
from convexreg._hulls.subsets import Subset, Weightings, total_weight
from convexreg._hulls.task_kernel import TaskKernel, TaskMixture
from convexreg._hulls.width_curve import Widths
from convexreg._hulls.widths import Metric, as_width
from convexreg._runtime.arrays import Array, require_instance
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel
from convexreg.kernels.family import BoundFamily
from convexreg.kernels.gaussian import Gaussian
from convexreg.kernels.gaussian_hull import WIDEST_RATIO, GaussianHull
from convexreg.kernels.hull import Hull, KernelSet, WithFixed
from convexreg.kernels.task_hull import BoundTaskHull


@dataclass(frozen=True, eq=False)
class HullForm:
    """A hull as a union of ``Subset``s, which is all that solvers and the judge read of it.

    This class serves a single continuum. Its subclasses serve lists, fixed parts and tasks.
    """

    #: The hull as it was declared, with its defaults filled in.
    declared: KernelSet
    subsets: tuple[Subset, ...]

    @staticmethod
    def of(hull: KernelSet) -> "HullForm":
        """The normal form of a hull that is bound to the data."""
        match hull:
            case Hull():
                return _ListForm.of_list(hull)
            case GaussianHull():
                widths = Widths(*hull.gamma_range, Metric(Gaussian, hull.columns))
                return HullForm(hull, (Subset(widths),))
            case BoundFamily():
                return HullForm(hull, (Subset(_family_kernels(hull)),))
            case WithFixed(inner, fixed):
                form = HullForm.of(inner)
                subsets = tuple(subset.plus(fixed) for subset in form.subsets)
                return _FixedForm(hull, subsets, form, fixed)
            case BoundTaskHull():
                return _TaskForm.of_tasks(hull)
        raise TypeError(f"{hull!r} is not bound")

    def assemble(self, weightings: Weightings) -> Kernel:
        """The member with these weightings, which must be ``normalized``."""
        return self.subsets[0].bases.mixture(weightings[0])

    def normalized(self, weightings: Sequence[Weighting]) -> Weightings:
        """The weightings, tidy and scaled so that all their weights add up to 1."""
        factor = 1 / total_weight(weightings)
        pairs = zip(self.subsets, weightings, strict=True)
        return tuple(subset.bases.tidy(weighting.scaled(factor)) for subset, weighting in pairs)

    def first_weightings(self) -> Weightings:
        return self.normalized([subset.start() for subset in self.subsets])

    def first_member(self) -> Kernel:
        """The member with even weights. It stands in for all members when the problem is bound."""
        return self.assemble(self.first_weightings())

    def as_member(self, kernel: Kernel, sample: Sample) -> Kernel:
        """A kernel rebuilt from this hull's base kernels; ``InputError`` unless it is a member."""
        require_instance("kernel", kernel, Kernel, "solution.kernel, or 0.3 * k1 + 0.7 * k2")
        weightings = decompose(self.subsets, kernel.bound_to(sample), sample.schema.width)
        if weightings is None:
            advice = "a sum of the hull's kernels with factors that add up to 1"
            if any(subset.tasks for subset in self.subsets):
                advice = "a copy by dataclasses.replace whose task_matrix is ⪰ 0, of trace ≤ 1"
            raise InputError(
                f"{kernel!r} is not a member of {self.declared!r}. Give solution.kernel, or "
                f"{advice}."
            )
        return self.assemble(weightings)

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        """An upper bound on v'Kv, summed over the columns v of ``coef``, for all members K.

        The rows of ``coef`` follow the sites. The bound may exceed the maximum by ``accuracy``.
        """
        return float(np.max([s.largest_alignment(sites, coef, accuracy) for s in self.subsets]))

    def first_parameters(self) -> list[Array]:
        """For each subset, the parameters of a first guess."""
        return [subset.bases.starts() for subset in self.subsets]

    def kernels_at(self, parameters: Sequence[Array]) -> list[Kernel]:
        """The base kernels with these parameters, each with its subset's fixed part."""
        kernels = []
        for subset, own in zip(self.subsets, parameters, strict=True):
            for base in subset.bases.at(own):
                kernels.append(base if subset.fixed is None else base + subset.fixed)
        return kernels

    def untested_kernels(self) -> list[Kernel]:
        """The kernels whose Gram matrices must be tested for the members to be semidefinite."""
        listed = [[*each.bases.at(each.bases.starts()), each.fixed] for each in self.subsets]
        return list({id(k): k for kernels in listed for k in kernels if k is not None}.values())


@dataclass(frozen=True, eq=False)
class _ListForm(HullForm):
    """The normal form of a ``Hull``: its inner hulls' subsets, then one for all its kernels."""

    entries: tuple[Kernel | HullForm, ...]

    @classmethod
    def of_list(cls, hull: Hull) -> "_ListForm":
        entries = tuple(HullForm.of(k) if isinstance(k, KernelSet) else k for k in hull.kernels)
        subsets = [s for each in entries if isinstance(each, HullForm) for s in each.subsets]
        kernels = tuple(each for each in entries if isinstance(each, Kernel))
        if kernels:
            subsets.append(Subset(Listed(kernels)))
        return cls(hull, tuple(subsets), entries)

    def assemble(self, weightings: Weightings) -> Mixture:
        of_hulls, of_kernels = iter(weightings), iter(weightings[-1].weights)
        components, weights = [], []
        for entry in self.entries:
            if isinstance(entry, Kernel):
                member, weight = entry, next(of_kernels)
            else:
                own = list(islice(of_hulls, len(entry.subsets)))
                weight = total_weight(own)
                member = entry.assemble(entry.normalized(own)) if weight else entry.first_member()
            components.append(member)
            weights.append(weight)
        return Mixture(tuple(components), np.array(weights))


@dataclass(frozen=True, eq=False)
class _FixedForm(HullForm):
    """The normal form of hull + kernel. A member's last component is the fixed kernel."""

    inner: HullForm
    fixed: Kernel

    def assemble(self, weightings: Weightings) -> Mixture:
        learned = self.inner.assemble(weightings)
        if type(learned) is not Mixture:
            learned = Mixture((learned,), np.ones(1))
        return Mixture((*learned.components, self.fixed), np.append(learned.weights, 1.0))


@dataclass(frozen=True, eq=False)
class _TaskForm(HullForm):
    declared: BoundTaskHull
    #: The member that keeps the tasks apart, with equal weights.
    even: TaskKernel

    @classmethod
    def of_tasks(cls, hull: BoundTaskHull) -> "_TaskForm":
        inner = _ListForm.of_list(Hull([hull.kernel]))
        if any(subset.tasks is not None for subset in inner.subsets):
            raise InputError(
                f"{hull!r} has tasks within tasks. Combine the two columns of labels into one, "
                "or put the two TaskHulls side by side in a Hull."
            )
        (member,) = inner.assemble(inner.first_weightings()).components
        if hull.task in member.columns_read(hull.width):
            raise InputError(
                f"The kernel of {hull!r} reads the column of tasks. Give X other columns, and "
                "put each of the kernel's terms on those with .on([...])."
            )
        count = len(hull.codes)
        even = TaskKernel(member, int(hull.task), hull.tasks, hull.codes, np.eye(count) / count)
        # The task matrix multiplies the inner hull's fixed part too.
        bases = (s.bases if s.fixed is None else s.bases.plus(s.fixed) for s in inner.subsets)
        return cls(hull, tuple(Subset(each, even) for each in bases), even)

    def assemble(self, weightings: Weightings) -> Kernel:
        if isinstance(self.declared.kernel, Kernel):
            return self._with(self.declared.kernel, weightings[0].matrices[0])
        components = []
        for subset, weighting in zip(self.subsets, weightings, strict=True):
            for parameter, matrix, weight in zip(*weighting, weighting.weights, strict=True):
                unit = matrix / weight if weight else self.even.task_matrix
                components.append(self._with(subset.bases.kernel(float(parameter)), unit))
        return TaskMixture(tuple(components), np.concatenate([w.weights for w in weightings]))

    def _with(self, kernel: Kernel, matrix: Array) -> TaskKernel:
        return replace(self.even, kernel=kernel, task_matrix=(matrix + matrix.T) / 2)


def _family_kernels(family: BoundFamily) -> Continuum:
    low, high = float(family.low), float(family.high)
    width = as_width(family.bound_kernel(low))
    # Only these classes themselves are known to give that kernel at every t.
    if width and family.make is width[0].kind and high <= WIDEST_RATIO * low:
        return Widths(low, high, width[0])
    return Searched(low, high, family.bound_kernel)
