import random

import pytest

import rewards
from rewards.checking import keep_faithful
from rewards.edits import apply


def judge(is_kept, seen=None):
    def measure(batch):
        pairs = list(zip(batch["sources"], batch["completions"], strict=True))
        if seen is not None:
            seen.append(pairs)
        return [float(is_kept(*pair)) for pair in pairs]

    return rewards.Metric(measure, {"sources", "completions"}, bounds=(0, 1))


def no_negation(source, rewrite):
    return "not" not in rewrite


def test_good_edits_stay_and_the_bad_one_is_undone():
    source = "It work well.\n\nThe curve are here and is smooth enough."
    rewrite = "It works well.\n\nThe curves are here and is not smooth enough!"
    ((text, kept, undone),) = keep_faithful(judge(no_negation), 0.5, [source], [rewrite])
    assert text == rewrite.replace("not ", "")
    assert (len(kept), len(undone)) == (3, 1)


def test_edits_that_only_work_together_stay_together():
    def is_kept(source, rewrite):
        return "not" not in rewrite and ("weakens" in rewrite) != ("reduces" in rewrite)

    source = "We ask whether weakens this new rule their will to act."
    rewrite = "We ask whether this new rule reduces their will not to act."
    assert keep_faithful(judge(is_kept), 0.5, [source], [rewrite])[0].text == rewrite.replace("not ", "")


def test_a_new_phrase_is_undone_whole():
    source, rewrite = "This topics have gotten less attention.", "This topics were not less studied."
    assert keep_faithful(judge(no_negation), 0.5, [source], [rewrite])[0].text == source


def test_only_failing_sentences_are_examined_and_rows_share_calls():
    seen = []
    source, rewrite = "He go to a big old shop. It is open.", "He goes to a big old store. It is not open."
    keep_faithful(judge(no_negation, seen), 0.5, [source] * 20, [rewrite] * 20)
    assert len(seen) == 3
    assert {new for call in seen[1:] for _, new in call} == {
        "He goes to a big old store.",
        " It is not open.",
        "He goes to a big old store. It is open.",
    }


def test_a_sentence_that_failed_must_then_pass_by_a_margin():
    metric = judge(lambda old, new: 1 - 0.6 * ("not" in new) - 0.3 * ("huge" in new))
    source, doubtful = "It is in a big old shop that sell food.", "It is in a huge old shop that sells food."
    checked = keep_faithful(metric, 0.5, [source] * 2, [doubtful, doubtful.replace("is", "is not")])
    assert [row.text for row in checked] == [doubtful, source.replace("sell", "sells")]


def test_a_quotation_in_another_language_is_left_as_it_was(variant):
    metric = rewards.load("faithfulness", model=variant("nli"))
    source = "It is the data that we have, and it is in the model. Das ist nicht gut und zu klein."
    assert keep_faithful(metric, 0.5, [source], [source.replace("klein", "winzig")])[0].text == source
    with pytest.raises(rewards.Unreadable):
        keep_faithful(metric, 0.5, ["Das ist nicht gut."], ["Das ist schlecht."])


def test_a_whole_that_fails_goes_back_to_its_source():
    source, rewrite = "He go. She run.", "He goes. She runs."
    metric = judge(lambda old, new: len(new) - len(old) <= 2)
    ((text, kept, undone),) = keep_faithful(metric, 0.5, [source], [rewrite])
    assert (text, kept, len(undone)) == (source, [], 2)


def test_blanks_and_bad_arguments():
    metric = judge(no_negation)
    assert [row.text for row in keep_faithful(metric, 0.5, ["Text.", ""], ["", ""])] == ["Text.", ""]
    assert keep_faithful(metric, 0.5, [], []) == []
    with pytest.raises(rewards.RewardError, match="1 sources and 0 rewrites"):
        keep_faithful(metric, 0.5, ["Text."], [])
    with pytest.raises(rewards.RewardError, match="lower is better"):
        keep_faithful(rewards.load("edit_distance"), 0.5, ["a"], ["b"])


def test_every_result_passes_and_its_edits_account_for_it(variant):
    rng = random.Random(0)
    words = ["we", "test", "the", "data.", "good", "bad", "not", "model."]
    sources = [" ".join(rng.choices(words, k=12)) for _ in range(25)]
    rewrites = [" ".join(rng.choice(words) if rng.random() < 0.3 else w for w in text.split()) for text in sources]
    metric = rewards.load("faithfulness", model=variant("nli"))
    checked = keep_faithful(metric, 0.5, sources, rewrites)
    assert min(metric(sources=sources, completions=[row.text for row in checked])) >= 0.5
    assert any(row.kept and row.undone for row in checked)
    for source, rewrite, (text, kept, undone) in zip(sources, rewrites, checked, strict=True):
        assert (apply(source, kept), apply(source, kept + undone)) == (text, rewrite)
