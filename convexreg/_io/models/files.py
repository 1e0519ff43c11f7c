"""Saving and loading models."""

import os
from pathlib import Path
from typing import Any

from convexreg._io.models import archive, codec, kinds
from convexreg._runtime.arrays import Array
from convexreg.errors import InputError, TooLargeError
from convexreg.model import Model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a solution, a spectral fit, a ``Model`` or a fitted estimator to one file.

    The file holds arrays and JSON, never code. A save that fails leaves the old file whole.

    >>> save(solution, "svm.model")
    >>> load("svm.model").predict(X_new)
    """
    target = _path(path)
    if isinstance(getattr(model, "model", None), Model):
        model = model.model
    if not kinds.predicts(model):
        raise InputError(
            "save(model, path) takes a solution, a spectral fit, a Model or one of convexreg's "
            f"own estimators, got {type(model).__name__}. Solve a problem first. Of a search, "
            "save best_estimator_. A pipeline needs its other steps too: use joblib.dump."
        )
    arrays: dict[str, Array] = {}
    try:
        tree = codec.encode(model, arrays)
        codec.decode(tree, arrays, archive.VERSION)  # What would not load is never written.
    except codec.Unsavable as error:
        raise InputError(kinds.refusal(error.args[0])) from None
    except (archive.Damaged, RecursionError) as error:
        raise InputError(f"This model is past what a model file can hold: {error}.") from None
    archive.write(target, tree, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file. No code runs, and the predictions are those of the saved model.

    A solution or a spectral fit comes back as a ``Model``, an estimator as itself, and the result
    of ``convexreg fit`` as a ``TableModel``. A damaged, foreign or newer file is an ``InputError``.

    >>> load("svm.model").predict(X_new)
    """
    source = _path(path)
    with source.open("rb") as file:
        try:
            tree, arrays, version = archive.read(file, source)
        except (InputError, TooLargeError):
            raise
        except Exception as error:  # zipfile, json and numpy each have many ways to object.
            raise _damaged(source, error) from error
    try:
        model = codec.decode(tree, arrays, version)
        archive.require(kinds.predicts(model), "it holds no model")
    except TooLargeError:
        raise
    except Exception as error:
        raise _damaged(source, error) from error
    return model


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, got {type(path).__name__}.")
    return Path(path)


def _damaged(path: Path, error: Exception) -> InputError:
    cause = str(error).rstrip(".")[:300] or type(error).__name__
    return InputError(f"{path} is damaged or cut short: {cause}. Copy it or save it again.")
