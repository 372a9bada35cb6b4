"""Users' text stays text, and numbers stay whole, in the terminal, Markdown and LaTeX."""

import io
import re
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from rich.console import Console

from morl.data import Example
from morl.evaluate import tables, terminal
from morl.evaluate.comparison import Column, Comparison, System
from morl.evaluate.statistics import Measurement

NAME = r"[/red] <b>a|b</b> *c*_d_ `e` [f](g) 5% & $x^2$ #1 ~{\end}"
TEXT = "[bold]plain[/bold] :smile: \x1b[2J\x9b31m \rover"


def comparison(name="ours", metrics=("score",)):
    values = np.random.default_rng(0).random((20, 1))
    systems = [
        System(label, [[TEXT] * 20], scores={metric: Measurement([values + gain], np.mean) for metric in metrics})
        for label, gain in {"input": 0, name: 1}.items()
    ]
    compared = Comparison([Example(TEXT)] * 20, systems, [Column(metric, "") for metric in metrics], resamples=100)
    compared.table = compared.tabulate(np.arange(20))
    compared.breakdowns = {"group": {name: compared.table}}
    return compared


def printed(compared, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    terminal.show(compared, 1, console)
    return console.file.getvalue()


def test_terminal_shows_markup_and_obeys_no_escape_codes():
    text = printed(comparison(NAME, [NAME]), width=200)
    assert text.count(NAME) == 6
    assert "[bold]plain[/bold] :smile:" in text
    assert not re.search("[\x1b\x9b\r]", text)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_wide_table_loses_no_digits(is_terminal):
    text = printed(
        comparison(metrics=[f"metric{n}" for n in range(9)]), width=60, height=20, force_terminal=is_terminal
    )
    assert len(re.findall(r"\[\d\.\d{3}, \d\.\d{3}\]", text)) == 9 * 2 * 2
    assert (max(len(line) for line in text.splitlines() if "─" in line) <= 60) == is_terminal


def test_markdown_renders_names_as_they_are():
    html = MarkdownIt("gfm-like", {"linkify": False}).render(tables.markdown(comparison(NAME, [NAME])))
    assert html.count(escapeHtml(NAME)) == 5
    assert html.count("<td") == 2 * 2 * 2


def test_latex_escapes_names():
    latex = tables.latex(comparison(NAME))
    assert latex.isascii()
    assert (
        r"{[}/red{]} \textless{}b\textgreater{}a\textbar{}b\textless{}/b\textgreater{} {*}c{*}\_d\_ `e` {[}f{]}(g) "
        r"5\% \& \$x\textasciicircum{}2\$ \#1 \textasciitilde{}\{\textbackslash{}end\} & "
    ) in latex


def test_the_comparison_imports_no_torch():
    script = "import sys, morl.evaluate.results; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
