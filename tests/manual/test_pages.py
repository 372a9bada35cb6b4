import re
import runpy

import pytest

from morl import data
from tests.manual.reader import PAGES, ROOT


def test_the_recipe_reference_matches_the_schema():
    lines = runpy.run_path(str(ROOT / "scripts/recipe_reference.py"))["lines"]
    assert (ROOT / "docs/recipe.md").read_text().endswith("\n".join(lines()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_smith_is_split_into_the_files_that_the_recipe_reads(tmp_path):
    for part in ("dev", "test"):
        (tmp_path / f"{part}.src").write_text("".join(f"{part} {n} {'<*>' * (n < 10)}\n" for n in range(2500)))
        (tmp_path / f"{part}.tgt").write_text("".join(f"The {part} {n}.\n" for n in range(2500)))
    runpy.run_path(str(ROOT / "scripts/prepare_smith.py"))["main"](tmp_path, tmp_path / "data/smith")
    files = set(re.findall(r"data/smith/\w+\.jsonl", (ROOT / "configs/academic.yaml").read_text()))
    sources = [row.source for file in files for row in data.read(tmp_path / file)]
    assert len(set(sources)) == len(sources) == 4980 + 3200
