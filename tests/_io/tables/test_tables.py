import gzip

import numpy as np
import pytest

from convexreg import memory_budget
from convexreg.cli.data import prepare
from convexreg.cli.options import Options
from convexreg.errors import InputError, TooLargeError

CLEAN = "size,site,mass,kind\n1.5,n,1200,a\n-2.25,s,3400.5,b\n3,n,50,a\n4,s,7,b\n"
MATRIX = [[1.5, 1, 0, 1200], [-2.25, 0, 1, 3400.5], [3, 1, 0, 50], [4, 0, 1, 7]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def prepared(tmp_path):
    def run(content, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"target": "kind", "standardize": False} | options
        return prepare(Options(path, **options), options.get("task"))

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1200", "1.200").replace("3400", "3.400"),
        CLEAN.replace("3400.5", '"3,400.5"').replace("-", "−"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", " \n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "Survey, 2024, by kind\n\n" + CLEAN,
        "Kind;;;\nMade by;us;;\n" + EUROPEAN,
        CLEAN.replace("kind", " KIND"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(15),
)
def test_tables_as_people_save_them_read_alike(prepared, content):
    data = prepared(content)
    assert data.X.tolist() == MATRIX
    assert (data.y.tolist(), data.target.labels) == ([0, 1, 0, 1], ("a", "b"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3400.5", "#DIV/0!"), "row 3, column 'mass': '#DIV/0!' is not a number"),
        (CLEAN.replace("3400.5", "inf"), "row 3, column 'mass'"),
        (CLEAN.replace("3400.5", "1e999"), "row 3, column 'mass': '1e999' is too large"),
        ("Title\n\n" + CLEAN.replace("50,a", "NA,a"), "row 6, column 'mass'.*--drop-incomplete"),
        (CLEAN.replace(",s,7", ",,7"), "row 5, column 'site': the value is missing"),
        (CLEAN.replace("1200", '"1,200"'), "row 2, column 'mass'.*--decimal"),
        ("x;kind\n1.200;a\n3.400;b\n", "row 2, column 'x'.*--decimal"),
        ("x,kind\n12%,a\n30%,b\n", "row 2, column 'x': '12%' is not a number"),
        (CLEAN.replace("1.5", "1,5"), "row 2: the header names 4 columns"),
        (CLEAN.replace(",b\n3", ',"b\n3'), "row 3: a quoted cell"),
        (CLEAN.replace("site", "size"), "2 columns named 'size'"),
        (CLEAN.replace("kind", "kinds"), "Did you mean 'kinds'"),
        (CLEAN.replace(",b", ",a"), "two classes"),
        ("id,kind\n" + "".join(f"p{n},{n % 2}\n" for n in range(30)), "--ignore 'id'"),
        (CLEAN.replace(",n,", ",é,").encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ("1,2\n3,4\n", "no header"),
        ("x,kind\n", "no complete row"),
        ("", "empty"),
        ("1 1:2\n-1 1:x\n", "row 2: '1:x'"),
    ],
    ids=range(21),
)
def test_faults_are_named(prepared, content, message):
    with pytest.raises(InputError, match=message):
        prepared(content)


def test_each_way_out_works(prepared):
    assert prepared(CLEAN.encode("utf-16"), encoding="utf-16").X.tolist() == MATRIX
    assert prepared(CLEAN.replace("1200", '"1,200"'), decimal="point").X.tolist() == MATRIX
    assert prepared(CLEAN.replace(",", " "), separator=" ").X.tolist() == MATRIX
    data = prepared(CLEAN.replace("50,a", "lost,a"), missing=["lost"], drop_incomplete=True)
    assert (data.dropped_rows, len(data.X)) == ([4], 3)
    assert prepared(CLEAN, text=["MASS"], ignore=["site"]).inputs.width == 5


def test_numbers_are_standardized(prepared):
    numbers = prepared(CLEAN, standardize=True).X[:, [0, 3]]
    np.testing.assert_allclose([numbers.mean(0), numbers.std(0)], [[0, 0], [1, 1]], atol=1e-15)


@pytest.mark.parametrize(
    ("targets", "task"),
    [([0.5, 2], "classification"), ([1, 2, 3], "classification"), ([1, 2, 3.5], "regression")],
)
def test_task_follows_the_target(prepared, targets, task):
    assert prepared("x,kind\n" + "".join(f"1,{t}\n" for t in targets * 4)).task == task


def test_libsvm_with_either_first_index(prepared):
    for content in ("+1 1:2 3:4 # a note\n-1\n1 2:5\n", "+1 0:2 2:4\n-1\n1 1:5\n"):
        data = prepared(content, target=None)
        assert data.X.tolist() == [[2, 0, 4], [0, 0, 0], [0, 5, 0]]
        assert (data.y.tolist(), data.target.labels) == ([1, 0, 1], ("-1", "+1"))


def test_a_file_past_the_budget_is_refused(prepared):
    with memory_budget(0.01), pytest.raises(TooLargeError):
        prepared(gzip.compress(b"1,2\n" * 10**6))


def test_likely_slips_in_text_are_noted_and_accents_are_one_spelling(prepared):
    notes = prepared(CLEAN + "5,N,1,a\n6,NA,1,b\n").notes
    assert [note.split(" in ")[0] for note in notes] == [
        "only one row has 'N', 'NA'",
        "kept 'NA'",
        "kept 'n', 'N'",
    ]
    assert prepared("x,kind\n1,\u00e9\n2,e\u0301\n3,a\n").y.tolist() == [1, 1, 0]
