"""Run the benchmarks, and print the tables that the docs show."""

import argparse
import importlib
import re
import sys
import time
import traceback
from pathlib import Path

HERE = Path(__file__).parent


def write_to_docs(table):
    between = re.compile(rf"(<!-- {table.name} -->\n).*?(<!-- /{table.name} -->)", re.DOTALL)
    for page in (HERE.parent / "docs").glob("*.md"):
        text = page.read_text(encoding="utf-8")
        if between.search(text):
            text = between.sub(lambda found: f"{found[1]}{table}\n{found[2]}", text)
            page.write_text(text, encoding="utf-8")


def run_suite(name, options):
    """Whether it ran to its end. One that fails does not cost the others their turn."""
    started = time.perf_counter()
    try:
        for table in importlib.import_module(f"benchmarks.{name}").run(options.data):
            print(f"### {table.name}\n\n{table}\n", flush=True)
            if options.write:
                write_to_docs(table)
    except Exception:
        traceback.print_exc()
        return False
    print(f"{name} took {time.perf_counter() - started:.0f} s.\n", file=sys.stderr)
    return True


def main():
    suites = sorted({path.stem for path in HERE.glob("[a-z]*.py")} - {"harness"})
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"by default all: {', '.join(suites)}")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--write", action="store_true", help="also update the tables in docs/")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"there is no suite {min(unknown)!r}; choose from {', '.join(suites)}")
    if not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder")
    failed = [name for name in options.suites or suites if not run_suite(name, options)]
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}. Some peers need the bench extra.")


if __name__ == "__main__":
    main()
