import random
import time

import pytest

from rewards import RewardError
from rewards.edits import Edit, Span, align, apply, tokens

PIECES = ["the", "The", "cat", "cats", "a", "we", "We", "it's", "3.5", ".", ",", "(", "-", "测", "试", "。", "é", "🙂"]
GAPS = [" "] * 6 + ["", "", "  ", "\n", "\t"]


def alone(source, rewrite):
    return [apply(source, [edit]) for edit in align(source, rewrite)]


@pytest.mark.parametrize(
    ("source", "rewrite"),
    [
        ("They gained also weight.", "They also gained weight."),
        ("We ask how can a flexible mirror help.", "We ask how a flexible mirror can help."),
        ("In the end, we sold the farm.", "We sold the farm in the end."),
        ("However, we see it.", "We see it, however."),
        ("It rained, we left.", "It rained. We left."),
        ("It rained. We left.", "It rained, so we left."),
        ("First off, we left.", "We left."),
        ("It is more weak here.", "It is weaker here."),
        ("It is a  test.", "It is a test."),
        ("我们昨天去了北京。", "昨天我们去了北京。"),
        ("", "New text."),
        ("Old text.", ""),
    ],
)
def test_one_edit(source, rewrite):
    assert alone(source, rewrite) == [rewrite]


@pytest.mark.parametrize(
    ("source", "rewrite", "each"),
    [
        (
            "He go home.\n\nShe  run.",
            "He goes home.\n\nShe  runs.",
            ["He goes home.\n\nShe  run.", "He go home.\n\nShe  runs."],
        ),
        ("The result shows it.", "The results show it.", ["The results shows it.", "The result show it."]),
        ("It ends, they gets it.", "It ends. They earn it.", ["It ends. They gets it.", "It ends, they earn it."]),
        ("A very big dog ran.", "A big dog ran off.", ["A big dog ran.", "A very big dog ran off."]),
        ("这个方法很好，结果不对。", "这个办法很好，结果对。", ["这个办法很好，结果不对。", "这个方法很好，结果对。"]),
        ("How can a mirrors help?", "How a mirror can help?", ["How a mirror can help?"]),
        (
            "See how can one old mirror helps us now.",
            "See how one new mirror can helps us now.",
            ["See how one old mirror can helps us now.", "See how can one new mirror helps us now."],
        ),
        (
            "I saw the dogs. Dog ran.",
            "I saw dogs. The dog ran.",
            ["I saw dogs. Dog ran.", "I saw the dogs. The dog ran."],
        ),
    ],
)
def test_each_edit_applies_alone(source, rewrite, each):
    assert alone(source, rewrite) == each


def test_a_stray_match_does_not_split_a_deletion():
    source, rewrite = "So we saw near the old barn of the farm the cat go.", "Then we saw the cat run."
    assert alone(source, rewrite)[1] == "So we saw the cat go."


def test_a_sentence_moved_far_is_one_edit():
    middle = " ".join(f"Line {number} stays." for number in range(40))
    assert len(align(f"This one moves away. {middle}", f"{middle} This one moves away.")) == 1


@pytest.mark.parametrize("seed", range(5))
def test_all_edits_give_the_rewrite_and_any_subset_applies(seed):
    rng = random.Random(seed)
    for _ in range(400):
        old = [rng.choice(GAPS) + rng.choice(PIECES) for _ in range(rng.randrange(14))]
        new = list(old)
        for _ in range(rng.randrange(5)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randrange(3)] = [rng.choice(GAPS) + rng.choice(PIECES) for _ in range(rng.randrange(3))]
        source, rewrite = "".join(old) + rng.choice(GAPS), "".join(new) + rng.choice(GAPS)
        edits = align(source, rewrite)
        assert apply(source, []) == source
        assert apply(source, rng.sample(edits, len(edits))) == rewrite
        assert all(apply(source, [edit]) != source for edit in edits)
        assert not any(first.overlaps(second) for first in edits for second in edits if first is not second)


@pytest.mark.parametrize("seed", range(3))
def test_no_subset_joins_words_or_doubles_a_space(seed):
    rng = random.Random(seed)
    words = ["the", "cat", "cats", "dog", "ran", "runs", "far", "away"]
    for _ in range(300):
        source, rewrite = ("So " + " ".join(rng.choices(words, k=rng.randint(1, 8))) + "." for _ in range(2))
        text = apply(source, [edit for edit in align(source, rewrite) if rng.random() < 0.5])
        assert set(tokens(text)) <= {"So", ".", *words}
        assert "  " not in text and " ." not in text


def test_rewrites_share_equal_edits_and_clashing_ones_are_refused():
    source = "He go to a shop."
    first, second = align(source, "He goes to a store."), align(source, "He goes to a market.")
    assert first[0] == second[0] == Edit((Span(3, 5, "goes"),))
    assert first[1].overlaps(second[1])
    with pytest.raises(RewardError, match="overlap"):
        apply(source, [first[1], second[1]])


def test_a_long_text_is_aligned_quickly_and_exactly():
    rng = random.Random(0)
    old = [f"w{rng.randrange(10**6)}" for _ in range(30_000)]
    new = ["new" if index % 100 == 50 else word for index, word in enumerate(old) if not 1000 < index < 1040]
    source, rewrite = " ".join(old), " ".join(new)
    start = time.process_time()
    edits = align(source, rewrite)
    assert time.process_time() - start < 5
    assert len(edits) == 301 and apply(source, edits) == rewrite
