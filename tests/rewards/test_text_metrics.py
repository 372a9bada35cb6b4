"""The metrics without a model, against sacreBLEU and hand calculations."""

import math

import pytest
import sacrebleu
from pytest import approx

import rewards
from rewards.metrics.preservation import details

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
        ("GPT-2 took 10-20 s at −3", {"numbers": ["2", "10", "20", "-3"]}),
        ("from $5 to $6", {"numbers": ["5", "6"]}),
        ("In March, 2019 we ran it.", {"numbers": ["2019"]}),
        ("see [1, 2] and \\citep[p. 3]{ito19}", {"citations": ["[1,2]", "\\citep[p.3]{ito19}"]}),
        ("Ng (1993) or (Lučić and Li, 2018a; Ng, 1993)", {"citations": ["Ng 1993", "Lučić 2018a", "Ng 1993"]}),
        ("if $x_1 + 2$ and \\(y\\), p < .05.", {"formulas": ["$x_1+2$", "\\(y\\)", "p<.05"]}),
    ],
)
def test_details_are_found(text, found):
    assert details(text) == [(kind, spelling) for kind, spellings in found.items() for spelling in spellings]
