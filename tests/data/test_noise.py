from functools import partial
from random import Random

import pytest

from morl import data
from morl.data import DataSpec, noise
from morl.errors import MorlError

TEXT = "The results of these studies were quite large, and it shows a clear trend in 2019."


@pytest.mark.parametrize("change", [noise.spelling, noise.delete, noise.split, noise.learner])
def test_a_change_is_seeded_small_and_leaves_numbers_alone(change):
    for seed in range(50):
        text = noise.changed(TEXT, change, 0.1, Random(seed))
        assert text == noise.changed(TEXT, change, 0.1, Random(seed)) != TEXT
        assert len(set(TEXT.split()) - set(text.split())) <= 2
        assert text.endswith("2019.")


@pytest.mark.parametrize("text", ["", "a", "...", "你好"])
def test_odd_texts_survive(text):
    for change in (noise.spelling, noise.delete, noise.split, noise.learner):
        assert noise.changed(text, change, 1, Random(0)) != "" or text == ""
    assert noise.swapped(text, 1, Random(0)) == text


def test_a_learner_errs_in_articles_prepositions_number_and_agreement():
    found = " | ".join(noise.changed(TEXT, noise.learner, 0, Random(seed)) for seed in range(200))
    for fault in (
        "A results",
        "shows clear",
        "results on these",
        "these study ",
        "The result of",
        "studies was",
        "it show a",
    ):
        assert fault in found


def test_swapping_keeps_the_words():
    text = noise.swapped(TEXT, 0.1, Random(0))
    assert text != TEXT
    assert sorted(text.split()) == sorted(TEXT.split())


def test_synonyms_come_from_wordnet(tmp_path):
    with pytest.raises(MorlError, match="synonym needs WordNet"):
        noise.read_wordnet(str(tmp_path))
    for kind in ("noun", "verb", "adv"):
        (tmp_path / f"data.{kind}").write_text("  1 A licence comes first.\n")
    (tmp_path / "data.adj").write_text("00000001 00 a 03 large 0 very_big(a) 0 Jumbo 1 000 | of some size\n")
    change = partial(noise.synonym, noise.read_wordnet(str(tmp_path)))
    assert noise.changed("Large, we said.", change, 1, Random(0)) == "Very big, we said."


def test_tokenised_text_is_cleaned_on_request(tmp_path):
    (tmp_path / "a.tsv").write_text("source\ttarget\nit 's $ 5 ( or so ) , is n't it ?\tyes .\n")
    (row,) = data.read(DataSpec(path=tmp_path / "a.tsv", detokenize=True))
    assert (row.source, row.references) == ("it's $5 (or so), isn't it?", ("yes.",))
