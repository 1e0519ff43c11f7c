"""Damaged files give a clear error, or something that works. CONVEXREG_FUZZ multiplies the runs."""

import json
import os
import random
from contextlib import suppress

import numpy as np
import pytest

from convexreg import load, save
from convexreg._model_files import archive
from convexreg.cli.commands import plan_and_data
from convexreg.cli.data import read
from convexreg.cli.options import Options
from convexreg.errors import ConvexRegError, InputError
from tests._model_files.specimens import INPUTS, specimens
from tests._model_files.test_format import objects

RUNS = int(os.environ.get("CONVEXREG_FUZZ", 1))
VALUES = [None, True, -1, 0, 1, 2, 7, 10**12, 0.5, "", "a", [], [0], [[]], [99], {}, {"kind": "x"}]
ARRAY_CHANGES = [
    lambda a: a[1:],
    lambda a: a[..., :-1],
    lambda a: a.T,
    lambda a: a.ravel(),
    lambda a: a + 100,
    lambda a: -a,
    lambda a: a * 0,
    lambda a: a.astype(int),
    lambda a: a * np.nan,
]
PIECES = [
    *b',;\t"\n\r :#.-e0\x00\xff',
    b"1e999",
    b"NA",
    b"99999999999:1",
    b"\xef\xbb\xbf",
    b"1,234",
]
TABLES = [
    b"a,site,y\n1.5,n,p\n2,s,q\n-3,n,p\n4e1,s,q\n",
    b'Title\r\n\r\na;site;y\r\n1,5;"n";2\r\n2;s;3,5\r\n7;s;1\r\n',
    b"+1 1:0.5 3:2\n-1 2:1\n+1 1:-1 2:4 # note\n",
]


def test_changed_bytes_never_load_as_another_model(tmp_path):
    rng, path, (_, model) = random.Random(0), tmp_path / "m", specimens()["svdd"]
    save(model, path)
    whole, refused = path.read_bytes(), 0
    for _ in range(200 * RUNS):
        content = bytearray(whole)
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        path.write_bytes(content)
        try:
            assert np.array_equal(load(path).predict(INPUTS["X"]), model.predict(INPUTS["X"]))
        except ConvexRegError:
            refused += 1
    assert refused > 100 * RUNS


@pytest.mark.filterwarnings("ignore")
def test_a_changed_model_is_refused_or_predicts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rng, path, outcomes = random.Random(0), tmp_path / "m", set()
    for inputs, model in specimens().values():
        save(model, path)
        with path.open("rb") as file:
            original, held, _ = archive.read(file, path)
        for _ in range(40 * RUNS):
            tree, arrays = json.loads(json.dumps(original)), dict(held)
            nodes = list(objects(tree))
            if rng.random() < 0.3:
                name = rng.choice(list(arrays))
                arrays[name] = rng.choice(ARRAY_CHANGES)(arrays[name])
            else:
                node, other = rng.choice(nodes), json.loads(json.dumps(rng.choice(nodes)))
                node[rng.choice(list(node))] = other if rng.random() < 0.3 else rng.choice(VALUES)
            archive.write(path, tree, arrays)
            try:
                loaded = load(path)
            except ConvexRegError:
                outcomes.add("refused")
                continue
            with suppress(InputError):  # A renamed column is a fault of the new rows.
                assert len(loaded.predict(INPUTS[inputs])) == len(INPUTS["X"])
                outcomes.add("predicted")
    assert outcomes == {"refused", "predicted"}


def test_a_changed_table_is_refused_or_gives_finite_numbers(tmp_path):
    rng, path, accepted = random.Random(0), tmp_path / "t", 0
    for _ in range(900 * RUNS):
        content = bytearray(table := rng.choice(TABLES))
        for _ in range(rng.randint(1, 4)):
            at, piece = rng.randrange(len(content) + 1), rng.choice([b"", *PIECES])
            content[at : at + rng.randrange(4)] = [piece] if isinstance(piece, int) else piece
        path.write_bytes(content)
        target = None if table is TABLES[2] else "y"
        options = Options(path, target=target, C=1, drop_incomplete=rng.random() < 0.5)
        with suppress(ConvexRegError):
            data = plan_and_data(options)[1]
            assert data.X.shape == (len(data.y), data.inputs.width)
            assert np.isfinite(data.X.sum() + data.y.sum())
            again = read(options.data, options, data.inputs.readers)
            data.inputs.encode(again.take(data.inputs.usable(again, drop=True)))
            accepted += 1
    assert accepted > 50 * RUNS
