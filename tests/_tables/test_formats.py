"""One table in every format: workbooks, Parquet, totals and footnotes."""

import csv
import datetime
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from convexreg import load, memory_budget
from convexreg._tables.reading import FileFormat, read_table
from convexreg.cli import main
from convexreg.errors import InputError, TooLargeError
from convexreg.estimators import TableRegressor
from tests.cli.test_commands import frame, run  # noqa: F401

# ruff: noqa: F811


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def read(path, expected=("y",), **stated):
    return read_table(Path(path), expected, FileFormat(**stated))


def test_every_format_and_frame_gives_the_same_predictions(run):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 99, 40), "D"),
            "price": random.integers(500, 3000, 40) / 1.0,
            "rate": random.integers(1, 60, 40) / 100,
            "opens": [datetime.time(hour, 30) for hour in random.integers(0, 24, 40)],
            "member": random.random(40) < 0.5,
            "site": pd.Categorical(random.choice(["n", "s", None], 40)),
        }
    )
    y = X.price + 20 * X.day.dt.day_of_year + 900 * X.rate + 500 * X.member + 700 * X.site.isna()
    y = (y + [30 * time.hour for time in X.opens] + 50 * random.normal(size=40)).round(2)
    X.loc[3, "price"] = np.nan
    written = X.assign(
        day=X.day.dt.strftime("%d/%m/%Y"),
        price=X.price.map("${:,.0f}".format, na_action="ignore"),
        rate=X.rate.map("{:.0%}".format),
        opens=[time.strftime("%I:%M %p") for time in X.opens],
        member=X.member.map({True: "TRUE", False: "FALSE"}),
        site=X.site.astype(object),
    )

    def dressed(inputs, target):
        table = inputs.assign(y=target).astype(object)
        total = ["Total", X.price.sum(), None, None, None, None, y.sum()]
        body = table.where(table.notna(), None).to_numpy().tolist()
        return [["Sales, 2023"], [], list(table), *body[:9], [], *body[9:], total, ["Source: us"]]

    write_csv("t.csv", dressed(written, y.map("${:,.2f}".format)))
    write_workbook("t.xlsx", notes=[["Read me"]], sales=dressed(X, y))
    X.assign(y=y).set_index("day").to_parquet("t.parquet")
    expected = TableRegressor().fit(X, y).predict(X)
    assert np.corrcoef(expected, y)[0, 1] > 0.98
    frames = [written, pa.table(X), pl.from_pandas(X)]
    for other in frames:
        np.testing.assert_allclose(TableRegressor().fit(other, y).predict(other), expected, 1e-6)
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        run(f"fit {name} --target y -o m")
        for new in ("t.csv", "t.xlsx", "t.parquet"):
            lines = run(f"predict m {new}").split()
            np.testing.assert_allclose(np.array(lines[1:41], float), expected, 1e-6)
            assert lines[41:] == ([] if new == "t.parquet" else ['""'])
        np.testing.assert_allclose(load("m").predict(frames[2]), expected, 1e-6)


HEADER = ["shop", "x", "y"]
ROWS = [[shop, x, 2.5 * x + 1] for shop, x in zip("aaabbb", (3, 4, 5, 4, 6, 5), strict=True)]


@pytest.mark.parametrize("write", [write_csv, lambda path, rows: write_workbook(path, s=rows)])
@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, ["Total", 27, 73.5]],
        [*ROWS, [], ["GRAND TOTAL:", None, 73.5]],
        [*ROWS, ["Total", None, None]],
        [*ROWS, [None, 27, 73.5]],
        [*ROWS, ["Итого", 27, 73.5]],
        [*ROWS, ["Total", 27, 73.5], ["Average", 4.5, 12.25], ["Max", 6, 16]],
        [["All shops", 27, 73.5], *ROWS],
        [*ROWS[:3], ["a Total", 12, 33], *ROWS[3:], ["b Total", 15, 40.5], ["Total", 27, 73.5]],
        [*ROWS[:3], [None, 12, 33], *ROWS[3:], [None, 15, 40.5]],
        [*ROWS[:3], ["Suma", 12, 33], *ROWS[3:], ["Suma", 15, 40.5], ["Grand total", 27, 73.5]],
        [["Total", 12, 33], *ROWS[:3], ["Total", 15, 40.5], *ROWS[3:]],
        [["World", 27, 73.5], *ROWS],
        [*ROWS, ["Suma", 27, 73.5], ["Media", 4.5, 12.25]],
        [["---"] * 3, *ROWS],
        [*ROWS[:3], HEADER, *ROWS[3:]],
        [*ROWS, ["(6 rows affected)"]],
        [*ROWS, ["Total", 27, 73.5], ["Prices include all taxes"]],
        [*ROWS, [], ["Provisional"]],
        [[None, "kg", "$"], *ROWS],
    ],
    ids=range(19),
)
def test_totals_and_footnotes_are_left_out_with_a_note(frame, write, rows):
    write("t", [HEADER, *rows])
    table = read("t")
    assert table.frame.astype({"x": int, "y": float}).to_numpy().tolist() == ROWS
    assert table.notes and all(note.startswith("left out") for note in table.notes)


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, ["Total", 7, 18.5]],
        [["Average", 1, 2], *ROWS, ["Average", 4, 11]],
        [*ROWS[:2], ["Total loss", 7, 9], *ROWS[2:], ["Total loss", 2, 3]],
        [*ROWS, ["a", None, None]],
        [["a", 1, 1], ["a", 1, 1], ["b", 2, 2], ["b", 4, 4]],
        [["a", 2**n, n] for n in range(10)],
        [*ROWS, ["c", 27, 73.5], *ROWS],
    ],
    ids=range(7),
)
def test_rows_that_only_resemble_totals_are_kept(frame, rows):
    write_csv("t", [HEADER, *rows])
    assert len(read("t")) == len(rows)


def test_a_footnote_may_hold_the_separator(frame):
    Path("t").write_text("a,b,c,y\n1,2,3,4\n2,1,4,3\nSource: Acme, 2024\n")
    assert read("t").notes == ("left out the text below the table, from row 4",)


def test_a_long_table_loses_its_unlabelled_subtotals(frame):
    groups = np.random.default_rng(0).integers(1, 900, (3, 120, 2))
    write_csv("t", [["x", "y"], *(row for rows in groups for row in (*rows, rows.sum(axis=0)))])
    assert read("t").skipped == (122, 243, 364)


def test_a_total_does_not_flatter_the_score(run, frame):
    table = frame[["site", "age", "cost"]]
    write_csv("t.csv", [list(table), *table.to_numpy(), ["Total", *table.iloc[:, 1:].sum()]])
    assert "left out the totals in row 42" in run("fit t.csv --target cost -C 1 -o m")
    assert run("score m t.csv") == run("score m cost.csv")


def test_predictions_stand_beside_their_rows_when_totals_are_left_out(run, capsys):
    write_csv("plain", [HEADER, *ROWS])
    run("fit plain --target y -C 1 -o m")
    name, *plain = run("predict m plain").split()
    rows = [[None, "kg", "$"], *ROWS[:3], ["a Total", 12, 33], *ROWS[3:], ["b Total", 15, 40.5]]
    write_csv("t", [HEADER, *rows])
    assert run("predict m t").split() == [name, '""', *plain[:3], '""', *plain[3:], '""']
    for remark, gap, is_noted in (("one line", [[]], True), ("two\nlines", [], False)):
        write_csv("t", [[*HEADER, "remark"], [*ROWS[0], remark], *gap, [*ROWS[1], ""]])
        with pytest.raises(SystemExit, match="0"):
            main(["predict", "m", "t"])
        out, err = capsys.readouterr()
        assert out.split() == [name, *plain[:2]]
        assert ("empty lines, such as row 3" in err) == is_noted


def test_a_cell_merged_over_several_rows_stands_in_each(frame):
    book = openpyxl.Workbook()
    for row in [["Sales"], [], HEADER, *ROWS]:
        book.active.append(row)
    for cells in ("A1:C2", "A4:A6", "A7:A9", "F4:F9"):
        book.active.merge_cells(cells)
    book.save("t")
    assert read("t").frame.to_numpy().tolist() == ROWS


def test_a_workbooks_own_numbers_have_no_decimal_mark_and_its_errors_are_named(run):
    rows = [["a", "b", "y"], *([f"{n},5", n + 0.234, n % 2] for n in range(1, 7))]
    write_workbook("t.xlsx", s=rows)
    run("fit t.xlsx --target y -C 1 -o m")
    assert [column.centre for column in load("m")._inputs.columns] == pytest.approx([4, 3.734])
    rows[3][1] = "#DIV/0!"
    write_workbook("t.xlsx", s=[["Title"], *rows])
    assert "row 5, column 'b': '#DIV/0!' is not a number" in run("fit t.xlsx --target y -o m", 2)


def test_formulas_that_were_never_calculated_are_pointed_out(frame):
    write_workbook("t", s=[["x", "y"], [1, "=2*A2"], [2, "=2*A3"]])
    with pytest.warns(UserWarning, match="no values in 'y'. Formulas"):
        read("t")


def test_parquet_keeps_categories_of_numbers_and_takes_declared_gaps(frame):
    sizes = pd.Categorical([30, 10, None, 30], ordered=True)
    pd.DataFrame({"size": sizes, "y": [1.0, -999.0, 3.0, 4.0]}).to_parquet("t")
    table = read("t", missing=("-999",)).frame
    assert table["size"].cat.ordered and table["size"].isna().tolist() == [0, 0, 1, 0]
    assert table.y.isna().tolist() == [0, 1, 0, 0]


def test_parquet_without_pyarrow_gives_the_install_command(run, frame, monkeypatch):
    frame.to_parquet("t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert 'pip install "convexreg[parquet]"' in run("fit t.parquet --target cost -o m", 2)


def test_sizes_are_checked_before_a_file_is_unpacked(frame, monkeypatch):
    pd.DataFrame({"y": np.zeros(10**6)}).to_parquet("t.parquet")
    write_workbook("t.xlsx", s=[HEADER, *ROWS])
    with zipfile.ZipFile("t.xlsx", "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet2.xml", b" " * 10**7)
    write_workbook("wide.xlsx", s=[{1: "y", 16000: "far"}, *([n] for n in range(99))])
    with memory_budget(0.02):
        with pytest.raises(TooLargeError, match="reaches column 16,000"):
            read("wide.xlsx")
        monkeypatch.delattr(pd, "read_parquet")
        monkeypatch.delattr(openpyxl, "load_workbook")
        for name in ("t.parquet", "t.xlsx"):
            with pytest.raises(TooLargeError):
                read(name)


def test_damaged_files_are_named(frame):
    book = io.BytesIO()
    write_workbook(book, s=[HEADER, *ROWS])
    for content in (book.getvalue()[:-30], frame.to_parquet()[:-30]):
        Path("t").write_bytes(content)
        with pytest.raises(InputError, match="t is a damaged"):
            read("t")
