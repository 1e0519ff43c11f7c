"""Each way out that a message offers is tried, and no file is lost."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.core

from convexreg import load, save
from convexreg.cli import main
from convexreg.cli.commands import plan_and_data
from convexreg.cli.options import Options
from convexreg.estimators import KernelClassifier
from tests._tables.test_formats import write_workbook
from tests.cli.test_commands import frame, run  # noqa: F401

# ruff: noqa: F811

FIT = "fit t --target y -C 1 -o m"
ORDER = "x,y\n" + "".join(f"0{n}/02/2024,{n / 2}\n" for n in range(1, 7))


def column(*cells):
    return "x,y\n" + "".join(f"{cell},{n / 2}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("content", "ways_out"),
    [
        (ORDER, ["--day-first", "--month-first"]),
        ("x;y\n1.200;1\n3.400;2\n", ["--decimal point", "--decimal comma"]),
        (column(1, 2, 3, "lost"), ["--text 'x'", "--missing 'lost' | --drop-incomplete"]),
        (column(*[f"2024-01-1{n}" for n in range(5)], "today"), ["--text 'x'"]),
        (column(1, 2, ""), ["--drop-incomplete"]),
        ("x,z,y\n1,,1\n2,,2\n", ["--ignore 'z'"]),
        (
            "x,z,y\n" + "".join(f"{n},p{n},{n % 2}\n" for n in range(30)),
            ["--ignore 'z'", "--text 'z'"],
        ),
        ("x,y\n1,1\n2,2\n3,1\n4,3\n5,none yet\n", ["--task classification"]),
        ("x y\n1 2\n3 4\n", ["--separator ' '"]),
        (column("é", "a").encode("cp1252"), ["--encoding cp1252"]),
        (column("é", "a").encode("utf-16"), ["--encoding utf-16"]),
    ],
    ids=range(11),
)
def test_a_refused_file_is_read_with_each_flag_that_is_offered(run, content, ways_out):
    """The steps of a way out are divided by a bar, and each is offered by the message before it."""
    Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
    for way_out in ways_out:
        line = FIT
        for step in way_out.split(" | "):
            assert step in run(line, 2)
            line += f" {step}"
        run(line)


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ("--target cst", "Did you mean 'cost'", "--target cost"),
        ("--ignore age,kind", "Repeat the option", "--ignore age --ignore kind"),
        ("--ignore age --ignore kind --ignore site", "no input column", "--ignore age"),
        ("--target kind --task regression", "Check --target", "--target age --task regression"),
        ("--task classification", "Check --target", "--target kind --task classification"),
        ("--target kind --increasing age", "Drop --increasing", "--target kind"),
        ("--increasing site", "among those: 'age'", "--increasing age"),
        ("--separator ,,", "one character", "--separator ,"),
        ("--encoding ansi-ish", "--encoding cp1252", "--encoding cp1252"),
        ("--sheet 1", "Leave --sheet out", ""),
        ("--network ridge", "rls", "--network rls"),
        ("--network rls --epsilon 1", "--network svr", "--network svr --epsilon 1"),
        ("--network svr --task classification", "Leave --task out", "--network svr"),
        ("--network rls --filter tikhonov", "Give one", "--network rls"),
        ("--nu 0.3", "Leave one of them out", ""),
        ("--degree 2", "--kernel polynomial", "--degree 2 --kernel polynomial"),
        ("--kernel linear --gamma 1", "Leave --gamma out", "--kernel linear"),
        ("--kernel learned --rank 9", "Leave one of them out", "--rank 9"),
        ("--quantiles 10,90", "0.1,0.5,0.9", "--quantiles 0.1,0.5,0.9"),
        ("--cv 41", "40 folds at most", "--cv 2 --kernel linear"),
        ("--auto", "Leave one of them out", ""),
    ],
)
def test_refused_options_work_as_they_are_advised(run, frame, wrong, advice, mended):
    frame.to_csv("t", index=False)
    line = "fit t --target cost -C 1 -o m"
    assert advice in run(f"{line} {wrong}", 2)
    run(f"{line} {mended}")


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ("--filter tikhonov --cv 2 --target cost", "GCV", "--filter tikhonov --target cost"),
        ("--network one_class_svm --cv 2", "give --nu", "--network one_class_svm --nu 0.2"),
        (
            "--network one_class_svm --target cost",
            "--ignore",
            "--network one_class_svm --ignore cost",
        ),
        ("--auto --network svr --target cost", "gamma", "--auto --network gamma --target cost"),
        (
            "--auto --network ls_svm --task classification",
            "Leave --network",
            "--auto --target site",
        ),
        ("-C 1", "--target: 'age'", "-C 1 --target age"),
    ],
)
def test_refused_models_work_as_they_are_advised(run, wrong, advice, mended):
    assert advice in run(f"fit cost.csv -o m {wrong}", 2)
    run(f"fit cost.csv -o m {mended}")


DAYS = pd.date_range("2024-01-01", periods=14)


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ("", "a header row", column(1, 2)),
        ("x,y\n", "Add rows", column(1, 2)),
        ("x,y\n1,\n2,\n", "no value in 'y'", column(1, 2)),
        ("x,x,y\n1,2,3\n2,1,4\n", "Rename all but one", "x,z,y\n1,2,3\n2,1,4\n"),
        (column("a", "b,c", "a"), "quoting any", column("a", '"b,c"', "a")),
        (column("a", '"5" b', '"c', "a"), "Close the quote", column("a", '"5"" b"', '"c"', "a")),
        ("x,y\nr1,5,1\nr2,6,2\n", "write.csv", '"","x","y"\n"r1",5,1\n"r2",6,2\n'),
        (column(1, 2, 3, "word " * 20), "Correct that cell", column(1, 2, 3, 4)),
        (column(*range(9), *(f"{n} CR" for n in range(6))), "in one way", column(*range(-6, 9))),
        (column(*DAYS.strftime("%y-%m-%d")), "as 2024-01-31", column(*DAYS.date)),
        (column(*DAYS.date).replace("x,y", "y,x"), "as a number", column(*range(14))),
        ("1 1:2 1:3\n-1 1:1\n", "Keep one", "1 1:2\n-1 1:1\n"),
        ("1,2 1:2\n2 1:1\n", "a file for each label", "1 1:2\n0 1:1\n"),
    ],
    ids=range(13),
)
def test_a_refused_file_is_read_once_it_is_mended_as_advised(run, wrong, advice, mended):
    line = FIT.replace("--target y", "") if "1:2" in wrong else FIT
    Path("t").write_text(wrong)
    assert advice in run(line, 2)
    Path("t").write_text(mended)
    run(line)


def test_advice_about_new_rows_works(run, frame):
    Path("train").write_text("1 1:2\n-1 1:1\n")
    Path("wider").write_text("1 1:2 7:1\n-1 1:1\n")
    run("fit train -o m")
    assert "--drop-incomplete" in run("predict m wider", 2)
    assert run("predict m wider --drop-incomplete").split() == ["label", '""', "-1"]
    run("fit cost.csv --network one_class_svm -o m")
    assert "Use predict" in run("score m cost.csv", 2)
    run("predict m cost.csv")
    save(KernelClassifier().fit(frame[["age"]], frame.kind), "m")
    assert "--target: 'age'" in run("score m kind.csv", 2)
    run("score m kind.csv --target kind")


def test_a_header_in_doubt_is_settled_either_way(run):
    Path("t").write_text("1,2\n3,4\n5,7\n")
    line = "fit t --target 2 -C 1 -o m --json"
    for flag, rows in (("--header", 2), ("--no-header", 3)):
        assert f" {flag}" in run(line, 2)
        assert json.loads(run(f"{line} {flag}"))["rows"] == rows


def test_the_order_of_dates_is_kept_in_the_model_until_another_is_stated(run):
    Path("t").write_text(ORDER)
    assert "read '01/02/2024' in 'x' as 2024-02-01" in run(f"{FIT} --day-first")
    Path("iso").write_text("x\n2024-02-03\n2024-02-13\n")
    expected = run("predict m iso")
    Path("new").write_text("x\n03/02/2024\n")
    assert run("predict m new").split()[1] == expected.split()[1]
    Path("new").write_text("x\n02/03/2024\n02/13/2024\n")
    assert "--month-first" in run("predict m new", 2)
    assert run("predict m new --month-first") == expected


def test_a_sheet_is_found_or_asked_for(run):
    rows = [["x", "y"], *([n, n / 2] for n in range(8))]
    write_workbook("t", prices=[["a", "b"], [1, 2]], train=rows)
    assert "read the sheet 'train'" in run(FIT)
    write_workbook("t", train=rows, test=rows[:4])
    assert "--sheet: 'train', 'test'" in run(FIT, 2)
    for sheet, count in (("TEST", 3), ("1", 8)):
        assert json.loads(run(f"{FIT} --sheet {sheet} --json"))["rows"] == count
    assert "one of 'train', 'test'" in run(f"{FIT} --sheet other", 2)
    assert "Leave --sheet out" in run("fit cost.csv --target cost --sheet 1 -o m", 2)


@pytest.mark.parametrize(
    ("name", "cells", "task", "other"),
    [
        ("visits", range(8), "regression", "classification"),
        ("Class", range(8), "classification", "regression"),
        ("visits", range(2), "classification", "regression"),
        ("visits", ["01", "02", "03"], "classification", None),
        ("price", [f"${n}" for n in range(8)], "regression", None),
        ("price", np.arange(258) / 7, "regression", None),
        ("price", range(258), "regression", None),
    ],
)
def test_the_task_is_stated_and_the_other_is_offered_only_if_it_works(
    frame, name, cells, task, other
):
    pd.DataFrame({name: np.resize(cells, 300), "x": range(300)}).to_csv("t", index=False)
    data = plan_and_data(Options(Path("t"), target=name))[1]
    assert data.task == task
    assert re.findall(r"--task (\w+)", " ".join(data.notes)) == ([other] if other else [])
    if other:
        assert plan_and_data(Options(Path("t"), target=name, task=other))[1].task == other


def test_a_stray_among_many_values_is_not_offered_classes_or_categories(run):
    values = [*np.arange(40) / 7, "lost"]
    for table in ({"x": values, "y": range(41)}, {"x": range(41), "y": values}):
        pd.DataFrame(table).to_csv("t", index=False)
        assert re.findall(r"--\w+", run("fit t --target y -o m", 2)) == ["--missing"]
        run("fit t --target y --missing lost -o m")


def test_what_a_stated_model_lacks_the_tuned_one_has(run, frame):
    frame.assign(age=frame.age.mask(frame.index == 2)).to_csv("t", index=False)
    assert "no model options takes gaps" in run("fit t --target kind -C 1 -o m", 2)
    run("fit t --target kind -o m")
    run("predict m t --probabilities")
    assert "--auto, in place of the model's options" in run("fit cost.csv --target cost -C 1 -o m")
    assert "--auto in place of" in run("predict m cost.csv --interval 0.9", 2)
    assert "--" not in run("predict m cost.csv --probabilities", 2)
    run("fit cost.csv --target cost --auto -o m")
    run("predict m cost.csv --interval 0.9")


def test_a_sparse_file_is_offered_the_search_that_takes_it(run):
    Path("t").write_text("".join(f"{n % 2} 1:{n % 2 + n / 20} 5000:1\n" for n in range(12)))
    assert "--cv 5, in place of" in run("fit t -o m")
    assert "--cv 5" in run("fit t --auto -o m", 2)
    run("fit t --cv 5 -o m")


def test_advice_about_memory_is_in_the_shells_terms(run, monkeypatch):
    x = np.random.default_rng(0).normal(size=(2500, 3))
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 2]}).to_csv("t", index=False)
    monkeypatch.setenv("CONVEXREG_MEMORY_GB", "0.0001")
    message = run(FIT, 5)
    assert "CONVEXREG_MEMORY_GB" in message and "--rank" not in message
    monkeypatch.setenv("CONVEXREG_MEMORY_GB", "0.1")
    line = "fit t --target y --filter cut_off --lam 0.01 --gamma 0.01 -o m"
    assert "Pass --rank 1000, which fits a Nyström model, or raise" in run(line, 5)
    run(f"{line} --rank 1000")
    monkeypatch.setenv("CONVEXREG_MEMORY_GB", "0.02")
    assert "GB. Use fewer rows, or" in run("fit t --target y --kernel learned -o m", 5)


def test_a_far_target_is_named_by_its_line(frame, capsys):
    frame.assign(cost=frame.cost.mask(frame.index == 5, 1e7)).to_csv("t", index=False)
    for options, warned in (("", True), ("--quantiles 0.5", False)):
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(f"fit t --target cost -o m {options}"))
        out, err = capsys.readouterr()
        assert bool(re.search(r"Row 7 is left out.*--quantiles 0\.5", err)) == warned
        assert ("far off" in out) == warned


def test_an_unused_column_may_hold_anything(run, frame):
    frame.assign(who=[f"p{n}" for n in range(40)]).to_csv("t", index=False)
    run("fit t --target cost -o m")
    assert np.isfinite(load("m").predict(frame.assign(who="new"))).all()


def test_a_file_of_another_kind_is_replaced_only_by_force(run, frame):
    fit = "fit cost.csv --target cost -C 1 -o"
    run(f"{fit} m")
    run(f"{fit} other")
    run("fit kind.csv --target kind -C 1 -o other")
    run("predict m cost.csv -o out.csv")
    run("predict m cost.csv -o out.csv")
    frame[["cost"]].round(2).to_csv("truth.csv", index=False)
    write_workbook("book", s=[[1]])
    Path("notes").write_bytes(b"\xff\0")
    predict = "predict m cost.csv -o"
    refused = [(fit, name) for name in ("kind.csv", "out.csv", "book")]
    refused += [(predict, name) for name in ("other", "truth.csv", "notes")]
    for command, name in refused:
        before = Path(name).read_bytes()
        assert "--force" in run(f"{command} {name}", 2)
        assert Path(name).read_bytes() == before
        run(f"{command} {name} --force")
        assert Path(name).read_bytes() != before


def test_an_input_is_never_replaced_and_csv_gets_no_other_formats_name(run):
    run("fit kind.csv --target kind --network logistic -o m")
    os.link("kind.csv", "same.csv")
    for name in ("m", "kind.csv", "same.csv"):
        assert "overwrite an input" in run(f"predict m kind.csv -o {name} --force", 2)
    assert "Name the file out.csv" in run("predict m kind.csv -o out.xlsx", 2)
    for options in ("", "--probabilities", ""):
        run(f"predict m kind.csv -o out.csv {options}")


def test_on_windows_a_question_mark_is_taken_as_typed(frame, monkeypatch):
    class Windows:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    Path("t").write_text(column("a", "b", "a", "?"))
    monkeypatch.setattr(typer.core, "os", Windows())
    monkeypatch.setattr(sys, "argv", shlex.split(f"convexreg {FIT} --missing ? --drop-incomplete"))
    with pytest.raises(SystemExit, match="0"):
        main()
    assert load("m").estimator.n_features_in_ == 2
