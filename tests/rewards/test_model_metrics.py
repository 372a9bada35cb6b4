"""The model metrics against plain, unbatched uses of the same models."""

import gc
import math
import shutil
import weakref

import numpy as np
import pytest
import torch
import transformers as hf
from pytest import approx

import rewards
from rewards import RewardError
from rewards.checkpoint import Checkpoint
from tests.tiny import WINDOW

SOURCES = ["we test the model", "the result is very good and we test this", "we test the model"]
TEXTS = ["this model is good", "bad", "the data shows the method was very bad"]
BATCH = {"sources": SOURCES, "completions": TEXTS}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def plain(head, folder):
    return getattr(hf, f"AutoModel{head}").from_pretrained(folder).eval(), hf.AutoTokenizer.from_pretrained(folder)


def class_logits(folder, *columns):
    model, tokenizer = plain("ForSequenceClassification", folder)
    return torch.cat([model(**tokenizer(*row, return_tensors="pt")).logits for row in zip(*columns, strict=True)])


def losses(folder, start):
    model, tokenizer = plain("ForCausalLM", folder)
    rows = [torch.tensor([start + tokenizer.encode(text, add_special_tokens=False)]) for text in TEXTS]
    return np.array([model(ids, labels=ids).loss.item() for ids in rows]), np.array([r.numel() - 1 for r in rows])


def test_classifier_outputs(tiny, variant):
    for folder in (tiny("classifier"), variant("no_pad")):
        logits = class_logits(folder, TEXTS)
        expected = {"logit": logits[:, 1], "probability": logits.softmax(1)[:, 1], "accuracy": logits.argmax(1)}
        for output, values in expected.items():
            metric = rewards.load("classifier", model=folder, label=1, output=output)
            assert metric(**BATCH) == approx(values.tolist(), abs=1e-5)


def test_classifier_with_one_output_uses_a_sigmoid(variant):
    metric = rewards.load("classifier", model=variant("reward"), label=0, output="probability")
    assert metric(**BATCH) == approx(class_logits(variant("reward"), TEXTS).sigmoid()[:, 0].tolist(), abs=1e-5)


def test_classifier_label_from_a_column(tiny):
    metric = rewards.load("classifier", model=tiny("classifier"), label_column="style")
    assert metric.needs == {"completions", "style"}
    expected = class_logits(tiny("classifier"), TEXTS)[[0, 1, 2], [1, 0, 1]]
    assert metric(**BATCH, style=["formal", "Draft", 1]) == approx(expected.tolist(), abs=1e-5)
    with pytest.raises(RewardError, match=r"row 2 .*'style'.*Did you mean 'formal'"):
        metric(completions=["", "a", "b"], style=["formal", "draft", "fromal"])


def test_cloze(tiny):
    model, tokenizer = plain("ForMaskedLM", tiny("masked"))
    words, expected = [tokenizer.encode(w, add_special_tokens=False)[0] for w in (" good", " bad")], []
    for text in TEXTS:
        ids = tokenizer(f"The following text is <mask>: {text}", return_tensors="pt").input_ids
        expected.append(model(ids).logits[ids == tokenizer.mask_token_id][0, words].softmax(0)[1].item())
    metric = rewards.load("cloze", model=tiny("masked"), labels=["good", "bad"], label="bad")
    assert metric(**BATCH) == approx(expected, abs=1e-5)


def test_reward_model_reads_a_pair_a_chat_or_the_completion(variant):
    pair, chat = variant("reward"), variant("chat_reward")
    chats = [f"user\n{source}</s><s>assistant\n{text}</s>" for source, text in zip(SOURCES, TEXTS, strict=True)]
    for options, logits in [
        ({"model": pair}, class_logits(pair, SOURCES, TEXTS)),
        ({"model": pair, "context": "none"}, class_logits(pair, TEXTS)),
        ({"model": chat}, class_logits(chat, chats)),
    ]:
        assert rewards.load("reward_model", **options)(**BATCH) == approx(logits[:, 0].tolist(), abs=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama", "bloom", "scaled_logits"])
def test_likelihood_and_perplexity(tiny, variant, family):
    folder = variant(family) if family == "scaled_logits" else tiny(family)
    loss, _ = losses(folder, [2 if family == "gpt2" else 0])
    assert rewards.load("log_likelihood", model=folder)(**BATCH) == approx(-loss, abs=1e-4)
    assert rewards.load("perplexity", model=folder)(**BATCH) == approx(np.exp(loss), rel=1e-4)


def test_perplexity_averages(tiny):
    loss, counts = losses(tiny("gpt2"), [2])
    pooled = math.exp(loss @ counts / counts.sum())
    for average, value in {"mean": np.exp(loss).mean(), "median": np.median(np.exp(loss)), "tokens": pooled}.items():
        metric = rewards.load("perplexity", model=tiny("gpt2"), average=average)
        assert metric.aggregate(metric.statistics(**BATCH)) == approx(value, rel=1e-4)
    first, single, third = rewards.load("perplexity", model=tiny("gpt2"), start_token=False)(**BATCH)
    assert [first, third] == approx(np.exp(losses(tiny("gpt2"), [])[0][::2]), rel=1e-4)
    assert single == 1e6


def test_perplexity_with_a_model_for_each_style(tiny):
    metric = rewards.load("perplexity", models={"old": tiny("gpt2"), "new": tiny("llama")}, model_column="style")
    old, new = np.exp(losses(tiny("gpt2"), [2])[0]), np.exp(losses(tiny("llama"), [0])[0])
    assert metric(**BATCH, style=["new", "old", "new"]) == approx([new[0], old[1], new[2]], rel=1e-4)
    with pytest.raises(RewardError, match=r"row 1 .*unknown style 'older'"):
        metric(**BATCH, style=["new", "older", "new"])


def test_extra_tokens_earn_nothing_per_shorter(tiny):
    loss, counts = losses(tiny("gpt2"), [2])
    assert counts.tolist() == [4, 1, 8]
    metric = rewards.load("log_likelihood", model=tiny("gpt2"), per="shorter")
    assert metric(**BATCH) == approx(-loss * [1, 1, 8 / 4], abs=1e-4)


def test_dropped_tokens_earn_their_cost_per_source(tiny):
    loss, _ = losses(tiny("gpt2"), [2])
    metric = rewards.load("log_likelihood", model=tiny("gpt2"), per="source")
    scores = metric(sources=["we test the model"] * 3, completions=BATCH["completions"])
    assert scores == approx(-loss * [4, 1, 8] / 4, abs=1e-4)


def test_long_text_scores_every_token_once_with_context(tiny):
    model, tokenizer = plain("ForCausalLM", tiny("gpt2"))
    text = " ".join(["we test the model"] * 40)
    ids = torch.tensor([2, *tokenizer.encode(text)])
    assert len(ids) == 161

    def log_probs(window):
        return model(window[None, :-1]).logits[0].log_softmax(1).gather(1, window[1:, None])

    expected = torch.cat([log_probs(ids[: WINDOW + 1]), log_probs(ids[WINDOW // 2 :])[WINDOW // 2 :]])
    assert len(expected) == 160
    assert rewards.load("log_likelihood", model=tiny("gpt2"))(completions=[text]) == approx([expected.mean().item()])


@pytest.mark.parametrize("family", ["biased_bart", "t5"])
def test_bartscore_directions(tiny, variant, family):
    folder = tiny(family) if family == "t5" else variant(family)
    model, tokenizer = plain("ForSeq2SeqLM", folder)

    def scores(givens, targets):
        rows = [tokenizer(g, text_target=t, return_tensors="pt") for g, t in zip(givens, targets, strict=True)]
        return np.array([-model(**row).loss.item() for row in rows])

    forward, backward = scores(SOURCES, TEXTS), scores(TEXTS, SOURCES)
    for direction, values in {"forward": forward, "backward": backward, "both": (forward + backward) / 2}.items():
        assert rewards.load("bartscore", model=folder, direction=direction)(**BATCH) == approx(values, abs=1e-4)


def test_similarity_takes_the_best_reference(tiny):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(tiny("encoder"))
    cosines = model.similarity(model.encode(TEXTS), model.encode(SOURCES))
    assert rewards.load("similarity", model=tiny("encoder"))(**BATCH) == approx(cosines.diag().tolist(), abs=1e-5)
    metric = rewards.load("similarity", model=tiny("encoder"), against="references")
    assert metric(completions=TEXTS, references=[SOURCES] * 3) == approx(cosines.amax(1).tolist(), abs=1e-5)


@pytest.mark.parametrize("family", ["encoder", "masked"])
def test_bertscore_equals_the_library(tiny, family):
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=tiny(family), num_layers=1)
    scorer._tokenizer.model_max_length, scorer._tokenizer.cls_token, scorer._tokenizer.sep_token = 99, "<s>", "</s>"
    for output, values in zip(("precision", "recall", "f1"), scorer.score(TEXTS, SOURCES), strict=True):
        metric = rewards.load("bertscore", model=tiny(family), layer=1, output=output)
        assert metric(**BATCH) == approx(values.tolist(), abs=1e-5)


def test_entailment_directions(variant):
    folder = variant("nli")
    forward, backward = (class_logits(folder, *pair).softmax(1)[:, 2] for pair in [(SOURCES, TEXTS), (TEXTS, SOURCES)])
    for direction, values in {"forward": forward, "backward": backward, "both": forward.minimum(backward)}.items():
        metric = rewards.load("entailment", model=folder, direction=direction)
        assert metric(**BATCH) == approx(values.tolist(), abs=1e-5)


def test_local_judge_gives_the_expected_grade(tiny):
    model, tokenizer = plain("ForCausalLM", tiny("llama"))
    expected = []
    for text in TEXTS:
        chat = f"user\n{text}\n\nAnswer with one whole number from 0 to 2, and nothing else.</s><s>assistant\n"
        logits = model(**tokenizer(chat, return_tensors="pt")).logits[0, -1]
        expected.append(float(logits[tokenizer.convert_tokens_to_ids(list("012"))].softmax(0) @ torch.arange(3.0)))
    metric = rewards.load("judge", model=tiny("llama"), rubric="{completion}", scale=[0, 2])
    assert metric(**BATCH) == approx(expected, abs=1e-5)


def test_half_precision_stays_close(tiny):
    for name, family in (("log_likelihood", "gpt2"), ("bartscore", "bart"), ("similarity", "encoder")):
        half = rewards.load(name, model=tiny(family), dtype="bfloat16")(**BATCH)
        assert half == approx(rewards.load(name, model=tiny(family))(**BATCH), abs=0.05)


def test_weights_load_late_once_and_leave_no_trace(tiny, tmp_path):
    folder = tmp_path / "scorer"
    first, second = (rewards.load(name, model=folder) for name in ("perplexity", "log_likelihood"))
    with pytest.raises(RewardError, match=r"perplexity: there is no model folder .*scorer"):
        first.check()
    shutil.copytree(tiny("gpt2"), folder)
    state = torch.get_rng_state()
    first(**BATCH)
    assert torch.equal(torch.get_rng_state(), state)
    shared = weakref.ref(Checkpoint(str(folder)).weights("ForCausalLM"))
    second(**BATCH)
    del first
    gc.collect()
    assert shared() is not None, "the second metric should hold the same weights"
    del second
    gc.collect()
    assert shared() is None


def test_a_folder_trained_again_is_loaded_again(tiny, tmp_path):
    shutil.copytree(tiny("gpt2"), tmp_path, dirs_exist_ok=True)
    old = rewards.load("perplexity", model=tmp_path)
    before = old(**BATCH)
    (tmp_path / "model.safetensors").unlink()
    shutil.copytree(tiny("llama"), tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    assert rewards.load("perplexity", model=tmp_path)(**BATCH) != before


def test_a_source_is_encoded_once_and_equal_rows_are_scored_once(tiny):
    model, rows = Checkpoint(tiny("bart")).weights("ForSeq2SeqLM"), {"encoder": [], "decoder": []}
    metric = rewards.load("bartscore", model=tiny("bart"))
    metric(**BATCH)
    with (
        model.get_encoder().register_forward_hook(lambda _, __, out: rows["encoder"].extend(out[0])),
        model.get_decoder().register_forward_hook(lambda _, __, out: rows["decoder"].extend(out[0])),
    ):
        metric(sources=SOURCES * 2, completions=TEXTS * 2)
    assert (len(rows["encoder"]), len(rows["decoder"])) == (2, 3)


@pytest.mark.parametrize(
    ("name", "family", "options", "message"),
    [
        ("classifier", "classifier", {"label": "formol"}, "Did you mean 'formal'"),
        ("perplexity", "bart", {}, "not a causal language model"),
        ("log_likelihood", "masked", {}, "not a causal language model"),
        ("bartscore", "gpt2", {}, "not an encoder-decoder"),
        ("reward_model", "classifier", {}, "has 2 outputs"),
        ("entailment", "classifier", {}, "unknown label 'entailment'. Known: draft, formal"),
        ("bertscore", "encoder", {"layer": 3}, "layer is 3"),
        ("cloze", "masked", {"labels": ["good", "dreadful"], "label": "good"}, "'dreadful' is not a single token"),
        ("cloze", "gpt2", {"labels": ["good", "bad"], "label": "good"}, "no mask token"),
    ],
)
def test_check_needs_no_weights(tiny, tmp_path, name, family, options, message):
    shutil.copytree(tiny(family), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(RewardError, match=f"{name}: .*{message}"):
        rewards.load(name, model=tmp_path, **options).check()


def test_an_untrained_head_or_a_missing_tokenizer_is_refused(tiny, tmp_path):
    with pytest.raises(RewardError, match="not trained as an AutoModelForSequenceClassification"):
        rewards.load("classifier", model=tiny("encoder"), label=0)(**BATCH)
    shutil.copytree(tiny("classifier"), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(RewardError, match=r"tokenizer|cannot load"):
        rewards.load("classifier", model=tmp_path, label=0)(**BATCH)
