import re
import runpy

import nbformat
import pytest

import morl
from tests.manual.reader import PAGES, ROOT


def test_the_recipe_reference_matches_the_schema():
    lines = runpy.run_path(str(ROOT / "scripts/recipe_reference.py"))["lines"]
    assert (ROOT / "docs/recipe.md").read_text().endswith("\n".join(lines()))


def test_the_notebook_matches_the_tutorial():
    notebook = runpy.run_path(str(ROOT / "scripts/notebook.py"))["notebook"]
    assert nbformat.read(ROOT / "docs/tutorial.ipynb", 4) == notebook()


def test_the_reference_has_every_public_name():
    assert [name for name in morl.__all__ if name not in (ROOT / "docs/python.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), flags=re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], file
