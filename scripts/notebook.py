"""Write docs/tutorial.ipynb from docs/tutorial.md. A test checks that the notebook is current, and runs it."""

import re
from pathlib import Path

import nbformat
from nbformat import v4

DOCS = Path(__file__).parents[1] / "docs"


def notebook() -> nbformat.NotebookNode:
    parts = re.split(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(encoding="utf-8"), flags=re.DOTALL)
    cells = [
        (v4.new_code_cell if number % 2 else v4.new_markdown_cell)(part.strip(), id=f"cell-{number}")
        for number, part in enumerate(parts)
        if part.strip()
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


if __name__ == "__main__":
    nbformat.write(notebook(), DOCS / "tutorial.ipynb")
