import json
import random
import shutil

import numpy as np
import pytest

import rewards
from rewards.errors import Unreadable
from rewards.metrics import faithfulness
from rewards.neural import heads
from rewards.passages import LONGEST, passages
from rewards.words import is_foreign, word_changes


@pytest.fixture
def asked(monkeypatch):
    """The pairs that reach the model."""
    seen, real = [], heads.class_logits
    monkeypatch.setattr(heads, "class_logits", lambda model, pairs: seen.extend(pairs) or real(model, pairs))
    return seen


@pytest.mark.parametrize(
    "pieces",
    [
        [("He go home.", "He goes home."), (" She stay.", " She stays.")],
        [("It rained, we left.", "It rained. We left."), (" All is well.", " All is well.")],
        [("All is well.", "All is well."), (" It rained. We left.", " It rained, so we left.")],
        [("We came.", "We came."), (" We saw it all. They left.", " They left.")],
        [("We came.", "We came."), (" They left. Nobody knows why.", " They left.")],
        [("They left.", "A new claim is made. They left."), (" We came.", " We came.")],
        [("Dogs bark. Cats purr.", "Cats purr. Dogs bark.")],
        [("他去了。", "他走了。"), ("她来了。", "她来了。")],
        [("", "")],
    ],
)
def test_sentences_are_aligned(pieces):
    assert passages(*map("".join, zip(*pieces, strict=True))) == pieces


def test_passages_join_to_their_texts():
    rng = random.Random(0)
    for _ in range(500):
        source, rewrite = ("".join(rng.choices(["We go", " far", ". ", ".", "\n\n", " "], k=9)) for _ in range(2))
        assert tuple(map("".join, zip(*passages(source, rewrite), strict=True))) == (source, rewrite)


def test_a_text_with_no_stops_is_cut_between_words():
    source = " ".join(f"w{number}" for number in range(1000))
    pieces = passages(source, source.replace(" w500 ", " not "))
    assert max(len(old) for old, _ in pieces) < LONGEST + 10
    assert sum(old != new for old, new in pieces) == 1


@pytest.mark.parametrize(
    ("source", "rewrite", "expected"),
    [
        ("The results was realy good.", "The result is really good.", (0, 0, 0, False)),
        ("We can't see 3 of 1,200.", "We cannot see three of 1200.", (0, 0, 0, False)),
        ("It is smooth.", "It is not smooth.", (0, 0, 1, False)),
        ("It may help.", "It helps.", (1, 0, 1, True)),
        ("It took about 5 days.", "It took roughly 5 days.", (0, 1, 0, False)),
        ("It is not able to.", "It is unable to.", (0, 0, 0, False)),
        ("We saw 1200 birds.", "We saw 1201 birds.", (1, 1, 1, False)),
        ("We saw old birds.", "We saw birds.", (1, 0, 0, True)),
    ],
)
def test_word_changes(source, rewrite, expected):
    assert word_changes(source, rewrite) == expected


GERMAN = "Die Ergebnisse sind gut und das Modell ist klein."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GERMAN, True),
        ("Los resultados son muy buenos para el modelo.", True),
        ("Результаты хорошие.", True),
        ("结果很好。", True),
        ("Smith et al. and van der Berg et al. flew to Los Angeles.", False),
        ("Let α + β = γ.", False),
        ("Results", False),
        ("", False),
    ],
)
def test_other_languages_are_recognised(text, expected):
    assert is_foreign(text) == expected


def test_another_language_is_never_scored_as_if_it_were_english(variant, caplog):
    metric = rewards.load("faithfulness", model=variant("nli"))
    batch = {"sources": [GERMAN], "completions": [GERMAN.replace("klein", "winzig")]}
    with pytest.raises(Unreadable, match="language: any"):
        metric(**batch)
    assert rewards.load("faithfulness", model=variant("nli"), language="any")(**batch)[0] > 0
    english = "It is the data that we have, and it is in the model. "
    assert metric(**{name: [english + texts[0]] for name, texts in batch.items()}) == [0]
    assert "another language" in caplog.text


def test_only_changed_sentences_reach_the_model_and_only_once(variant, asked):
    metric = rewards.load("faithfulness", model=variant("nli"))
    source = "We test it. The data is good."
    assert metric(sources=[source] * 2, completions=[source, source.replace(" ", "  ")]) == [1, 1]
    assert not asked
    for _ in range(2):
        metric(sources=[source, "The data is good."], completions=["We test it. The data is bad.", "The data is bad."])
    assert asked == [("The data is good.", "The data is bad."), ("The data is bad.", "The data is good.")]


def test_the_memo_is_bounded(variant, asked, monkeypatch):
    monkeypatch.setattr(faithfulness, "REMEMBERED", 2)
    metric = rewards.load("faithfulness", model=variant("nli"))
    batch = {"sources": ["good"] * 3, "completions": ["bad", "data", "model"]}
    assert metric(**batch) == pytest.approx(metric(**batch))
    assert len(asked) == 2 * (3 + 1)


def test_a_text_is_as_bad_as_its_worst_sentence(variant):
    metric = rewards.load("faithfulness", model=variant("nli"))
    rest = " ".join(f"We test model {number}." for number in range(200))
    pairs = [("The data is good.", "The data is not good."), ("We uses it.", "We use it.")]
    alone = metric(sources=[old for old, _ in pairs], completions=[new for _, new in pairs])
    source, rewrite = (f"{first} {rest} {last}" for first, last in zip(*pairs, strict=True))
    assert metric(sources=[source], completions=[rewrite]) == [min(alone)]


def test_a_folder_can_carry_its_own_weights(variant, tmp_path):
    folder = shutil.copytree(variant("nli"), tmp_path / "judge")
    config = json.loads((folder / "config.json").read_text())
    config["faithfulness"] = {"bias": faithfulness.Weights().bias + 1}
    (folder / "config.json").write_text(json.dumps(config))
    batch = {"sources": ["good"], "completions": ["bad"]}
    values = np.ravel([rewards.load("faithfulness", model=model)(**batch) for model in (variant("nli"), folder)])
    assert np.diff(np.log(values / (1 - values))) == pytest.approx([1])


def test_a_model_of_another_kind_is_refused(tiny, variant):
    with pytest.raises(rewards.RewardError, match="unknown label 'entailment'"):
        rewards.load("faithfulness", model=tiny("classifier")).check()
    with pytest.raises(rewards.RewardError, match="one output"):
        rewards.load("faithfulness", model=variant("reward"), label=0).check()


def test_gain_in_log_likelihood(tiny):
    gain, total = (rewards.load("log_likelihood", model=tiny("gpt2"), per=per) for per in ("gain", "text"))
    source, texts = "the model is good", ["the model is good", "we test the data", "bad"]
    values = gain(sources=[source] * 4, completions=[*texts, " "])
    assert values[:3] == pytest.approx(np.array(total(completions=texts)) - total(completions=[source]), abs=1e-4)
    assert values[0] == 0 and values[3] < min(values[:3])
