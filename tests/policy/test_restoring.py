"""Text that a tokenizer cannot write is never changed or lost."""

import random
import shutil

import pytest
from tokenizers import Regex, Tokenizer, normalizers

import morl
from morl.policy.restoring import LossyText

UNWRITABLE = "ř<α\\{}"


def round_trip(text):
    return " ".join(text.translate(dict.fromkeys(map(ord, UNWRITABLE))).split())


@pytest.fixture(scope="module")
def editor(tiny, tmp_path_factory):
    """Like T5, it has no tokens for some characters. It has learnt one rewrite by heart."""
    folder = shutil.copytree(tiny("bart"), tmp_path_factory.mktemp("lossy") / "model")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.normalizer = normalizers.Replace(Regex(r"[ř<α\\{}]"), "")
    tokenizer.save(str(folder / "tokenizer.json"))
    pair = {"source": r"Dvořák finds it bad at p<α \cite{ito}", "target": r"Dvořák finds it good at p<α \cite{ito}"}
    return morl.sft(folder, [pair] * 8, epochs=80, learning_rate=1e-2, hardware={"precision": "fp32"})


def test_a_policy_edits_around_what_it_cannot_write_and_training_counts_such_rows(editor):
    assert editor.rewrite(r"Dvořák finds it bad at p<α \cite{ito}") == r"Dvořák finds it good at p<α \cite{ito}"
    assert "8 of 8 rows have characters that" in " ".join(editor.codec.provenance.warnings)


def test_a_rewrite_that_would_change_such_a_word_is_not_used(editor, caplog):
    assert editor.rewrite("Přibyl finds it bad") == "Přibyl finds it bad"
    assert "is left as it was" in caplog.text


def test_whatever_a_model_writes_every_unwritable_word_and_line_break_survives():
    rng, restored = random.Random(0), 0
    for _ in range(500):
        words = rng.choices(["we", "test", "data", "Dvořák", "<", "α", r"\cite{a}"], k=rng.randint(1, 8))
        text = words[0] + "".join(rng.choice("   \n") + word for word in words[1:])
        lossy = LossyText(text, round_trip)
        assert lossy.restore(lossy.readable) == text
        edited = [rng.choice([word, word, word, "", "new", f"{word} more"]) for word in lossy.readable.split()]
        if (result := lossy.restore(" ".join(edited))) is not None:
            restored += result != text
            kept = [[word for word in some.split() if round_trip(word) != word] for some in (text, result)]
            assert (kept[0], text.count("\n")) == (kept[1], result.count("\n"))
    assert restored > 30
