"""A file of an older version opens whole, and saves again as the current version."""

import json
from pathlib import Path

import numpy as np
import pytest

from convexreg import kernels, load, save
from convexreg._model_files import archive, codec, kinds
from convexreg._model_files.fields import NUMBER, Kind
from tests._model_files.specimens import INPUTS

OLD = sorted(Path(__file__).with_name("version1").glob("*.model"))


def assert_kept(old, new, old_arrays, new_arrays):
    if isinstance(old, dict) and old["kind"] == "array":
        np.testing.assert_array_equal(old_arrays[old["file"]], new_arrays[new["file"]])
    elif isinstance(old, dict) and old["kind"] == "dict":
        now = {json.dumps(key): value for key, value in new["items"]}
        for key, value in old["items"]:
            assert_kept(value, now[json.dumps(key)], old_arrays, new_arrays)
    elif isinstance(old, dict) and old["kind"] in ("table.number", "table.category"):
        assert new["kind"] == f"estimator.{old['kind']}"
        assert all(new[field] == old[field] for field in old.keys() - {"kind"})
    elif isinstance(old, dict):
        for field in old:
            assert_kept(old[field], new[field], old_arrays, new_arrays)
    elif isinstance(old, list):
        for before, after in zip(old, new, strict=True):
            assert_kept(before, after, old_arrays, new_arrays)
    else:
        assert old == new


@pytest.mark.parametrize("path", OLD, ids=lambda path: path.stem)
def test_version_1_loses_nothing_on_the_way_to_the_current_version(path, tmp_path):
    save(load(path), tmp_path / "m")
    with path.open("rb") as first, (tmp_path / "m").open("rb") as second:
        old, old_arrays, old_version = archive.read(first, path)
        new, new_arrays, new_version = archive.read(second, path)
    assert (old_version, new_version) == (1, archive.VERSION)
    assert_kept(old, new, old_arrays, new_arrays)
    rows = INPUTS[json.loads(path.with_suffix(".json").read_text())["inputs"]]
    assert np.array_equal(load(tmp_path / "m").predict(rows), load(path).predict(rows))


def test_a_later_field_is_filled_in_for_older_files_only(monkeypatch):
    later = {
        "gamma": NUMBER.since(2, before=lambda old: 1 / old["degree"]),
        "coef0": NUMBER.since(2, before=3.0),
    }
    kind = Kind("grown", kernels.Polynomial, degree=NUMBER, **later)
    monkeypatch.setattr(kinds, "named", lambda name: kind)
    tree = {"kind": "grown", "degree": 4}
    assert codec.decode(tree, {}, 1) == kernels.Polynomial(4, gamma=0.25, coef0=3.0)
    with pytest.raises(archive.Damaged, match="must have the fields"):
        codec.decode(tree, {}, 3)
