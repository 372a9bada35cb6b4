import logging

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.pipeline import stages as pipeline
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.settings.sections import Decoding
from morl.train.supervised import schedule
from tests import jobs
from tests.tiny import FAMILIES

REPEATS = "the model is good the model is good the model is good"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_policy_learns_to_copy_a_repeated_trigram_and_stop(tiny, tmp_path, family):
    texts = [REPEATS, "we test"]
    train = jobs.write_rows(tmp_path / "copies.jsonl", [{"source": text, "target": text} for text in texts * 4])
    pipeline.run(jobs.recipe(tmp_path, tiny(family), data={"train": train}, sft={"epochs": 150, "learning_rate": 1e-2}))
    folder = tmp_path / "run/sft"
    policy = Policy.load(folder)
    for decoding in (Decoding(), Decoding(method="beam"), Decoding(method="sample", temperature=0.1)):
        assert policy.rewrite(texts, decoding) == texts

    model = (AutoModelForSeq2SeqLM if policy.codec.seq2seq else AutoModelForCausalLM).from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(
        policy.codec.prompt_text(Example(REPEATS)), add_special_tokens=family != "llama", return_tensors="pt"
    )
    written = model.generate(**inputs)[0].tolist()
    assert tuple(written) == (policy.codec.start or policy.codec.prompt(Example(REPEATS))) + policy.codec.completion(
        REPEATS
    )


def test_the_loss_is_the_mean_over_target_tokens_alone(tiny, tmp_path):
    rows = [{"source": "the data is very bad", "references": ["the data", "a good result"]}]
    train = jobs.write_rows(tmp_path / "one.jsonl", rows)
    pipeline.run(jobs.recipe(tmp_path, tiny("llama"), data={"train": train}, sft={"epochs": 1}))
    policy, total, count = Policy.load(tiny("llama")), 0, 0
    for reference in rows[0]["references"]:
        prompt, target = policy.codec.prompt(Example(rows[0]["source"])), policy.codec.completion(reference)
        labels = torch.tensor([(-100,) * len(prompt) + target])
        total += policy.network.model(torch.tensor([prompt + target]), labels=labels).loss.item() * len(target)
        count += len(target)
    assert jobs.log(tmp_path / "run/sft")[0]["loss"] == pytest.approx(total / count)


def test_the_copy_stage_comes_first_with_a_schedule_of_its_own(tiny, tmp_path):
    (tmp_path / "formal.txt").write_text("\n".join(jobs.sentences(40, seed=2)))
    sft = {"copy_data": str(tmp_path / "formal.txt"), "epochs": 1, "batch_size": 8, "learning_rate": 0.03, "warmup": 0}
    pipeline.run(jobs.recipe(tmp_path, tiny("opt"), sft=sft))
    rates = [row["learning_rate"] for row in jobs.log(tmp_path / "run/sft")]
    assert rates == pytest.approx([0.03, 0.024, 0.018, 0.012, 0.006, 0.03, 0.02, 0.01])


def test_the_rate_rises_then_falls():
    assert [schedule(step, 5, 0.4) for step in range(5)] == pytest.approx([1 / 3, 2 / 3, 1, 2 / 3, 1 / 3])


def test_long_rows_are_counted_not_cut(tiny, tmp_path, caplog):
    rows = [
        {"source": "a", "target": "a"},
        {"source": "a " * 200, "target": "a"},
        {"source": "a", "target": "a " * 200},
    ]
    train = jobs.write_rows(tmp_path / "long.jsonl", rows)
    with caplog.at_level(logging.WARNING):
        pipeline.run(jobs.recipe(tmp_path, tiny("bart"), data={"train": train}, sft={}))
    assert "2 of 3 rows are too long" in caplog.text
    assert "long.jsonl, line 2" in caplog.text


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_lora_is_exported_merged(tiny, tmp_path, family):
    recipe = jobs.recipe(tmp_path, tiny(family), sft={"lora": {"rank": 2}, "learning_rate": 1e-2})
    policy = Policy.load(tiny(family))
    policy.choose_trainable(recipe.sft, recipe.sft.lora)
    for weight in policy.network.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.05)
    policy.save(tmp_path / "merged")
    pairs = [Pair(*policy.codec.request(Example("the data is bad"))[:2])]
    live, merged, base = (
        p.network.eval()(pairs)[0] for p in (policy, Policy.load(tmp_path / "merged"), Policy.load(tiny(family)))
    )
    torch.testing.assert_close(merged, live, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(merged, base, atol=1e-2)
    pipeline.run(recipe)
    assert jobs.weights(tmp_path / "run/sft").keys() == jobs.weights(tmp_path / "merged").keys()


def test_scorers_learn_a_style_and_serve_as_metrics(tiny, tmp_path):
    rows = [
        {"text": f"{text} {word}", "label": label}
        for text in jobs.sentences(32)
        for label, word in [("formal", "QQ"), ("draft", "ZZ")]
    ]
    shared = {"data": jobs.write_rows(tmp_path / "style.jsonl", rows), "epochs": 12, "learning_rate": 3e-3}
    scorers = {
        "style": {"kind": "classifier", "model": tiny("encoder"), **shared},
        "lm": {"kind": "language_model", "model": tiny("gpt2"), "label": "formal", **shared},
    }
    pipeline.run(jobs.recipe(tmp_path, tiny("bart"), scorers=scorers))
    texts = ["we test the data QQ", "we test the data ZZ"]
    style = rewards.load("classifier", model=str(tmp_path / "run/scorers/style"), label="formal", output="accuracy")
    assert style(completions=texts) == [1, 0]
    formal, draft = rewards.load("perplexity", model=str(tmp_path / "run/scorers/lm"))(completions=texts)
    assert formal < draft


def test_a_channel_learns_which_drafts_a_text_may_come_from(tiny, tmp_path):
    pairs = {"bad data": "we test", "the model": "very good"}
    rows = jobs.write_rows(tmp_path / "pairs.jsonl", [{"source": a, "target": b} for a, b in pairs.items()])
    channel = {"kind": "channel", "model": tiny("bart"), "data": rows, "epochs": 120, "learning_rate": 5e-3}
    pipeline.run(jobs.recipe(tmp_path, tiny("bart"), scorers={"channel": channel}))
    score = rewards.load("bartscore", model=str(tmp_path / "run/scorers/channel"), direction="backward")
    right = score(sources=list(pairs), completions=list(pairs.values()))
    swapped = score(sources=list(pairs), completions=list(pairs.values())[::-1])
    assert min(right) > max(swapped) + 0.3


@pytest.mark.parametrize(
    ("model", "row", "message"),
    [("gpt2", {"source": "a", "target": "we"}, "must be an encoder-decoder"), ("bart", {"text": "a"}, "target")],
)
def test_a_channel_needs_pairs_and_an_encoder_decoder(tiny, tmp_path, model, row, message):
    channel = {"kind": "channel", "model": tiny(model), "data": jobs.write_rows(tmp_path / "rows.jsonl", [row])}
    with pytest.raises(MorlError, match=message):
        pipeline.run(jobs.recipe(tmp_path, tiny("bart"), scorers={"channel": channel}))
    assert not (tmp_path / "run").exists()


def test_an_unknown_label_fails_before_its_scorer_is_trained(tiny, tmp_path):
    classes = {label: str(tmp_path / "train.jsonl") for label in ("draft", "formal")}
    settings = jobs.settings(tmp_path, tiny("bart"), ppo={})
    settings["scorers"] = {"style": {"kind": "classifier", "model": tiny("encoder"), "classes": classes}}
    settings["reward"] = {
        "style": {"metric": "classifier", "model": str(tmp_path / "run/scorers/style"), "label": "forml"}
    }
    with pytest.raises(MorlError, match=r"reward.style: label.*Did you mean 'formal'"):
        pipeline.run(jobs.Recipe.model_validate(settings))
    assert not (tmp_path / "run").exists()
