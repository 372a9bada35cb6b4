import json
import math
import random

import pytest
from sklearn.metrics import cohen_kappa_score

from morl.data.ratings import kappa
from tests import jobs

TEXTS = ["clear", "muddled", "broken off", "arguable", "gold one", "gold two"]
GOLD = ["", "", "", "", 1, 5]
# rater: (seconds, scores). Only the first two pass: 500 s is not over 500, and 4 + 2 is not under 6.
WORK = {
    "r1": (900, [5, 1, 0, 2, 1, 5]),
    "r2": (501, [3, 2, 4, 3, 3, 2]),
    "r3": (500, [1, 5, 3, 3, 1, 5]),
    "r4": (900, [3, 3, 3, 3, 3, 3]),
    "r5": (900, [1, 5, 3, 3, 5, 3]),
}


def sheet(path, separator=",", header="text,rater,task,score,seconds,gold"):
    rows = [
        f"{text},{rater},t1,{score},{seconds},{gold}"
        for rater, (seconds, scores) in WORK.items()
        for text, score, gold in zip(TEXTS, scores, GOLD, strict=True)
    ]
    path.write_text("\n".join([header, *rows]).replace(",", separator), encoding="utf-8")
    return path


@pytest.mark.parametrize("messy", [False, True])
def test_a_worked_example(morl, tmp_path, messy):
    options = (";", "\ufeffRatings\n\nText,Rater,Task,Score,Seconds,GOLD") if messy else ()
    status, out, _ = morl("corpus", "label", sheet(tmp_path / "r.csv", *options), "--output", "c.jsonl")
    assert status == 0
    assert list(map(json.loads, (tmp_path / "c.jsonl").read_text().splitlines())) == [
        {"text": "clear", "label": "formal", "scores": [5, 3]},
        {"text": "muddled", "label": "informal", "scores": [1, 2]},
    ]
    for line in (
        "Rejected 3 of 5 tasks",
        "'r3' on 't1': too fast\n",
        "'r4' on 't1': too uniform\n",
        "'r5' on 't1': far from gold\n",
        "1 disputed, 1 formal, 1 incomplete, 1 informal",
        "labels: 66.7% agree, and Cohen's kappa is 0.400",
    ):
        assert line in out


def test_bad_ratings_are_named_and_no_input_is_written_over(morl, tmp_path):
    file = sheet(tmp_path / "r.csv")
    file.write_text(file.read_text().replace("clear,r1,t1,5", "clear,r1,t1,five"))
    assert "line 2: 'score' must be a plain number" in morl("corpus", "label", file, "--output", "c.jsonl")[2]
    texts = jobs.write_rows(tmp_path / "t.jsonl", [{"text": "One."}])
    assert "would be lost" in morl("corpus", "select", texts, "--output", texts)[2]


@pytest.mark.parametrize("seed", range(20))
def test_kappa_is_scikit_learns(seed):
    draw = random.Random(seed)
    firsts = draw.choices(range(6), k=draw.randint(5, 60))
    seconds = [score if draw.random() < 0.5 else draw.randrange(5) for score in firsts]
    assert kappa(list(zip(firsts, seconds, strict=True))) == pytest.approx(cohen_kappa_score(firsts, seconds))
    assert math.isnan(kappa([(1, 1)]))


def test_paragraphs_are_selected_by_length(morl, tmp_path):
    sentence = "We saw Fig. 2 and liked it. "
    (tmp_path / "p.txt").write_text("\n".join([sentence * 2, sentence * 3, sentence * 15, "One. Two. Three."]))
    assert "Kept 1 of 4" in morl("corpus", "select", "p.txt", "--output", "kept.jsonl")[1]
    assert json.loads((tmp_path / "kept.jsonl").read_text())["text"].strip() == (sentence * 3).strip()


def test_statistics_by_side(morl, tmp_path):
    rows = [{"source": "We test. It work.", "target": "We test. It works."}, {"source": "Bad", "target": "Bad!!!"}]
    out = morl("corpus", "stats", jobs.write_rows(tmp_path / "p.jsonl", rows))[1]
    assert "| sources | 2 | 3 | 5 | 2.50 | 1.50 | 0.00 |" in out
    assert "| references | 2 | 3 | 5 | 2.50 | 1.50 | 2.00 |" in out
