import re
import runpy

import pytest

from tests.manual.reader import PAGES, ROOT


def test_the_recipe_reference_matches_the_schema():
    lines = runpy.run_path(str(ROOT / "scripts/recipe_reference.py"))["lines"]
    assert (ROOT / "docs/recipe.md").read_text().endswith("\n".join(lines()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
