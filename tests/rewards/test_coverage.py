"""Model metrics on text that their tokenizer does not know."""

import shutil

import pytest
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

import rewards
from tests.tiny import WORDS


@pytest.fixture(scope="module")
def english(tiny, tmp_path_factory):
    """A classifier, also used as an encoder, that knows a few English words and nothing else."""
    folder = tmp_path_factory.mktemp("english")
    shutil.copytree(tiny("classifier"), folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tokenizer*"))
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<unk>", "<pad>", *WORDS])}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", pad_token="<pad>").save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(("name", "options"), [("similarity", {}), ("classifier", {"label": 0})])
def test_data_in_an_unknown_script_is_refused(english, name, options):
    reward = rewards.Reward({"term": rewards.load(name, model=english, **options)})
    with pytest.raises(rewards.Unreadable, match=r"term: .* cannot read this text: 100%"):
        reward(sources=["这顿饭很好吃"], completions=["这辆车很丑"])


def test_a_garbled_sample_scores_as_a_blank(english):
    metric = rewards.load("classifier", model=english, label=0, output="probability")
    assert metric(sources=["we test the model"], completions=["这辆车很丑"]) == [0]


def test_different_unknown_symbols_do_not_score_as_identical(english):
    source = "the model is very good 🙂"
    same, other = rewards.load("bertscore", model=english)(
        sources=[source] * 2, completions=[source, source.replace("🙂", "😡")]
    )
    assert same == pytest.approx(1, abs=1e-5) and 0.9 < other < 0.99
