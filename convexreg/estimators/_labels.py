"""The classes of a classifier's y."""

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from convexreg._runtime.arrays import Array


def find_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them.

    scikit-learn's check sorts y twice, and Python's strings sort slowly. On a data frame's labels
    that took a fifth of a fit, so the check is skipped where it would have nothing to say.
    """
    labels = y.tolist() if y.dtype == object else []
    texts = set(map(type, labels)) == {str}
    if not (plain := texts or y.dtype.kind in "biuU"):
        check_classification_targets(y)
    if texts:
        place_of = {label: place for place, label in enumerate(sorted(set(labels)))}
        classes = np.array(list(place_of), dtype=object)
        places = np.fromiter(map(place_of.__getitem__, labels), np.intp, len(y))
    else:
        classes = np.unique(y)
        places = classes.searchsorted(y)
    if plain and 2 * len(classes) > len(y):  # So many may be a regression's: it warns.
        check_classification_targets(y)
    return classes, places
