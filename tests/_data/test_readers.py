"""What each column is taken for, and the values that its cells get."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convexreg import kernels, networks
from convexreg._data.categories import UNSEEN, CategoryReader
from convexreg._data.cells import Context
from convexreg._data.frames import as_frame
from convexreg._data.readers import infer_reader, why_unused
from convexreg.errors import InputError
from convexreg.estimators import TableRegressor

pytestmark = pytest.mark.filterwarnings("error")
DAYS = pd.date_range("2023-12-28", periods=25, freq="11D")
MOMENTS = pd.date_range("2023-12-28 00:05", periods=25, freq="15911min")


def reader_of(cells, **context):
    return infer_reader(pd.Series(cells, name="x"), Context(**context))


def read(cells, trained=None, **context):
    reader = reader_of(cells if trained is None else trained, **context)
    cells = pd.Series(cells, name="x")
    return reader.settled(cells, Context()).typed(cells)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200", "$950", "-$3.50", "($40)", "$ (7)", "$-"], [1200, 950, -3.5, -40, -7, 0]),
        (["$1,200", "$3,400"], [1200, 3400]),
        (["1.200 €", "950 €"], [1200, 950]),
        (["1.200,50 €", "€ 3", "-0,5€"], [1200.5, 3, -0.5]),
        (["USD 12", "3 USD", 7], [12, 3, 7]),
        (["12%", "7.5 %", "-100%", 0.25], [0.12, 0.075, -1, 0.25]),
        (["1.234", "5"], [1.234, 5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1\u00a0234,5", "1'000", "1 000 000"], [1234.5, 1000, 1e6]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["−3", "4-", "+5", "1e-3", ".5", "６"], [-3, -4, 5, 0.001, 0.5, 6]),
        (["5 kg", "7kg", "N/A", " ", None], [5, 7, np.nan, np.nan, np.nan]),
        (["05", *map(str, range(20))], [5, *range(20)]),
        (["12.-", "€ 3,–", "4-"], [12, 3, -4]),
        (["$1.2M", "$950K", "$700"], [1.2e6, 950e3, 700]),
        (["kr. 1.200,50", "kr. 3"], [1200.5, 3]),
        (["80 m2", "..", "--", "n.a.", r"\N"], [80, *[np.nan] * 4]),
        (["1 year", "2 years"], [1, 2]),
        (["TRUE", "false", True], [1, 0, 1]),
    ],
)
def test_numbers(cells, values):
    np.testing.assert_allclose(read(cells), values, rtol=1e-15)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.booleans())
def test_any_amounts_come_back(cents, european):
    cells = [f"{amount / 100:,.2f} €" for amount in cents]
    if european:
        cells = [cell.translate(str.maketrans(".,", ",.")) for cell in cells]
    assert read(cells).tolist() == [amount / 100 for amount in cents]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%m-%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%d%b%Y",
        "%b %d, %Y",
        "%B %dth, %Y",
        "%A, %d %B %Y",
        "%Y年%m月%d日",
    ],
)
def test_dates(form):
    assert (read([day.strftime(form) for day in DAYS]) == DAYS).all()


@pytest.mark.parametrize(
    "form", ["%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %H:%M %z", "%m/%d/%Y %I:%M:%S %p%z"]
)
def test_dates_with_times_are_instants(form):
    local = MOMENTS.tz_localize("UTC").tz_convert("America/New_York")
    assert (read(local.strftime(form)) == MOMENTS).all()
    assert (read(local) == MOMENTS).all()


@pytest.mark.parametrize(
    ("frequency", "form"),
    [
        *(("M", form) for form in ("%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%YM%m")),
        *(("Q", form) for form in ("%YQ%q", "%Y-Q%q", "Q%q %Y", "Q%q '%y")),
        ("W", None),
    ],
)
def test_a_period_is_its_first_day(frequency, form):
    periods = pd.period_range("1990-01-01", periods=60, freq=frequency)
    texts = periods.astype(str) if form is None else periods.strftime(form)
    assert (read(texts) == periods.start_time).all()
    assert (read(periods) == periods.start_time).all()


def test_compact_dates_may_be_numbers():
    numbers = DAYS.strftime("%Y%m%d").astype(int)
    assert (read(numbers) == DAYS).all()
    assert (read(numbers.astype(float), trained=DAYS) == DAYS).all()
    assert reader_of(np.arange(20240101, 20240199)).unit == "number"


def test_numbered_weeks():
    assert (read(["2024-W01", "2021W52"]) == pd.to_datetime(["2024-01-01", "2021-12-27"])).all()


def test_seasons_keep_their_order():
    seasons = read([f"{year}-{(year + 1) % 100:02}" for year in range(1998, 2020)])
    assert (seasons.astype("datetime64[Y]").astype(int) == np.arange(28, 50)).all()


def test_far_dates_and_short_years():
    assert read(["15/03/55", "15/03/25"]).astype("datetime64[Y]").astype(str).tolist() == [
        "1955",
        "2025",
    ]
    assert str(read(["2024-01-01", "2024-01-02", "9999-12-31"])[2]).startswith("9999-12-31")
    for trained in (None, DAYS):
        with pytest.raises(InputError, match="may begin with its year"):
            read(pd.date_range("2024-01-01", periods=40).strftime("%y-%m-%d"), trained)


@pytest.mark.parametrize(
    "cells",
    [
        ["15:37", "00:05", "9:00"],
        ["15h 37m", "5 min", "9h 0min"],
        ["3:37 PM", "12:05 am", "9 a.m."],
        [datetime.time(15, 37), datetime.time(0, 5), "09:00:00"],
        ["0 days 15:37:00", datetime.timedelta(minutes=5), "0 days 09:00:00"],
    ],
)
def test_times(cells):
    assert (read(cells) == pd.to_timedelta([937, 5, 540], unit="min")).all()


def test_an_order_of_dates_is_asked_for_shown_or_remembered():
    unclear, february = ["01/02/2024", "03/02/2024"], pd.to_datetime(["2024-02-01", "2024-02-03"])
    with pytest.raises(InputError, match=r"day or the month first.*dayfirst") as raised:
        read(unclear)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert (read(pd.to_datetime(unclear, dayfirst=True)) == february).all()
    assert (read(unclear, stated={"date": True}) == february).all()
    assert (read(unclear, trained=["31/01/2024"]) == february).all()
    assert (read(unclear, table=pd.DataFrame({"a": ["31/01/2024"]})) == february).all()
    with pytest.raises(InputError, match="day or the month first"):
        read(unclear, trained=["2024-01-31"])
    with pytest.raises(InputError, match=r"Row 1 .* not a date with the day first"):
        read(["01/02/2024", "01/31/2024"], trained=["31/01/2024"])


def test_a_decimal_mark_and_a_currency_are_remembered():
    assert read(["1,234"], trained=["0,5"]) == 1.234
    assert read(["1,234"], trained=["0.5"]) == 1234
    for trained, new in [("0.5", "0,5"), ("$5", "€5"), ("5 kg", "5 lb")]:
        with pytest.raises(InputError, match=f"'{new}' is not a number".replace("$", r"\$")):
            read([new], trained=[trained])
    with pytest.raises(InputError, match="decimal mark or a thousands separator"):
        read(["1.200 €", "3.459 €"])
    with pytest.warns(UserWarning, match="held per cents.*now it holds plain numbers"):
        read([12], trained=["5%"])
    with pytest.warns(UserWarning, match="held plain numbers, and now it holds %"):
        read(["12%"], trained=[5])


def test_a_gap_in_training_stays_one():
    with pytest.warns(UserWarning, match="'7' counts as missing"):
        assert np.isnan(read(["7"], trained=[*(f"{n}k" for n in range(1, 20)), "7"])).all()


def test_a_comma_that_may_be_decimal_is_never_read_silently():
    with pytest.warns(UserWarning, match="'45,000' may have a decimal mark.*read as thousands"):
        assert read(["45,000", "900"]).tolist() == [45000, 900]
    for other, value in (("0.5", 45000), ("1,000,000", 45000), ("0,5", 45)):
        assert read(["45,000", other])[0] == value
        assert read(["45,000"], table=pd.DataFrame({"other": [other]})) == value


@pytest.mark.parametrize("word", ["today", "now"])
def test_the_clock_is_never_read(word):
    cells = [*DAYS.strftime("%Y-%m-%d"), word]
    with pytest.warns(UserWarning, match=f"text such as '{word}' counts as missing"):
        assert np.isnat(read(cells)[-1])
    with pytest.raises(InputError, match=f"'{word}' is not a date"):
        read([word], trained=DAYS)


@pytest.mark.parametrize(
    "cells",
    [
        ["01067", "12134"],
        ["1", "2", "3", "4+"],
        ["1st", "2nd", "3rd"],
        ["7031-2", "5120-4"],
        ["May", "June"],
        ["1-Jan", "2-Jan"],
        ["18-25", "26-35"],
        ["SKU 1", "SKU 2"],
        pd.Categorical(["$1", "$2"]),
    ],
    ids=str,
)
def test_codes_and_labels_are_categories(cells):
    assert reader_of(pd.Series(cells).repeat(2)).unit == "category"


@pytest.mark.parametrize(
    "cells",
    [
        [*range(20), *["low"] * 9],
        [f"{symbol}{amount}" for symbol in "$€£" for amount in range(20)],
        ["58:10", "1:02:30", "59:59"],
        ["1k", "2k", "500"],
        ["5%", "6%", "7"],
    ],
    ids=["words", "currencies", "minutes", "thousands", "per cents"],
)
def test_values_that_do_not_fit_together_become_categories_with_a_warning(cells):
    with pytest.warns(UserWarning, match="taken as categories, with no order"):
        assert reader_of(cells).unit == "category"


def test_a_code_is_the_same_as_text_and_as_a_number():
    reader = reader_of(["01067", "02134", " x "])
    for new in ([2134, 1067, 5, None], [2134.0, 1067.0, 5.0, np.nan], ["2134", "01067", "X", ""]):
        assert reader.codes(pd.Series(new)).tolist() == [1, 0, UNSEEN, 3]
    assert CategoryReader(("FALSE", "TRUE")).codes(pd.Series(["1", "0"])).tolist() == [1, 0]
    assert reader_of(["01", "001"]).codes(pd.Series([1, "01"])).tolist() == [UNSEEN, 1]


def test_only_text_that_is_lost_is_warned_of():
    def reason(cells):
        return why_unused(reader_of(cells), pd.Series(cells, name="x"))

    assert [reason(["a", "a"]), reason([1, 1]), reason(["", None])] == ["constant"] * 2 + ["empty"]
    assert reason([1, None]) is reason(["a", "a", None]) is None
    with pytest.warns(UserWarning, match="'x' is not used"):
        assert reason(["a", "b", "c"]) == "no value occurs twice"


def test_a_lazy_frame_is_refused_with_the_way_out():
    lazy, y = pl.LazyFrame({"x": np.arange(9.0)}), np.arange(9.0)
    with pytest.raises(InputError, match=r"X\.collect\(\)"):
        TableRegressor().fit(lazy, y)
    assert TableRegressor().fit(lazy.collect(), y).score(lazy.collect(), y) > 0.99


def test_categories_of_arrow_and_polars_are_those_of_pandas():
    frame = pd.DataFrame(
        {
            "text": pd.Categorical(["b", None, "a", "b"]),
            "code": pd.Categorical([30, 10, None, 30]),
            "size": pd.Categorical(["S", "L", "S", None], ["S", "L"], ordered=True),
        }
    )
    columns = [
        pl.Series("text", ["b", None, "a", "b"], pl.Categorical),
        pl.Series("code", ["30", "10", None, "30"], pl.Categorical),
        pl.Series("size", ["S", "L", "S", None], pl.Enum(["S", "L"])),
    ]
    for other in (pa.table(frame), pl.DataFrame(columns)):
        for name, cells in as_frame(other).items():
            reader, expected = reader_of(cells), reader_of(frame[name])
            assert reader.codes(cells).tolist() == expected.codes(frame[name]).tolist()
            assert reader.ordered == (name == "size")
    with pytest.raises(InputError, match="y has null cells"):
        networks.rls(np.eye(4), pa.table(frame)["code"], kernel=kernels.Linear(), lam=1)
