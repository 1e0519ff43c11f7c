"""The classes of a classifier's y."""

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from convexreg._runtime.arrays import Array


def is_discrete(y: Array) -> bool:
    """Whether an array holds booleans, integers, strings, or floats that are small integers."""
    if y.dtype.kind == "f":
        return bool((np.abs(y) < 2**15).all() and (np.rint(y) == y).all())
    return y.dtype.kind in "biuU"


def find_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them.

    scikit-learn's check sorts y twice, and Python's strings sort slowly. On a data frame's labels
    that took a fifth of a fit, so the check is skipped where it would have nothing to say.
    """
    labels = y.tolist() if y.dtype == object else []
    texts = set(map(type, labels)) == {str}
    discrete = texts or is_discrete(y)
    if not discrete:
        check_classification_targets(y)
    if texts:
        index_of = {label: index for index, label in enumerate(sorted(set(labels)))}
        classes = np.array(list(index_of), dtype=object)
        indices = np.fromiter(map(index_of.__getitem__, labels), np.intp, len(y))
    else:
        classes = np.unique(y)
        indices = classes.searchsorted(y)
    if discrete and 2 * len(classes) > len(y):  # The check warns that y may be continuous.
        check_classification_targets(y)
    return classes, indices
