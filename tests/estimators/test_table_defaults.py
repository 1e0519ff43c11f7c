"""Tables that must be fitted well, and be honest about it, with no settings."""

import pickle
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import r2_score

from convexreg import load, plot, save
from convexreg.estimators import KernelQuantileRegressor, TableClassifier, TableRegressor
from convexreg.estimators._table import fitting
from convexreg.estimators._table.outliers import far_targets


def covered(model, X, y, **options):
    lower, upper = model.predict_interval(X, **options)
    return (lower <= y) & (y <= upper)


def by_fifth(model, X, y, **options):
    inside = covered(model, X, y, **options)[np.argsort(model.predict(X))]
    return np.array([part.mean() for part in np.array_split(inside, 5)])


@pytest.mark.parametrize(("loss", "sign"), [("square", 1), ("square", -1), ("gamma", 1)])
def test_intervals_follow_the_level_and_keep_the_sign(loss, sign):
    random = np.random.default_rng(0)
    x = random.normal(size=(3500, 1))
    y = sign * np.exp(x[:, 0] + 0.4 * random.normal(size=3500))
    model = TableRegressor(loss=loss).fit(x[:500], y[:500])
    assert by_fifth(model, x[500:], y[500:]) == pytest.approx(0.9, abs=0.06)
    assert (sign * np.array(model.predict_interval(x))).min() >= 0


@pytest.mark.parametrize("cause", ["nothing", "a number", "a category"])
def test_intervals_follow_noise_that_varies_with_an_idle_column(cause):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(size=(4600, 3)), columns=["a", "b", "c"])
    X["site"] = random.choice(["north", "south", "west"], 4600, p=[0.5, 0.3, 0.2])
    by_cause = {"nothing": 0.3, "a number": 0.05 + X.b, "a category": 0.2 + (X.site == "west")}
    y = (np.sin(5 * X.a) + by_cause[cause] * random.normal(size=4600)).to_numpy()
    model = TableRegressor().fit(X[:600], y[:600])
    inside, new = covered(model, X[600:], y[600:]), X[600:]
    for part in (new.b < 0.2, new.b > 0.8, new.site == "north", new.site == "west"):
        assert inside[part].mean() == pytest.approx(0.9, abs=0.06)
    assert bool(model._fitted.intervals.profiles) == (cause != "nothing")


@pytest.mark.parametrize("terms", ["joint", "additive"])
def test_a_forecast_carries_on_the_trend_and_the_season(terms):
    t = np.arange(120)
    truth = 100 + 2 * t + 20 * np.sin(np.pi * t / 6)
    y = truth + 2 * np.random.default_rng(0).normal(size=120)
    months = pd.DataFrame({"month": pd.date_range("2010-01", periods=120, freq="MS")})
    model = TableRegressor(terms=terms).fit(months[:96], y[:96])
    assert np.abs(model.predict(months[96:]) - truth[96:]).max() < 4
    lower, upper = model.predict_interval(months[96:])
    assert covered(model, months[96:], y[96:]).mean() > 0.8 and (upper - lower).max() < 15


@pytest.mark.parametrize("options", [{}, {"increasing": ["x"]}, {"loss": "huber"}], ids=str)
def test_intervals_are_as_wide_as_the_ignorance(options):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.random(150), "side": random.choice(["North", "East", "West"], 150)}
    )
    effects = {"North": 5.0, "East": 0.0, "West": -4.0}
    y = 6 * X.x + X.side.map(effects) + 0.1 * random.normal(size=150)
    model = TableRegressor(**options).fit(X, y)
    lower, upper = model.predict_interval(X)
    assert (upper - lower).mean() < 0.5
    with pytest.warns(UserWarning, match="'side'.*'north'"):
        assert covered(model, X.assign(side="north"), 6 * X.x + 5).all()
    assert covered(model, X.assign(x=np.nan), y).mean() > 0.9
    assert covered(model, X.assign(side=None), y).mean() > 0.9
    far = pd.DataFrame({"x": [20.0, 20.0], "side": "East"})
    assert covered(model, far, np.array([6.0, 120.0])).all()  # It may level off, or go on.


def test_intervals_hold_the_count_that_will_be_seen():
    random = np.random.default_rng(0)
    x = random.random((3400, 1))
    exposures = random.choice([10.0, 3000.0], 3400)
    rates = random.poisson(exposures * 0.01 * 10 ** x[:, 0]) / exposures
    model = TableRegressor(loss="poisson").fit(x[:400], rates[:400], exposures[:400])
    inside = covered(model, x, rates, sample_weight=exposures)[400:]
    assert 0.86 < inside[exposures[400:] == 3000].mean() < 0.95
    assert inside[exposures[400:] == 10].mean() > 0.9
    counts = np.array(model.predict_interval(x, sample_weight=exposures)) * exposures
    assert counts == pytest.approx(np.rint(counts)) and counts[:, exposures == 10].max() <= 4


@pytest.mark.parametrize("are_precisions", [True, False])
def test_weights_narrow_an_interval_if_they_are_precisions(are_precisions):
    random = np.random.default_rng(0)
    x, weights = random.random((2250, 1)), random.choice([100.0, 2500.0], 2250)
    y = np.sin(4 * x[:, 0]) + random.normal(size=2250) / np.sqrt(weights if are_precisions else 100)
    model = TableRegressor().fit(x[:250], y[:250], weights[:250])
    inside = covered(model, x, y, sample_weight=weights)
    assert [inside[weights == w].mean() for w in (100, 2500)] == pytest.approx([0.9, 0.9], abs=0.06)


def test_few_rows_for_the_columns_are_not_memorized():
    coverages = []
    for random in map(np.random.default_rng, range(5)):
        X = random.normal(size=(560, 20))
        y = X[:, 0] + random.normal(size=560)
        model = TableRegressor().fit(X[:60], y[:60])
        assert model.score(X[:60], y[:60]) < 0.92 and model.score(X[60:], y[60:]) > 0.15
        coverages.append(covered(model, X[60:], y[60:]).mean())
    assert np.mean(coverages) > 0.85


def test_a_fast_ripple_is_found():
    random = np.random.default_rng(0)
    X = random.random((800, 3))
    truth = np.sin(24 * np.pi * X[:, 0])
    model = TableRegressor().fit(X[:400], truth[:400] + 0.3 * random.normal(size=400))
    assert np.sqrt(np.mean((model.predict(X[400:]) - truth[400:]) ** 2)) < 0.17


@pytest.mark.parametrize("terms", ["joint", "additive"])
def test_a_date_brings_its_weekday(terms):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=730)})
    y = 100 - 15 * (X.day.dt.weekday > 4) + 3 * random.normal(size=730)
    train = random.random(730) < 0.4
    model = TableRegressor(terms=terms).fit(X[train], y[train])
    assert model.score(X[~train], y[~train]) > r2_score(y, 100 - 15 * (X.day.dt.weekday > 4)) - 0.03
    effect = model.effects("day").set_index("day").effect
    weekend = effect.index.weekday > 4
    assert effect[weekend].mean() - effect[~weekend].mean() == pytest.approx(-15, abs=1.5)


def test_every_level_of_a_category_counts():
    random = np.random.default_rng(0)
    stores, x = random.integers(0, 300, 2400), random.normal(size=2400)
    effects = random.normal(size=300)[stores]
    X = pd.DataFrame({"store": [f"store {each}" for each in stores], "x": x})
    y = effects + 10 * x + 0.3 * random.normal(size=2400)
    model = TableRegressor(terms="additive").fit(X[:1500], y[:1500])
    new = np.flatnonzero(np.isin(stores, stores[:1500]) & (np.arange(2400) >= 1500))
    assert r2_score((y - 10 * x)[new], model.predict(X.iloc[new]) - 10 * x[new]) > 0.86
    assert covered(model, X.iloc[new], y[new]).mean() == pytest.approx(0.9, abs=0.05)
    assert len(model.effects("store")) == len(set(stores[:1500]))


def test_an_ordered_category_can_be_monotone():
    random = np.random.default_rng(0)
    names, ranks = ["low", "middle", "high", "top"], random.integers(0, 4, 80)
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(ranks, names, ordered=True)})
    y = np.array([0.0, 2.0, 1.5, 4.0])[ranks] + 0.1 * random.normal(size=80)
    model = TableRegressor(increasing=["grade"]).fit(X, y)
    predicted = model.predict(pd.DataFrame({"grade": names}))
    assert np.diff(predicted).min() > -1e-9 and model.guarantees_[0].holds
    assert predicted == pytest.approx([0, 1.75, 1.75, 4], abs=0.25)


def test_a_slip_in_the_target_is_named_and_left_out():
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (600, 2))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.2 * random.normal(size=600)
    with pytest.warns(UserWarning, match="999 in row 17"):
        model = TableRegressor().fit(X[:300], np.where(np.arange(300) == 17, 999, y[:300]))
    assert model.score(X[300:], y[300:]) > 0.95 and "row 17" in model.summary()


def test_a_code_for_missing_is_left_out_of_many_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(150, 1))
    y = 3 * X[:, 0] + random.normal(size=150)
    with pytest.warns(UserWarning, match="-999 in row 0.* and 25 more"):
        model = TableRegressor().fit(X, np.where(np.arange(150) % 5, y, -999))
    assert model.score(X, y) > 0.85 and "45 and 20 more" in model.summary()


def test_a_long_tail_is_no_slip():
    random = np.random.default_rng(0)
    for draw in (random.lognormal, random.standard_cauchy, lambda size: random.pareto(1.5, size)):
        assert sum(len(far_targets(draw(size=300), np.ones(300))) > 0 for _ in range(100)) <= 1


@pytest.mark.filterwarnings("error")
def test_far_targets_that_a_column_explains_are_kept():
    X = pd.DataFrame({"kind": ["whale"] * 2 + ["cod", "eel"] * 60})
    y = np.append([900.0, 1000.0], np.random.default_rng(0).normal(size=120))
    assert TableRegressor().fit(X, y).predict(X[:1]) == pytest.approx(950, rel=0.05)


def test_quantiles_tune_themselves_and_never_cross():
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (2250, 2))
    y = 1e5 * (3 + np.sin(5 * X[:, 0]) + (0.1 + X[:, 1]) * random.normal(size=2250) / 2)
    model = TableRegressor(loss="quantile", quantile=[0.9, 0.1, 0.5]).fit(X[:250], y[:250])
    predicted = model.predict(X[250:])
    assert (y[250:, None] < predicted).mean(axis=0) == pytest.approx([0.9, 0.1, 0.5], abs=0.05)
    widths = predicted[:, 0] - predicted[:, 1]
    assert widths[X[250:, 1] > 0.7].mean() > 2 * widths[X[250:, 1] < 0.3].mean()
    assert np.diff(model.predict(random.uniform(-3, 4, (500, 2)))[:, [1, 2, 0]]).min() >= 0
    assert model.score(X[250:], y[250:]) > 0.4
    assert set(model.effects(0)["quantile"]) == {0.1, 0.5, 0.9}


def test_the_default_of_kernel_quantiles_follows_the_units_of_y():
    random = np.random.default_rng(0)
    x = random.random((100, 1))
    y = np.sin(6 * x[:, 0]) + 0.2 * random.normal(size=100)
    small, large = (KernelQuantileRegressor().fit(x, y * unit + unit) for unit in (1, 1e5))
    assert large.predict(x) == pytest.approx(1e5 * small.predict(x), abs=10)
    assert large.score(x, 1e5 * y + 1e5) > 0.6


def stored_numbers(path):
    with np.load(path) as archive:
        arrays = [archive[name] for name in archive.files if name != "model.json"]
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize(
    ("options", "rows_kept"),
    [({"terms": "additive"}, 0), ({"terms": "additive", "increasing": ["age"]}, 0), ({}, 30)],
    ids=["additive", "monotone", "nystrom"],
)
def test_a_file_holds_no_targets_and_no_rows_but_centres(options, rows_kept, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_EXACT_ROWS", 50)
    monkeypatch.setattr(fitting, "_RANK", 30)
    random = np.random.default_rng(0)
    X = pd.DataFrame({"age": random.uniform(20, 60, 150), "years": random.uniform(0, 9, 150)})
    y = 3e4 * np.log(X.age) + 5e3 * np.sin(X.years) + 2e3 * random.normal(size=150)
    model = TableRegressor(**options).fit(X, y)
    save(model, tmp_path / "m")
    centred = y - np.median(y)
    targets = np.concatenate([y, centred / np.median(np.abs(centred))])
    ages = model._encoded(X).features[:, 0]
    stored, pickled = stored_numbers(tmp_path / "m"), pickle.dumps(model)
    assert not np.isin(targets, stored).any()
    assert not any(target.tobytes() in pickled for target in targets)
    assert np.isin(ages, stored).sum() <= rows_kept
    assert np.isin(ages, stored).any() == bool(rows_kept)
    loaded = load(tmp_path / "m")
    np.testing.assert_allclose(loaded.predict_interval(X), model.predict_interval(X))
    pd.testing.assert_frame_equal(loaded.effects("age"), model.effects("age"))


def test_many_classes_get_fewer_centres(monkeypatch):
    for name, value in {
        "_EXACT_ROWS": 100,
        "_MOST_ENTRIES": 200 * 5 * 30,
        "_LEAST_RANK": 10,
    }.items():
        monkeypatch.setattr(fitting, name, value)
    X = np.random.default_rng(0).random((600, 2))
    y = (5 * X[:, 0]).astype(int)
    model = TableClassifier().fit(X[:200], y[:200])
    assert model._fitted.posterior.points.shape[0] <= 30 and model.score(X[200:], y[200:]) > 0.9
    assert np.isfinite(model.effects(0).lower).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loss", ["square", "quantile"])
def test_a_fit_whose_time_has_run_out_still_gives_an_honest_model(loss, monkeypatch):
    random = np.random.default_rng(0)
    X = random.random((1600, 3))
    y = np.sin(5 * X[:, 0]) + 0.2 * random.normal(size=1600)
    readings = iter(np.arange(1e6) / 100)  # Each reading of the clock takes 0.01 s.
    monkeypatch.setattr(time, "monotonic", lambda: float(next(readings)))
    model = TableRegressor(loss=loss, time_limit=0.05).fit(X[:600], y[:600])
    assert next(readings) < 1
    assert "Nyström" in model.summary() and covered(model, X[600:], y[600:]).mean() > 0.85


@pytest.mark.parametrize("terms", ["joint", "additive"])
def test_many_rows_of_several_classes_are_thinned_to_what_time_allows(terms, monkeypatch):
    random = np.random.default_rng(0)
    X = random.random((9000, 2))
    y = np.digitize(X.sum(axis=1), [0.7, 1.3])
    y[0] = 3
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)  # So 0.2 s are always left.
    model = TableClassifier(terms=terms, time_limit=0.2).fit(X, y)
    assert model.certificate_.optimal and model._fitted.record.rows < 1500
    assert model.predict_proba(X).shape == (9000, 4) and model.score(X, y) > 0.95


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"increasing": [0]}], ids=str)
def test_an_iterative_additive_fit_is_thinned_to_what_time_allows(options, monkeypatch):
    random = np.random.default_rng(0)
    X = random.random((9000, 2))
    y = X[:, 0] + np.sin(5 * X[:, 1]) + 0.1 * random.normal(size=9000)
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)  # So 0.02 s are always left.
    model = TableRegressor(terms="additive", time_limit=0.02, **options).fit(X, y)
    assert model.certificate_.optimal and model._fitted.record.rows < 1500
    assert model.score(X, y) > 0.97


def test_a_monotone_column_gets_no_kernel_narrower_than_its_spacing():
    X = np.arange(24.0)[:, None]
    model = TableClassifier(increasing=[0], time_limit=20).fit(X, np.arange(24) % 3 == 2)
    assert model.certificate_.optimal and model.guarantees_[0].holds


def test_the_summary_leads_with_the_held_out_error():
    random = np.random.default_rng(0)
    X = random.normal(size=(1050, 15))
    y = random.normal(size=1050)
    words = TableRegressor().fit(X[:50], y[:50]).summary().splitlines()[1].replace(",", "").split()
    assert words[:2] == ["held-out", "RMSE"] and "constant" in " ".join(words)
    assert float(words[4]) == pytest.approx(y[:50].std(), rel=1e-3)
    assert float(words[2]) > 0.97 * float(words[4])  # There is nothing to learn.
    line = TableClassifier().fit(X[:60, :2], X[:60, 0] > 0).summary().splitlines()[1]
    assert line.split()[:3] == ["held-out", "error", "rate"]
    assert float(line.split()[3].rstrip(",")) < 0.1


def test_effects_of_a_far_date_and_of_a_pair_as_written():
    random = np.random.default_rng(0)
    days = np.datetime64("2020-01-01", "s") + random.integers(0, 900, 60) * np.timedelta64(1, "D")
    days[0] = np.datetime64("9999-12-31")
    X = pd.DataFrame({"lat": random.random(60), "lon": random.random(60), "end": days})
    model = TableRegressor(terms=[("lon", "lat"), "end"]).fit(X, X.lat * X.lon + random.random(60))
    assert model.effects("end").end.iloc[-1].year == 9999
    pair, _ = plot.effects(model, ax=Figure().subplots(1, 2))
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("lon", "lat")
