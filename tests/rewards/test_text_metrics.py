"""The metrics without a model, against sacreBLEU and hand calculations."""

import math
import time

import pytest
import sacrebleu
from pytest import approx

import rewards
from rewards.metrics.preservation import details, keeps_details

TEXTS = ["The results shows a clear gain.", "We tested it.", "", "It is faster than the old method, by far."]
REFERENCES = [
    ["The results show a clear gain.", "Results show a gain."],
    ["We tested it twice."],
    ["Nothing was found."],
    ["It is much faster than the old method.", "It beats the old method by far.", "It is faster."],
]


def one(name, source, completion, references=None, **options):
    return rewards.load(name, **options)(sources=[source], completions=[completion], references=[references])[0]


@pytest.mark.parametrize(
    ("name", "options", "corpus", "sentence"),
    [
        ("bleu", {}, sacrebleu.BLEU(), sacrebleu.BLEU(effective_order=True)),
        ("chrf", {}, sacrebleu.CHRF(word_order=2), sacrebleu.CHRF(word_order=2)),
        ("chrf", {"word_order": 0}, sacrebleu.CHRF(), sacrebleu.CHRF()),
    ],
)
def test_rows_and_resampled_corpora_equal_sacrebleu(name, options, corpus, sentence):
    metric = rewards.load(name, against="references", **options)
    statistics = metric.statistics(completions=TEXTS, references=REFERENCES)
    expected = [sentence.sentence_score(*row).score for row in zip(TEXTS, REFERENCES, strict=True)]
    assert metric.row_values(statistics) == approx(expected)
    for rows in ([0, 1, 2, 3], [3, 3, 0, 2]):
        streams = [[[*REFERENCES[row], None, None][k] for row in rows] for k in range(3)]
        assert metric.aggregate(statistics[rows]) == approx(
            corpus.corpus_score([TEXTS[r] for r in rows], streams).score
        )


def test_sari_by_hand():
    # Unigrams: add {x} of {x, y} gives 2/3; keep {a, b} for {a} gives 2/3; delete {c} of {b, c} gives 2/3.
    # Bigrams: delete {bc} of {ab, bc} gives 2/3. Trigrams: delete {abc} gives 1. The rest are 0.
    assert one("sari", "a b c", "A b x", ["a x y"]) == approx(100 * (4 * 2 / 3 + 1) / 12)


def test_sari_references_vote():
    # Keeping "a" counts twice and is wanted once: F1 2/3. Nothing else is added, kept or deleted.
    assert one("sari", "a", "a", ["a", "b"]) == approx(100 * (2 / 3) / 12)


def test_gleu_by_hand():
    source, fixed = "a b c d e f g x", "a b c d e f g h i j"
    # At each order the copy has one n-gram with x, which misses the reference and also costs a match.
    precisions = (6 / 8) * (5 / 7) * (4 / 6) * (3 / 5)
    assert one("gleu", source, source, [fixed]) == approx(100 * math.exp(1 - 10 / 8) * precisions**0.25)
    assert one("gleu", source, fixed, [fixed]) == approx(100)


def test_corpus_gleu_pools_counts_and_its_draws_agree():
    batch = {"sources": TEXTS * 20, "completions": [row[0] for row in REFERENCES] * 20, "references": REFERENCES * 20}
    expected, seeded = (rewards.load("gleu", draws=draws) for draws in ("expected", "seeded"))
    statistics = expected.statistics(**batch)
    assert expected.aggregate(statistics) != approx(expected.row_values(statistics).mean(), abs=1)
    assert seeded.aggregate(seeded.statistics(**batch)) == approx(expected.aggregate(statistics), abs=0.5)


@pytest.mark.parametrize(
    ("name", "source", "completion", "options", "value"),
    [
        ("exact_match", "a b", " a  b\n", {}, 1),
        ("exact_match", "a b", "A b", {}, 0),
        ("edit_distance", "a b c d", "a x c", {}, 2 / 4),
        ("edit_distance", "kitten", "sitting", {"unit": "characters"}, 3 / 7),
        ("edit_distance", "", "a b", {"against": "references", "references": ["x y", "a y"]}, 1 / 2),
        ("length_ratio", "a b c d", "a b c", {}, 3 / 4),
        ("length_ratio", "", "a b c", {"against": "references", "references": ["a", "a b c"]}, 3 / 2),
        ("repetition", "a b c", "a b c", {}, 0),
        ("repetition", "a b c", "A b, a b.", {}, 1 / 3),
        ("repetition", "a b a b", "a b a b", {}, 0),
        ("repetition", "a b a b", "a b a b a b", {}, 2 / 5),
        ("repetition", "a", "x x x", {"n": 1}, 2 / 3),
        ("preservation", "No details.", "Still none.", {}, 1),
        ("preservation", "It rose 12% in 3 of 3 runs [4].", "In 3 runs [4] it rose by 21%.", {}, 2 / 4),
        ("preservation", "It rose 12% [4].", "It rose [4].", {"kinds": ["citations"]}, 1),
        ("preservation", "As in (Ito et al., 2019), n = 1,200.", "As in Ito et al. (2019), n=1,200.", {}, 1),
        ("preservation", "It fell to -0.5, p < 0.05.", "It fell to 0.5, p > 0.05.", {}, 0),
    ],
)
def test_values_by_hand(name, source, completion, options, value):
    assert one(name, source, completion, **options) == approx(value)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("1,200 or .5 or 3.14, 7 percent", {"numbers": ["1200", "0.5", "3.14", "7%"]}),
        ("GPT-2 took 10-20 s at −3", {"numbers": ["2", "10", "20", "20 second", "-3"]}),
        ("from $5 to $6", {"numbers": ["5", "5 dollar", "6", "6 dollar"]}),
        ("In March, 2019 we ran it.", {"numbers": ["2019"]}),
        ("see [1, 2] and \\citep[p. 3]{ito19}", {"citations": ["[1,2]", "\\citep[p.3]{ito19}"]}),
        ("Ng (1993) or (Lučić and Li, 2018a; Ng, 1993)", {"citations": ["Ng 1993", "Lučić 2018a", "Ng 1993"]}),
        ("if $x_1 + 2$ and \\(y\\), p < .05.", {"formulas": ["$x_1+2$", "\\(y\\)", "p<.05"]}),
    ],
)
def test_details_are_found(text, found):
    assert details(text) == [(kind, spelling) for kind, spellings in found.items() for spelling in spellings]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("It rose from 10 to 20.", "It rose from 20 to 10."),
        ("We had 10 cats and 20 dogs.", "There were 20 cats and 10 dogs."),
        ("A scored 10 and B scored 20.", "B scored 10 and A scored 20."),
        ("It is 3/4.", "It is 4/3."),
        ("Cats purr [1] and dogs bark [2].", "Cats purr [2] and dogs bark [1]."),
        ("Take 10 mg.", "Take 10 g."),
        ("Take 10mg/kg.", "Take 10mg/day."),
        ("It took 3 days at 20 °C.", "It took 3 days at 20 °F."),
        ("It cost $5 million.", "It cost $5 billion."),
        ("It cost $5.", "It cost €5."),
        ("服用10毫克。", "服用10克。"),
        ("See Figure~\\ref{fig:a}.", "See the figure."),
        ("By \\eqref{a}, as \\textcite{ito} says.", "By \\eqref{b}, as \\textcite{ito} says."),
        ("See https://example.org/a.", "See https://example.org/b."),
    ],
)
def test_a_changed_detail_is_not_preserved(source, text):
    assert one("preservation", source, text) < 1 == one("preservation", source, source)
    assert not keeps_details(source, text)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("It rose from 10 to 20.", "It rose to 20 from 10."),
        ("We had 10 cats and 20 dogs.", "We had 20 dogs and 10 cats."),
        ("A scored 10 and B scored 20.", "B scored 20 and A scored 10."),
        ("In 2019, 40 people came.", "40 people came in 2019."),
        ("Take 10mg for 3 days.", "Over a 3-day course, take 10 milligrams."),
        ("It cost $5 at 20 °C.", "It cost 5 dollars at 20 degrees Celsius."),
        ("结果显著p<0.05所以成立", "由于p<0.05结论成立"),
    ],
)
def test_a_moved_or_respelled_detail_is_preserved(source, text):
    assert one("preservation", source, text) == 1
    assert keeps_details(source, text)


@pytest.mark.parametrize("text", ["这个方法的效果非常好", "この方法はとても良いです", "วิธีนี้ได้ผลดีมากเลย"])
def test_scripts_without_spaces_are_measured_by_character(text):
    near = text[:-1] + "哦"
    assert one("bleu", text, text) == approx(100)
    bleu = rewards.load("bleu")
    assert bleu.aggregate(bleu.statistics(sources=[text], completions=[text])) == approx(100)
    for name in ("bleu", "chrf", "gleu"):
        assert 80 < one(name, text, near, [text]) < 100
    assert one("sari", near, text, [text]) == approx(100)
    assert one("length_ratio", text, text * 3) == 3
    assert 0 < one("edit_distance", text, near) <= 0.1
    assert one("repetition", text, text * 3) > 0.5
    assert one("readability", text, text) < one("readability", text, text * 3) < 10


@pytest.mark.parametrize("name", ["edit_distance", "bertscore"])
def test_a_huge_line_is_refused_where_the_cost_is_quadratic(name):
    with pytest.raises(rewards.RewardError, match="the limit is 100,000"):
        one(name, "a b " * 60_000, "b c " * 60_000)


@pytest.mark.parametrize("piece", ["\\cite{", "1 ", "[1,"])
def test_preservation_takes_linear_time(piece):
    start = time.process_time()
    one("preservation", piece * 10_000, piece * 10_000)
    assert time.process_time() - start < 2


def test_many_rows_are_measured_in_chunks_with_the_same_result():
    texts = ["a " * (row % 7) for row in range(1200)]
    assert rewards.load("length_ratio")(sources=["a"] * 1200, completions=texts) == [row % 7 for row in range(1200)]


def test_a_slow_metric_shows_progress(monkeypatch, capfd):
    monkeypatch.setattr("rewards.progress.DELAY", 0.01)
    rewards.Reward({"slow": lambda completions: [time.sleep(0.3) or 0]})(completions=["a"])
    out, err = capfd.readouterr()
    assert not out and "slow:" in err
