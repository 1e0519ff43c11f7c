"""The manual as a site: ``sphinx-build -W docs docs/_build``."""

import inspect
import shutil
import sys
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from convexreg import __version__  # noqa: E402
from tests.test_public_interface import is_made_by_us, members, public  # noqa: E402

project, release = "convexreg", __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]
default_role = "literal"
html_theme, html_title, html_show_copyright = "furo", "convexreg", False
myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"


def directive(name, value):
    returned = name.startswith("<")
    path = f"{value.__module__}.{value.__name__}" if returned else f"convexreg.{name}"
    if not inspect.isclass(value):
        return f".. autofunction:: {path}\n"
    arguments = "()" if is_made_by_us(name, value) else ""
    described = inspect.getdoc(value)
    listed = [m for m in members(value) if hasattr(value, m) and f"\n{m} :" not in described]
    options = f"   :members: {', '.join(listed)}\n" if listed else ""
    return f".. autoclass:: {path}{arguments}\n{options}"


def write_api_pages():
    """A page for each public module, from the list of names that the tests pin."""
    pages, folder = defaultdict(list), HERE / "api"
    for name, value in public():
        module = "results" if name.startswith("<") else name.rpartition(".")[0] or "convexreg"
        pages[module].append(directive(name, value))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for module, directives in pages.items():
        text = "\n".join([module, "=" * len(module), "", *directives])
        (folder / f"{module}.rst").write_text(text, encoding="utf-8")


write_api_pages()
