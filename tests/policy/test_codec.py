import json
import shutil

import pytest
from transformers import AutoTokenizer

import morl
from morl.data import Example
from morl.errors import MorlError
from morl.policy import Policy
from morl.policy.codec import Codec
from morl.policy.pieces import split_source
from morl.policy.template import columns, render
from tests.tiny import FAMILIES

AWKWARD = ["the model", "a </s> b <s> c <pad>", "x [[ y ]] = [[ z ]]", "é 数 {source} , n't ."]


@pytest.mark.parametrize("text", AWKWARD)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_target_comes_back_as_written_with_exactly_one_eos(tiny, family, text):
    codec = Codec(tiny(family))
    completion = codec.completion(text)
    assert completion[-1] == codec.eos == 2
    assert min(completion[:-1]) > 4
    assert codec.text(completion) == text


@pytest.mark.parametrize("family", FAMILIES)
def test_a_source_cannot_spell_a_special_token(tiny, family):
    codec = Codec(tiny(family))
    plain, awkward = (codec.prompt(Example(text)) for text in AWKWARD[:2])
    assert [token for token in awkward if token < 5] == [token for token in plain if token < 5]
    assert AWKWARD[1] in codec.tokenizer.decode(awkward)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_added_special_token_is_text_that_a_policy_learns_and_writes(tiny, tmp_path, family):
    start = Policy.load(tiny(family))
    start.codec.tokenizer.add_special_tokens({"extra_special_tokens": ["<note>"]})
    start.network.model.resize_token_embeddings(len(start.codec.tokenizer), mean_resizing=False)
    start.save(tmp_path)
    codec, text = Codec(str(tmp_path)), "we <note> test"
    assert codec.tokenizer.convert_tokens_to_ids("<note>") in codec.completion(text)
    assert codec.text((codec.bos, *codec.completion(text), codec.pad)) == text
    if family == "bart":
        rows = [{"source": "we test", "target": text}] * 20
        policy = morl.sft(tmp_path, rows, epochs=3, batch_size=1, learning_rate=1e-2, holdout=0, tracker="none")
        assert policy.rewrite("we test") == text


def test_each_family_is_framed_in_its_own_way(tiny):
    def framed(family, **options):
        codec = Codec(tiny(family), **options)
        return [codec.tokenizer.decode(ids) for ids in (codec.prompt(Example("A")), codec.start, codec.completion("B"))]

    assert framed("bart") == ["<s>A</s>", "</s><s>", "B</s>"]
    assert framed("t5", template="fix: {source}") == ["fix: A</s>", "<pad>", "B</s>"]
    assert framed("opt") == ["[[ A ]] = [[", "", " B ]]</s>"]
    assert framed("gpt2", template="{source}") == ["A\n", "", "B</s>"]
    assert framed("llama") == ["<s>user\nA</s><s>assistant\n", "", "B</s>"]


def test_galacticas_special_tokens_come_from_its_config(tiny):
    bare, codec = AutoTokenizer.from_pretrained(tiny("opt")), Codec(tiny("opt"))
    assert bare.eos_token is None
    assert (codec.bos, codec.pad, codec.eos) == (0, 1, 2)
    assert len(codec.tokenizer) == len(bare)


def test_the_template_is_saved_with_the_policy(tiny, tmp_path):
    Policy.load(tiny("gpt2"), "{tone}: <{source}> <", ">").save(tmp_path)
    codec = Codec(str(tmp_path))
    assert (codec.template, codec.suffix) == ("{tone}: <{source}> <", ">")


def test_templates():
    template = '{"to": "{tone}"} {{source}} {source}'
    assert columns(template) == ["tone"]
    assert render(template, Example("{tone}", columns={"tone": "dry"})) == '{"to": "dry"} {source} {tone}'
    with pytest.raises(MorlError, match=r"line 3.*'tone'.*Did you mean 'tones'"):
        render(template, Example("x", columns={"tones": "dry"}, origin="a.csv, line 3"))


def test_a_later_format_is_refused(tiny, tmp_path):
    shutil.copytree(tiny("bart"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "morl.json").write_text('{"version": 99}')
    with pytest.raises(MorlError, match="version 99"):
        Codec(str(tmp_path))


def test_a_models_own_code_runs_only_when_asked(tiny, tmp_path):
    shutil.copytree(tiny("gpt2"), tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": {"AutoConfig": "own.C"}})
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(MorlError, match="trust_remote_code"):
        Policy.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_policy_trained_on_single_sentences_gets_one_at_a_time(tiny, tmp_path):
    one, policy = "We test the bad model.", Policy.load(tiny("bart"))
    policy.remember([Example(one)] * 19 + [Example(f"{one} {one} {one}")])
    policy.save(tmp_path)
    split = split_source(Codec(str(tmp_path)), Example(f"{one} Good. {one}"))
    assert [piece for piece, _ in split if piece] == [f"{one} Good.", one]
    policy.remember([Example(f"{one} {one}")])
    assert len([piece for piece, _ in split_source(policy.codec, Example(f"{one} {one}")) if piece]) == 1
