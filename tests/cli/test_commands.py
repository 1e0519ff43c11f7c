import csv
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from convexreg import kernels, load, networks, offsets, save
from convexreg.cli import main
from convexreg.estimators import KernelClassifier
from tests.test_docs import assert_same_output

PAGE = Path(__file__).parents[2] / "docs" / "command-line.md"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(0, 80, 40), "site": ["n", "s"] * 20})
    table["cost"] = 1000 + 30 * table.age + rng.normal(0, 300, 40)
    table["kind"] = np.array(["low", "mid", "top"])[(table.age // 27).astype(int)]
    table.drop(columns="kind").to_csv("cost.csv", index=False)
    table.drop(columns="cost").to_csv("kind.csv", index=False)
    return table


@pytest.fixture
def run(capsys, frame):
    def command(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return err if status in (2, 5) else out

    return command


def cells(text):
    return list(csv.reader(io.StringIO(text)))


def test_classifier_is_an_svc_on_the_encoded_table(run, frame):
    found = json.loads(run("fit kind.csv --target KIND -o m --json"))
    assert (found["task"], found["certified"]) == ("classification", True)
    age = (frame.age - frame.age.mean()) / frame.age.std(ddof=0)
    X = np.column_stack([age, frame.site == "n", frame.site == "s"])
    expected = SVC(tol=1e-8).fit(X, frame.kind).predict(X).tolist()
    frame[["cost", "site", "age"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    for data in ("kind.csv", "new.csv"):
        assert run(f"predict m {data}").split() == ["kind", *expected]
    assert load("m").predict(frame).tolist() == expected


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--network svr --epsilon 50 -C 10",
        "--network rls --lam 0.001 --kernel laplacian",
        "--cv 3",
        "--kernel learned --lam 0.01",
        "--kernel spline",
        "--kernel polynomial --degree 2 --offset linear",
        "--kernel matern --rank 15",
        "--filter nu_method --lam 0.01",
        "--kernel linear --no-standardize",
    ],
)
def test_regressions_predict_in_the_targets_units(run, frame, options):
    run(f"fit cost.csv --target cost -o m {options}")
    predicted = np.array(cells(run("predict m cost.csv"))[1:], float)[:, 0]
    assert np.std(predicted - 1000 - 30 * frame.age) < 250
    assert np.array_equal(load("m").predict(frame), predicted)


@pytest.mark.parametrize(
    "options", ["--cv 3", "--filter tikhonov --lam 1e-3", "--network logistic"]
)
def test_other_classifiers(run, frame, options):
    run(f"fit kind.csv --target kind -o m {options}")
    assert np.mean(load("m").predict(frame) == frame.kind) > 0.8


def test_monotone_quantiles(run, frame):
    run("fit cost.csv --target cost -o m --quantiles 0.9,0.1 --increasing Age --gamma 5 -C 10")
    assert run("predict m cost.csv").startswith("cost_q0.1,cost_q0.9\n")
    grid = pd.DataFrame({"age": np.linspace(frame.age.min(), frame.age.max(), 999), "site": "s"})
    assert np.diff(load("m").predict(grid), axis=0).min() > -1e-4
    assert np.diff(load("m").predict(frame), axis=1).min() > -1e-4


@pytest.mark.parametrize(
    "options", ["cost.csv --target cost", "two.csv --target old", "cost.csv --target cost --cv 2"]
)
def test_the_report_gives_a_shapes_interval_in_the_tables_units(run, frame, options):
    frame[["site", "age"]].assign(old=frame.age > 40).to_csv("two.csv", index=False)
    found = json.loads(run(f"fit {options} --increasing age -o m --json"))
    ends = pytest.approx([frame.age.min(), frame.age.max()])
    assert found["guarantees"] == [
        {"constraint": "Increasing", "column": "age", "interval": ends, "holds": True}
    ]


def test_the_report_tells_an_interval_from_the_training_rows(run, frame):
    line = "fit cost.csv --target cost -o m --quantiles 0.1,0.9"
    whole = f"in 'age' holds everywhere on [{frame.age.min():.6g}, {frame.age.max():.6g}]"
    shown = run(f"{line} --increasing age")
    assert f"Increasing {whole}" in shown
    assert "NonCrossing holds at the training rows only" in shown
    assert f"NonCrossing {whole}" in run(f"{line} --ignore site")
    Path("t.svm").write_text("".join(f"{x / 7} 1:{x % 3} 2:{x}\n" for x in range(12)))
    assert "'2' holds everywhere on [0, 11]" in run("fit t.svm --increasing 2 -o m")


def test_one_class(run):
    run("fit cost.csv --network one_class_svm --nu 0.2 -o m")
    assert 0 < run("predict m cost.csv").count("outlier") <= 8


def test_labels_stay_text(run):
    labels = ["007", "NA", "1e3", "=1+1", 'a,"b"', "-"]
    rows = pd.DataFrame({"x": np.repeat(range(6), 3), "=y": np.repeat(labels, 3)})
    rows.to_csv("t.csv", index=False)
    run("fit t.csv --target =y --task classification -C 100 -o m")
    written = run("predict m t.csv").splitlines()
    assert written[0] == '"\'=y"'
    assert written[1::3] == ['"007"', '"NA"', '"1e3"', '"\'=1+1"', '"a,""b"""', '"-"']
    assert cells(run("predict m t.csv --verbatim"))[1::3] == [[label] for label in labels]


def test_predict_names_faults_or_leaves_their_rows_empty(run):
    run("fit kind.csv --target kind -o m")
    for content, message in [
        ("age,site\n5,n\n,s\n", "row 3, column 'age': the value is missing"),
        ("age,site\n5,w\n", "row 2, column 'site': 'w' is not among"),
        ("age\n5\n", "no input column 'site'"),
        ("1 1:5\n", "LIBSVM"),
    ]:
        Path("new.csv").write_text(content)
        assert message in run("predict m new.csv", status=2)
    for content, expected in [("5,n\n,s\n5,w\n75,s\n", ["low", "", "", "top"]), ("", [])]:
        Path("new.csv").write_text("age,site\n" + content)
        assert cells(run("predict m new.csv --drop-incomplete"))[1:] == [[c] for c in expected]


@pytest.mark.parametrize("last", [3, 5000])
def test_libsvm_with_fewer_features_or_no_labels(run, last):
    Path("train").write_text(f"+1 1:2 {last}:1\n+1 1:3\n-1 1:-2 2:1\n-1 1:-3\n")
    Path("test").write_text("1:3\n1:-3\n")
    run("fit train -o m")
    assert run("predict m test") == "label\n+1\n-1\n"
    assert load("m").predict([[3], [-3]]).tolist() == [1, -1]
    Path("test").write_text("1 1:3 6000:1\n")
    assert "row 1, column '6000'" in run("predict m test", status=2)


def test_check(run):
    Path("t.csv").write_text("x,y\n-1,a\n1,b\n")
    (found,) = json.loads(run("check t.csv --target y --kernel linear -C 0.1 --json"))["problems"]
    assert found["uniqueness"]["offset_range"] == [pytest.approx([-0.8, 0.8])]
    assert {"native", "clarabel"} <= {row["solver"] for row in found["solvers"]["rows"]}
    separable = "t.csv --target y --network logistic --offset linear"
    assert "there is no minimizer" in run(f"check {separable}", status=4)
    run(f"fit {separable} -o m", status=4)
    assert run("check kind.csv --target kind").count("Uniqueness") == 3


def test_an_uncertified_fit_is_saved_and_has_its_own_status(run):
    assert "NOT proved" in run("fit cost.csv --target cost -o m --lam 1e-20", status=3)
    assert not load("m").certificate.optimal


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv --target y -o m", "No such file"),
        ("fit cost.csv -o m", "--target"),
        ("fit cost.csv --target cost -o cost.csv", "overwrite"),
        ("fit cost.csv --target cost -o no/m", "folder"),
        ("fit cost.csv --target cost -o m --lam -1", "positive"),
        ("fit cost.csv --target cost -o m --cv 3 --lam 1", "--lam does not go with --cv"),
        ("fit cost.csv --target cost -o m --increasing site", "holds numbers"),
        ("fit cost.csv --target cost -o m --quantiles 50", "between 0 and 1"),
        ("fit kind.csv --target kind -o m --network svr", "row 2, column 'kind'"),
        ("predict cost.csv cost.csv", "not a convexreg model"),
    ],
)
def test_mistakes_get_a_message(run, line, message):
    assert message in run(line, status=2)
    assert not Path("m").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "convexreg", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in done.stdout
    assert not re.search(r"\b(numpy|scipy|pandas|sklearn|cvxpy)\b", done.stderr)


def test_the_manuals_commands_print_what_it_shows(run):
    page = PAGE.read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    examples = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", page, re.DOTALL)
    assert examples
    for lines, shown in examples:
        printed = "".join(run(line.removeprefix("convexreg ")) for line in lines.splitlines())
        if shown:
            assert_same_output(printed, shown)


def test_models_saved_from_python_predict_too(run, frame):
    inputs = frame[["site", "age"]]
    classifier = KernelClassifier(offset=offsets.Groups("site")).fit(inputs, frame.kind)
    save(classifier, "m")
    assert run("predict m kind.csv").split()[1:] == classifier.predict(inputs).tolist()
    targets = np.column_stack([frame.cost, frame.age])
    solution = networks.rls(frame.age.to_numpy(), targets, kernel=kernels.Linear(), lam=1).solve()
    save(solution, "m")
    for content in ("x\n3\n", "0 1:3\n"):
        Path("new").write_text(content)
        header, row = cells(run("predict m new"))
        assert header == ["prediction_1", "prediction_2"]
        assert np.array(row, float) == pytest.approx(solution.predict([[3]])[0])
    assert "1 unnamed columns" in run("predict m kind.csv", status=2)


def test_cross_validation_of_quantiles_beats_a_flat_fit(run):
    line = "fit cost.csv --target cost --ignore site --quantiles 0.25,0.75 -o m --json"
    tuned, flat = (json.loads(run(f"{line} {rest}")) for rest in ("--cv 3", "-C 0.01"))
    assert tuned["certified"] and tuned["cv_score"] > flat["training_score"]["d2_pinball"]
    assert "--C does not go with --cv" in run(f"{line} --cv 3 -C 1", 2)


def test_a_missing_value_in_a_lone_column_keeps_its_row(run):
    run("fit cost.csv --target cost --ignore site -o m")
    pd.DataFrame({"age": [20.0, np.nan, 40.0]}).to_csv("new.csv", index=False)
    assert "row 3, column 'age'" in run("predict m new.csv", 2)
    rows = cells(run("predict m new.csv --drop-incomplete"))
    assert [bool(cell) for (cell,) in rows[1:]] == [True, False, True]


def test_columns_in_a_list_get_the_way_out(run):
    assert "Repeat the option" in run("fit kind.csv --target kind --ignore age,site -o m", 2)
