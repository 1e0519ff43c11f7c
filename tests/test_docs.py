"""Every example runs: the scripts, and the code in the README and the docs."""

import contextlib
import io
import re
import runpy
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of Python, and the block of its output if one follows at once.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\s*```text\n(.*?)```)?", re.DOTALL)
COMMANDS = re.compile(r"```sh\n(.*?)```\n(?:\s*```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def assert_same_output(printed, shown):
    """Words must match, and numbers too, but for those at the level of solvers' errors."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split(), printed
    for found, expected in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        assert float(found) == pytest.approx(float(expected), rel=1e-3, abs=1e-4), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_on_page_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code, shown in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), namespace)
        if shown:
            assert_same_output(printed.getvalue(), shown)


def unchecked(text):
    """The blocks of output that follow no code. One with no language counts as output."""
    blocks = re.findall(
        r"^ *```(\w*)\n(.*?)^ *```", EXAMPLE.sub("", text), re.DOTALL | re.MULTILINE
    )
    return [body for language, body in blocks if language not in ("sh", "json")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_output_goes_unchecked(page):
    text = page.read_text(encoding="utf-8")
    if page.name == "command-line.md":  # The command line's tests run these.
        text = COMMANDS.sub("", text)
    assert unchecked(text) == []


def test_output_that_follows_no_code_is_caught():
    code, output = "```python\nprint(1)\n```\n", "```text\n1\n```\n"
    assert unchecked(code + output) == unchecked(f"{code}\n{output}") == []
    assert unchecked(f"{code}\nIt prints:\n\n{output}") == unchecked("```\n1\n```\n") == ["1\n"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda s: s.name)
def test_example_script_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_output_that_differs_is_caught():
    assert_same_output("gap 1e-16 score 0.97", "gap 3.1e-15 score 0.97")
    for wrong in ("gap 1e-16 score 0.95", "gap 1e-16 loss 0.97"):
        with pytest.raises(AssertionError):
            assert_same_output(wrong, "gap 1e-16 score 0.97")
