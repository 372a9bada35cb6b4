"""A model that cannot work as given is refused before any training, and a saved one replaces only itself."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

import morl as library
import rewards
from rewards import RewardError
from tests import jobs


def edit_weights(change):
    def edit(folder, tiny):
        save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})

    return edit


def edit_config(**changes):
    def edit(folder, tiny):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    return edit


def remove_tokenizer(folder, tiny):
    for file in folder.glob("tokenizer*"):
        file.unlink()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (edit_weights(lambda old: {f"module.{key}": one for key, one in old.items()}), "under a wrapper's names"),
        (edit_weights(lambda old: {key: one for key, one in old.items() if ".1.fc1" not in key}), "it lacks"),
        (edit_weights(lambda old: {key: one / 0 for key, one in old.items()}), "NaN or infinite"),
        (edit_config(num_hidden_layers=1), "has no place for"),
        (edit_config(ffn_dim=48), "does not match its config"),
        (edit_config(eos_token_id=200), "another model's tokenizer"),
        (remove_tokenizer, "tokenizer"),
        (lambda folder, tiny: shutil.copytree(tiny("masked"), folder, dirs_exist_ok=True), "encoder-only"),
    ],
)
def test_a_model_that_cannot_work_is_refused_in_one_line(morl, tiny, tmp_path, harm, message):
    harm(folder := shutil.copytree(tiny("opt"), tmp_path / "model"), tiny)
    recipe = jobs.recipe_file(tmp_path, str(folder), sft={})
    (tmp_path / "in.txt").write_text("we test")
    for words in (["sft", recipe, "--dry-run"], ["sft", recipe], ["rewrite", "--policy", folder, "--input", "in.txt"]):
        status, out, error = morl(*words)
        assert (status, out, error.count("\n")) == (1, "", 1)
        assert message in error
    assert not (tmp_path / "run/sft").exists()


def test_a_scorer_and_a_metric_refuse_misnamed_weights_too(tiny, tmp_path):
    folder = shutil.copytree(tiny("classifier"), tmp_path / "model")
    edit_weights(lambda old: {f"module.{key}": one for key, one in old.items()})(folder, tiny)
    with pytest.raises(library.MorlError, match="under a wrapper's names"):
        library.train_scorer("classifier", folder, classes={"a": ["we"], "b": ["test"]})
    with pytest.raises(RewardError, match="under a wrapper's names"):
        rewards.load("classifier", model=folder, label="formal")(completions=["we"])


def test_saving_replaces_only_an_earlier_policy(tiny, tmp_path):
    library.Policy.load(tiny("opt")).save(tmp_path / "a")
    (tmp_path / "a/notes.txt").write_text("mine")
    (policy := library.Policy.load(tiny("bart"))).save(tmp_path / "a")
    assert library.Policy.load(tmp_path / "a").codec.seq2seq and (tmp_path / "a/notes.txt").read_text() == "mine"
    assert len({(tmp_path / "a" / name).stat().st_mode for name in ("model.safetensors", "config.json")}) == 1
    with pytest.raises(library.MorlError, match="holds files that MORL did not write"):
        policy.save(shutil.copytree(tiny("opt"), tmp_path / "theirs"))
