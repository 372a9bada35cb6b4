from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from morl.errors import MorlError
from morl.recipe import reading
from morl.recipe.reading import bundled_names, dump_recipe, load_recipe
from morl.settings.training import PPO, SFT

RECIPE = """\
output_dir: runs/a
data:
  train: ${recipe_dir}/train.csv
  dev: {source: dev.0, references: dev.1}
sft:
reward:
  style: {metric: classifier, model: "${output_dir}/scorer", label: no, floor: 1e-5}
  meaning: {metric: similarity, at_least: 0.9}
ppo:
  learning_rate: 3e-6
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(text, *overrides):
        Path("r.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_recipe("r.yaml", overrides)

    return call


def test_yaml_means_what_people_expect(load):
    recipe = load(RECIPE)
    assert (recipe.sft, recipe.ppo, recipe.evaluate) == (SFT(), PPO(learning_rate=3e-6), None)
    assert recipe.reward["style"].model_extra == {"model": "runs/a/scorer", "label": "no", "floor": 1e-5}
    assert recipe.data.train.path == str(Path.cwd() / "train.csv")
    assert load("\ufeff" + RECIPE.replace("\n", "\r\n")) == recipe
    assert load("policy:\n  template: {source}").policy.template == "{source}"
    assert load("sft: null").sft is None
    assert load("sft: &a {epochs: 5, batch_size: 2}\nppo: {epochs: 1, <<: *a}").ppo == PPO(epochs=1, batch_size=2)


@pytest.mark.parametrize("text", ["007", "1.10", "2027-01-02", "true"])
def test_text_that_looks_like_something_else_stays_as_written(load, text):
    recipe = load(f"output_dir: {text}\npolicy:\n  model: {text}\n  suffix: ${{output_dir}}")
    assert str(recipe.output_dir) == recipe.policy.model == recipe.policy.suffix == text


def test_overrides(load):
    recipe = load(
        RECIPE,
        *("output_dir=b", "sft=null", "reward.meaning=null", "reward.style.floor=null", "ppo.learning_rate=null"),
        *("reward.new={metric: chrf, weight: 2e-1}", "evaluate.by=[a, b]", "data.train.limit=4", "deepspeed.stage=2"),
    )
    assert (recipe.sft, recipe.ppo, list(recipe.reward)) == (None, PPO(), ["style", "new"])
    assert recipe.reward["style"].model_extra == {"model": "b/scorer", "label": "no"}
    assert (recipe.reward["new"].weight, recipe.evaluate.by, recipe.deepspeed.stage) == (0.2, ["a", "b"], 2)
    assert (Path(recipe.data.train.path).name, recipe.data.train.limit) == ("train.csv", 4)
    assert load("seed: 1", "ppo.lora=null").ppo is None


@pytest.mark.parametrize(
    "template",
    [
        "Fix: {source}",
        "{source}",
        "{source} => ",
        "[INST] {source}",
        "# 1 {source}",
        "- {source}",
        '"{source}" is',
        "a=b",
    ],
)
def test_a_template_in_an_override_stays_text(load, template):
    assert load(RECIPE, f"policy.template={template}").policy.template == template


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", [], "r.yaml: a recipe is made of"),
        ("seed: é".encode("cp1252"), [], "not UTF-8"),
        ("seed: 1\nppo:\n  stepz: 3", [], "r.yaml, line 3: ppo.stepz: .*Did you mean 'steps'"),
        ("data:\n  train: {pth: a}", [], "line 2: data.train.pth: .*Did you mean 'path'"),
        ("evaluate:\n  systems:\n    a: {urll: b}", [], "line 3: evaluate.systems.a.urll: .*Did you mean 'url'"),
        ("reward:\n  a: {weight: 1}", [], "line 2: reward.a.metric: is required"),
        ("reward:\n  a: {metric: b, weight: 0,5}", [], "line 2: reward.a.5: has no value"),
        ("ppo:\n  steps: many", [], "line 2: ppo.steps: should be a valid integer.*'many'"),
        ("ppo:\n  steps: yes", [], "line 2: ppo.steps: should be a valid integer"),
        ("ppo: 3", [], "line 1: ppo: should be a section"),
        ("ppo: {batch_size: 3, group_size: 2}", [], "line 1: ppo: batch_size"),
        ("seed: 1\nsft:\nseed: 2", [], "line 3: seed: is set twice"),
        ("ppo:\n\tsteps: 3", [], "line 2: .*not tabs"),
        ("ppo:\n\xa0\xa0steps: 3", [], "line 2: .*no-break spaces"),
        ("seed:\xa01\nsft:", [], "no-break spaces"),
        ("policy:\n  template: Fix: {source}", [], "line 2: .*Put quotes"),
        ("policy:\n  template: {source} =>", [], "line 2: .*Put quotes"),
        ("policy:\n  template: ### {source}", [], "line 2: policy.template: has no value"),
        ("ppo: {steps: 3\nseed: 1", [], "starts on line 1"),
        ("seed: 1\nsft: \0", [], "line 2: is not valid YAML"),
        ("seed: !!python/name:os.sep", [], "tags are not supported"),
        ("ppo: &a {lora: *a}", [], "contains itself"),
        ("data: {test: '${outputdir}/a'}", [], "data.test: .*Did you mean 'output_dir'"),
        (RECIPE, ["ppoo.steps=1"], "r.yaml, override: ppoo: .*Did you mean 'ppo'"),
        (RECIPE, ["ppo.learning_rate=-1"], "override: ppo.learning_rate: should be greater than 0"),
        (RECIPE, ["reward.stlye=null"], "reward.stlye: .*Did you mean 'style'"),
        (RECIPE, ["ppo.steps"], "'ppo.steps' must look like"),
        (RECIPE, ["output_dir.a=1"], "output_dir has no settings inside"),
    ],
)
def test_a_mistake_is_one_line_that_says_where_and_why(load, text, overrides, message):
    with pytest.raises(MorlError, match=message) as caught:
        load(text, *overrides)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("reward:\n  a: {metric: b, api_key: hush}", []),
        ("HF_TOKEN: hush", []),
        (RECIPE, ["reward.style.password=hush"]),
        (RECIPE, ["reward.a={metric: b, token: hush}"]),
    ],
)
def test_a_secret_is_refused_without_being_shown(load, text, overrides):
    with pytest.raises(MorlError, match="environment variable") as caught:
        load(text, *overrides)
    assert "hush" not in str(caught.value)


def test_token_settings_are_not_secrets(load):
    assert load(RECIPE, "reward.style.pad_token=<pad>").reward["style"].model_extra["pad_token"] == "<pad>"


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(text=st.lists(st.sampled_from(["{source}", "no", "1e5", "null", *"é:#'\" \n\t\x85"]), min_size=1).map("".join))
def test_a_dumped_recipe_loads_back_equal(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "dumped.yaml"
    path.write_text(RECIPE)
    recipe = load_recipe(path, ["evaluate.plot=[a, b]"])
    recipe = recipe.model_copy(update={"policy": recipe.policy.model_copy(update={"template": text})})
    path.write_text(dump_recipe(recipe), encoding="utf-8")
    assert load_recipe(path) == recipe


def test_bundled_names(load, tmp_path, monkeypatch):
    assert reading.bundled_folder().name == "configs"
    Path("bundle").mkdir()
    Path("bundle/academic.yaml").write_text("seed: 7")
    Path("academic").mkdir()  # A folder of the same name must not hide it.
    monkeypatch.setattr(reading, "bundled_folder", lambda: tmp_path / "bundle")
    assert (bundled_names(), load_recipe("academic").seed) == (["academic"], 7)
    with pytest.raises(MorlError, match="Did you mean 'academic'"):
        load_recipe("acadmic")
