"""``fit --auto`` against the table estimators on pandas' reading of the same file."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from convexreg import load, save, svm
from convexreg.estimators import TableClassifier, TableRegressor
from tests.cli.test_commands import frame, run  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def raw(frame):
    table = frame.assign(day=pd.date_range("2024-01-01", periods=40, freq="9D"), empty=np.nan)
    table.loc[[3, 7], "age"], table.loc[[4, 9], "site"], table.loc[5, "day"] = np.nan, None, None
    table.assign(cost=table.cost.mask(table.index == 0)).to_csv("raw.csv", index=False)
    return table


def printed(text):
    return pd.read_csv(io.StringIO(text))


def test_a_raw_table_is_fitted_scored_and_given_intervals(run, raw):
    report = run("fit raw.csv --target cost --ignore kind --auto -o m")
    X = raw.drop(columns=["cost", "kind"])
    expected = TableRegressor().fit(X[1:], raw.cost[1:])
    assert "rows 2" in report and "relevance" in report and "untuned" not in report
    new = X.assign(site=X.site.replace("n", "new"))
    new.iloc[:, ::-1].to_csv("new.csv", index=False, sep=";", decimal=",", na_rep="NA")
    found = printed(run("predict m new.csv --interval 0.8"))
    assert list(found) == ["cost", "cost_lower", "cost_upper"]
    ends = expected.predict_interval(new, 0.8)
    np.testing.assert_allclose(found.T, [expected.predict(new), *ends], rtol=1e-5)
    with pytest.warns(UserWarning, match="'site': 'new' did not occur in training"):
        np.testing.assert_allclose(load("m").predict_interval(new, 0.8), ends, rtol=1e-5)
    scores = json.loads(run("score m raw.csv --json"))
    assert scores["r2"] == pytest.approx(expected.score(X[1:], raw.cost[1:]), rel=1e-5)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"])
def test_dates_are_read_or_refused_and_never_taken_for_categories(run, raw, form):
    raw.to_csv("days.csv", index=False, date_format=form)
    assert "no date like 2024-01-31" in run("fit days.csv --target cost --auto -o m", 2)


def test_dates_with_slashes_are_read_if_the_year_comes_first(run, raw):
    raw[["day", "cost"]].to_csv("days.csv", index=False, date_format="%Y/%m/%d")
    run("fit days.csv --target cost --auto -o m")
    expected = TableRegressor().fit(raw[["day"]], raw.cost).predict(raw[["day"]])
    np.testing.assert_allclose(printed(run("predict m days.csv")).cost, expected, rtol=1e-5)


def test_additive_shapes_probabilities_and_numbers_as_text(run, raw):
    raw.assign(top=raw.cost > 2200, code=np.arange(40) // 2).to_csv("top.csv", index=False)
    options = "--ignore kind --ignore cost --text code --additive --increasing AGE"
    found = json.loads(run(f"fit top.csv --target top {options} -o m --json"))
    assert found["guarantees"] == [
        {"constraint": "Increasing", "column": "age", "interval": ["-inf", "inf"], "holds": True}
    ]
    assert found["certified"] and "20 categories" in found["summary"]
    chances = printed(run("predict m top.csv --probabilities"))
    assert ((chances.probability_True > 0.5) == chances.top).all()
    assert (chances.top == (raw.cost > 2200)).mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-c 3", "--C does not go with --auto"),
        ("--no-standardize", "--no-standardize does not go"),
        ("--network svr", "--network is ls_svm"),
        ("--increasing site", "must be an input that holds numbers"),
    ],
)
def test_what_auto_cannot_honour_is_refused(run, options, message):
    assert message in run(f"fit cost.csv --target cost --auto {options} -o m", 2)


def test_a_table_estimator_saved_from_python_reads_files(run, raw):
    X = raw[["age", "site", "day"]].assign(band=pd.Categorical(raw.cost // 1500))
    save(model := TableClassifier(terms="additive").fit(X, raw.kind), "m")
    X.iloc[:, ::-1].to_csv("new.csv", index=False, na_rep="NA")
    found = printed(run("predict m new.csv --probabilities"))
    assert found.prediction.tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(found.iloc[:, 1:], model.predict_proba(X), atol=1e-9)


def test_a_machine_saved_from_python_matches_columns_by_name(run, frame):
    save(model := svm.SVC().fit(frame[["age", "cost"]], frame.kind), "m")
    frame[["cost", "age"]].to_csv("new.csv", index=False)
    expected = model.predict(frame[["age", "cost"]]).tolist()
    assert run("predict m new.csv").split()[1:] == expected
