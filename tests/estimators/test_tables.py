"""The table estimators, as an analyst would use them."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from convexreg import load, plot, save
from convexreg._data.cells import Context
from convexreg.errors import InputError
from convexreg.estimators import TableClassifier, TableRegressor
from convexreg.estimators._table import fitting
from convexreg.estimators._table.inputs import learn_column


def messy(rows, seed):
    random = np.random.default_rng(seed)
    days, income = random.integers(0, 1000, rows), np.exp(10 + 1.5 * random.normal(size=rows))
    frame = pd.DataFrame(
        {
            "income": income,
            "tiny": 1e-12 * random.uniform(-1, 1, rows),
            "town": random.choice(["Ayr", "Ely", None], rows),
            "member": random.random(rows) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D"),
            "constant": 3.0,
            "id": [f"row {seed}-{i}" for i in range(rows)],
        }
    )
    gap = random.random(rows) < 0.1
    mean = np.log(income) / 2 + np.where(gap, -1, np.sin(2e12 * frame.tiny)) + days / 500
    mean += 1.0 * (frame.town == "Ely") - frame.member
    frame.loc[gap, "tiny"] = np.nan
    return frame, mean.to_numpy(), mean.to_numpy() + 0.2 * random.normal(size=rows)


FRAME, MEAN, Y = messy(200, 0)
NEW, NEW_MEAN, NEW_Y = messy(600, 1)


@pytest.fixture(scope="module")
def joint():
    return TableRegressor().fit(FRAME, Y)


@pytest.fixture(scope="module")
def additive():
    return TableRegressor(terms="additive").fit(FRAME, Y)


def rmse(values, expected):
    return np.sqrt(np.mean((values - expected) ** 2))


@parametrize_with_checks([TableRegressor(), TableClassifier()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_a_messy_table_needs_no_settings(joint, additive):
    assert rmse(additive.predict(NEW), NEW_MEAN) < 0.1
    assert rmse(joint.predict(NEW), NEW_MEAN) < 0.2
    for model in (joint, additive):
        lower, upper = model.predict_interval(NEW)
        assert 0.85 < np.mean((lower <= NEW_Y) & (upper >= NEW_Y)) < 0.95
        mean, errors = model.predict(NEW, return_std=True)
        assert np.mean(np.abs(mean - NEW_MEAN) < 1.96 * errors) > 0.85
        assert model.certificate_.optimal and model.guarantees_ == ()


def test_the_summary_shows_each_choice(joint, additive):
    lines = {line.split()[0]: line for line in additive.summary().splitlines() if line}
    assert "tails compressed" in lines["income"] and "gaps marked" in lines["tiny"]
    assert "3 categories" in lines["town"] and "date" in lines["joined"]
    assert "constant" in lines["constant"] and "no value occurs twice" in lines["id"]
    freedoms = [float(lines[name].split()[-1]) for name in FRAME.columns[:5]]
    assert 1 + sum(freedoms) == pytest.approx(float(lines["degrees"].split()[-1]), abs=0.3)
    assert "REML on 200 rows" in joint.summary() and "relevance" in joint.summary()


@pytest.mark.parametrize(
    ("shape", "kernel"), [(np.sin, "Gaussian"), (lambda x: np.abs(np.sin(x)) ** 0.5, "Matérn 3/2")]
)
def test_the_criterion_chooses_the_smoothness(shape, kernel):
    x = np.linspace(0, 20, 200)[:, None]
    y = shape(x[:, 0]) + 0.02 * np.random.default_rng(0).normal(size=200)
    assert kernel in TableRegressor().fit(x, y).summary()


def test_effects_are_in_the_columns_own_units(additive):
    income, town, joined = map(additive.effects, ("income", "town", "joined"))
    expected = (np.log(income.income) - np.log(FRAME.income).mean()) / 2
    inner = income.income.between(*FRAME.income.quantile([0.05, 0.95]))
    assert np.abs(income.effect - expected)[inner].max() < 0.12
    assert (income.lower < income.effect).all() and (income.effect < income.upper).all()
    assert town.town.tolist()[:2] == ["Ayr", "Ely"]
    assert town.effect[1] - town.effect[0] == pytest.approx(1, abs=0.1)
    assert joined.joined.iloc[[0, -1]].tolist() == [FRAME.joined.min(), FRAME.joined.max()]
    assert additive.effects(("tiny", "town")).shape == (90, 5)


def test_plot_has_a_panel_for_each_term():
    model = TableRegressor(terms=["town", "joined", ("income", "tiny")]).fit(FRAME[:80], Y[:80])
    axes = plot.effects(model, ax=Figure().subplots(1, 3))
    assert [ax.get_xlabel() for ax in axes] == ["town", "joined", "income"]
    assert axes[1].lines[0].get_ydata() == pytest.approx(model.effects("joined").effect)
    axes[0].figure.canvas.draw()


def test_new_rows_may_be_odd(joint):
    odd = NEW[:3].assign(town="Wick", income=[np.nan, -5.0, 1e300], joined=pd.NaT, extra=1)
    with pytest.warns(UserWarning, match="'Wick'"):
        assert np.isfinite(joint.predict(odd[odd.columns[::-1]], return_std=True)).all()
        assert np.isfinite(joint.predict_interval(odd)).all()
    as_text = NEW[:3].assign(joined=NEW.joined[:3].dt.strftime("%Y-%m-%d"))
    assert joint.predict(as_text) == pytest.approx(joint.predict(NEW[:3]))
    for wrong in ({"income": "a lot"}, {"joined": 5.0}, {"tiny": np.inf}):
        with pytest.raises(InputError, match=f"Row 0 of column '{min(wrong)}'"):
            joint.predict(NEW[:3].assign(**wrong))


DAYS = np.arange(30)
DATES = np.datetime64("2020-01-01") + DAYS


@pytest.mark.parametrize(
    ("cells", "treatment"),
    [
        (pd.array([*DAYS, None], dtype="Int64"), "number, gaps marked"),
        ([True, False, None] * 5, "number, gaps marked"),
        ([*map(str, DAYS), "?"], "number, gaps marked"),
        ([*DAYS, 1e9], "number, tails compressed"),
        ([f"0{day}" for day in DAYS] * 2, "30 categories"),
        (pd.Categorical([3, 1, 2] * 2), "3 categories"),
        (["a", 1, 2.5, "", (1, 2)] * 2, "5 categories, one for gaps"),
        (DATES.astype(str), "date, cycles of the week"),
        ([datetime.date(2020, 1, 1 + day) for day in range(9)], "date"),
        (pd.to_datetime(DATES).tz_localize("Asia/Tokyo"), "date, cycles of the week"),
        (pd.period_range("2020-01", periods=20, freq="M"), "date, cycles of the year"),
        (pd.date_range("2020", periods=99, freq="h"), "date, cycles of the day"),
        (pd.date_range("1990", periods=30, freq="YS"), "date"),
        (pd.Categorical([3, 1, 2] * 2, ordered=True), "3 categories, ordered"),
        (pd.to_timedelta(DAYS, unit="h"), "duration"),
        ([None, np.nan], "unused: empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kinds_of_column(cells, treatment):
    cells = pd.Series(cells)
    column = learn_column("a", cells, np.ones(len(cells)), Context())
    assert column.treatment() == treatment
    encoded = column.encode(cells, Context()).features
    assert np.isfinite(encoded).all()
    assert len(np.unique(encoded, axis=0)) == (cells.nunique(dropna=False) if column.width else 1)


@pytest.mark.parametrize("trained", [["7", "8", "A"], pd.Categorical([7, 8, 9])], ids=str)
@pytest.mark.parametrize("new", [[8, 7, 5], [8.0, 7.0, None], ["8", "7", "None"]], ids=str)
def test_a_code_is_the_same_as_text_and_as_a_number(trained, new):
    column = learn_column("a", pd.Series(trained).repeat(2), np.ones(6), Context())
    assert column.encode(pd.Series(new), Context()).features.tolist() == [
        [0, 1, 0],
        [1, 0, 0],
        [0, 0, 0],
    ]


AMOUNTS = np.arange(900, 2400, 50)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "column",
    [
        pd.Series([f"${amount:,}" for amount in AMOUNTS], dtype="category"),
        pd.Series([f"{amount:05}" for amount in AMOUNTS]),
        pd.Series([f"town {amount}" for amount in AMOUNTS]),
    ],
)
def test_declared_categories_codes_and_names_raise_no_alarm(column):
    assert learn_column("x", pd.concat([column, column]), np.ones(60), Context()).width == 30


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e100, 1e100), min_size=2, max_size=30, unique=True))
def test_any_numbers_keep_their_order(values):
    cells = pd.Series(sorted(values))
    encoded = (
        learn_column(0, cells, np.ones(len(cells)), Context())
        .encode(cells, Context())
        .features[:, 0]
    )
    assert (np.diff(encoded) >= 0).all() and 1 < np.ptp(encoded) < 20


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber", "absolute"])
def test_other_losses(loss):
    random, logged = np.random.default_rng(0), loss in ("poisson", "gamma")
    means = [np.exp(each / 2) if logged else each for each in (MEAN, NEW_MEAN)]
    draw = {"poisson": random.poisson, "gamma": lambda mean: random.gamma(20, mean / 20)}
    y, new_y = map(draw.get(loss, lambda m: m + 0.1 * random.standard_cauchy(len(m))), means)
    model = TableRegressor(loss=loss, terms="additive").fit(FRAME, y)
    assert np.median(np.abs(model.predict(NEW) / means[1] - 1)) < 0.06
    lower, upper = model.predict_interval(NEW, 0.8)
    assert 0.73 < np.mean((lower <= new_y) & (new_y <= upper)) < 0.87
    assert model.effects("town").lower.isna().all() != logged and loss in model.summary()
    if not logged:
        with pytest.raises(InputError, match="predict_interval"):
            model.predict(NEW, return_std=True)


@pytest.mark.parametrize("terms", ["joint", "additive"])
def test_monotone_for_every_real_value(terms):
    model = TableRegressor(terms=terms, increasing=["tiny"], decreasing=["member"])
    model.fit(FRAME[:100], Y[:100])
    values = np.concatenate([[-1e300], np.linspace(-2e-12, 2e-12, 2001), [1e300]])
    predicted = model.predict(NEW.iloc[[0] * 2003].assign(tiny=values))
    assert np.diff(predicted).min() > -1e-9 and np.ptp(predicted) > 1
    assert predicted[0] == pytest.approx(predicted[400], abs=1e-12)
    assert [g.constraint.column for g in model.guarantees_ if g.holds] == ["tiny", "member"]
    assert "unconstrained" in model.summary()


def test_a_large_table_moves_to_nystrom(monkeypatch):
    monkeypatch.setattr(fitting, "_EXACT_ROWS", 100)
    monkeypatch.setattr(fitting, "_RANK", 80)
    model = TableRegressor().fit(FRAME, Y)
    lower, upper = model.predict_interval(NEW)
    assert "80 Nyström centres" in model.summary()
    assert 0.83 < np.mean((lower <= NEW_Y) & (upper >= NEW_Y)) < 0.97


def test_classes():
    X, places = load_iris(return_X_y=True, as_frame=True)
    y = np.array(["setosa", "versicolor", "virginica"])[places]
    model = TableClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.93 and model.certificate_.optimal
    petals = model.effects("petal width (cm)").groupby("class").effect
    assert petals.last()["virginica"] > 0 > petals.last()["setosa"]
    plain, weighted = (
        TableClassifier(class_weight=each).fit(X[50:], y[50:]).predict_proba(X[50:])[:, 1].mean()
        for each in (None, {"virginica": 10})
    )
    assert weighted > plain + 0.03
    with pytest.raises(InputError, match="two classes"):
        TableClassifier(increasing=[0]).fit(X, y)


def test_files_keep_predictions_and_uncertainty(additive, tmp_path):
    save(additive, tmp_path / "table.model")
    for model in (load(tmp_path / "table.model"), pickle.loads(pickle.dumps(additive))):
        np.testing.assert_allclose(model.predict_interval(NEW), additive.predict_interval(NEW))
        assert model.summary() == additive.summary()


def test_a_table_that_says_nothing_gives_the_mean():
    model = TableRegressor().fit([[1, "a"]] * 4, [1, 2, 3, 6])
    assert model.predict([[5, "b"]]) == pytest.approx(3) and "no column varies" in model.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "loss must be"),
        ({"terms": "both"}, "terms must be"),
        ({"terms": ["age"]}, "no column 'age'"),
        ({"increasing": ["town"]}, "categories"),
        ({"increasing": ["income"], "decreasing": [0]}, "Choose one"),
        ({"increasing": ["income"], "terms": [("income", "tiny")]}, "term of its own"),
        ({"loss": "gamma"}, "row 7"),
        ({"quantile": 0.9}, 'needs loss="quantile"'),
        ({"loss": "quantile", "quantile": 90}, "quantile"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_refusals_leave_it_unfitted(options, message):
    model = TableRegressor(**options)
    with pytest.raises(InputError, match=message):
        model.fit(FRAME, np.where(np.arange(200) == 7, 0, Y))
    with pytest.raises(NotFittedError):
        model.predict(FRAME)


def test_a_target_may_be_written_as_money():
    x, prices = np.arange(12.0)[:, None], 1000 * np.arange(5, 17) + np.arange(12) % 3
    written = pd.Series([f"£{price:,}" if price % 2 else price for price in prices])
    model = TableRegressor().fit(x, written)
    assert model.predict(x) == pytest.approx(prices, abs=5)
    assert model.score(x, written) == model.score(x, prices)
    for cell, message in {"ask": "'ask'", "": "missing in row 3"}.items():
        with pytest.raises(InputError, match=message):
            TableRegressor().fit(x, written.mask(written.index == 3, cell))
