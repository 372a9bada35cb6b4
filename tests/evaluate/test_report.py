"""The report, in a real browser."""

import json
import shutil

import numpy as np
import pytest

from morl.data import Example
from morl.evaluate import report
from morl.evaluate.comparison import Column, Comparison, System
from morl.evaluate.statistics import Measurement

MARKUP = [
    "</script><script>document.title = 'ran'</script>",
    "<img src=x onerror=\"document.title = 'ran'\"> <!-- <script>",
    "<b>bold</b> &amp; {{ 7 * 7 }} ${1 + 1} \\u003c",
    "two\nlines \u2028 and  spaces",
    "这个结果很好。 نتيجة جيدة 🙂",
    "\\ 'quoted'",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    page = browser.new_page()
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not errors
    assert len(requests) == 1


def texts(page, line):
    """One system's line in each row shown, without the words that it removed."""
    return page.locator(f"article .rewrite:nth-of-type({line}) .text").evaluate_all(
        "(all) => all.map((l) => [...l.childNodes].map((n) => n.localName == 'del' ? '' : n.textContent).join(''))"
    )


def test_markup_in_texts_and_names_stays_text(bench, visit):
    name, outputs = MARKUP[1], [*MARKUP[1:], MARKUP[0]]
    bench.data({"source": text, "target": "fine", "group": MARKUP[0]} for text in MARKUP)
    metrics = {MARKUP[0]: {"metric": "chrf"}, "__proto__": {"metric": "bleu", "against": "references"}}
    bench.run(systems={name: bench.outputs("ours", outputs)}, metrics=metrics, by="group")
    page = visit(bench.output / "report.html")
    page.select_option("#order", "row")
    assert texts(page, 1) == MARKUP
    assert texts(page, 2) == outputs
    assert page.title() == "run · MORL report"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.locator("#results tbody th").nth(1).text_content().strip() == name
    assert name in page.locator("#plot .name").all_text_contents()
    assert page.locator("#training").count() == 0


def test_diffs_mark_only_the_words_that_changed(bench, visit):
    bench.data([{"source": "We got a lot of results, and they is good."}, {"source": "这个结果很好"}])
    ours = bench.outputs("ours", ["We obtained a lot of results, and they are very good.", "这个方法很好"])
    bench.run(systems={"ours": ours}, metrics={"kept": {"metric": "chrf"}})
    page = visit(bench.output / "report.html")
    page.select_option("#order", "row")
    assert page.locator("article del").all_text_contents() == ["got", "is", "结果"]
    assert page.locator("article ins").all_text_contents() == ["obtained", "are very", "方法"]


def test_training_curves_come_from_the_log(bench, tiny, visit):
    bench.data(bench.rows[:2])
    policy = shutil.copytree(tiny("bart"), bench.folder / "policy")
    steps = [{"step": step, "reward": step / 9, "kl": 0.0, "metrics/<style>": -step} for step in range(1, 6)]
    steps[2] |= {"dev/reward": 0.4, "kl": float("nan")}
    bench.write("policy/log.jsonl", [*map(json.dumps, steps), '{"step": 6, "rew'])
    bench.run(systems={"tuned": str(policy)}, decoding={"max_new_tokens": 2})
    page = visit(bench.output / "report.html")
    assert page.locator("figcaption").all_text_contents() == ["total reward", "KL", "<style>"]
    assert (page.locator("#curves polyline").count(), page.locator("#curves circle").count()) == (3, 1)


def test_ten_thousand_rows_can_be_sorted_and_searched(tmp_path, visit):
    examples = [Example(f"Draft number {row}x says that {'the data is good and ' * 10}stops.") for row in range(10_000)]
    errors = np.random.default_rng(0).random((2, len(examples), 1))
    errors[1, 4321], errors[1, 77] = -5, 5
    systems = [
        System(
            name,
            [[example.source.replace("good", word) for example in examples]],
            scores={"errors": Measurement([values], np.mean)},
            row_values={"errors": [values[:, 0].tolist()]},
        )
        for name, word, values in zip(["input", "ours"], ["good", "sound"], errors, strict=True)
    ]
    comparison = Comparison(examples, systems, [Column("errors", "", higher_is_better=False)], resamples=100)
    comparison.table = comparison.tabulate(np.arange(len(examples)))
    (tmp_path / "report.html").write_text(report.page(comparison, "large", ("errors", "errors")), encoding="utf-8")
    page = visit(tmp_path / "report.html")
    headings = page.locator("article h3")
    assert headings.count() == 20
    assert headings.first.text_content().startswith("Row 4322errors better by")
    page.select_option("#order", "loss")
    assert headings.first.text_content().startswith("Row 78errors worse by")
    page.click("#more")
    assert headings.count() == 40
    page.fill("#search", "NUMBER 9999x")
    assert page.locator("#count").text_content().startswith("1 of 10,000 rows.")
    assert page.locator("#more").is_hidden()
