import subprocess
import sys
from pathlib import Path

import pytest

import rewards
from rewards import RewardError

MINE = '''
import rewards

def excess(completions, sources, allowed=0):
    """Characters added."""
    return [len(c) - len(s) - allowed for c, s in zip(completions, sources)]

def letters(letter: str = "a") -> rewards.Metric:
    """Uses of a letter."""
    return rewards.Metric(lambda batch: [text.count(letter) for text in batch["completions"]])
'''
BATCH = {"sources": ["a"], "completions": ["aab"], "unused": [0]}


def test_importing_listing_and_loading_stay_light():
    code = "import sys, rewards; rewards.catalog(); rewards.load('perplexity'); print(*sys.modules)"
    root = Path(rewards.__file__).parents[1]
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=root).stdout
    assert not {"torch", "transformers", "openai", "morl"} & set(modules.split())


def test_a_file_named_like_this_package(tmp_path):
    file = tmp_path / "rewards.py"
    file.write_text(MINE)
    metric = rewards.load(f"{file}:excess", allowed=1, higher_is_better=False)
    assert (metric(**BATCH), metric.higher_is_better, metric.needs) == ([1], False, {"completions", "sources"})
    assert sys.modules["rewards"] is rewards

    file.write_text(MINE.replace("- allowed", "+ allowed"))
    edited = rewards.load(f"{file}:excess", allowed=1, higher_is_better=False)
    assert edited(**BATCH) == [3]
    assert edited.signature != metric.signature


def test_modules_and_entry_points(tmp_path, monkeypatch):
    (tmp_path / "my_metrics.py").write_text(MINE)
    info = tmp_path / "my_metrics-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: my-metrics\nVersion: 1\n")
    points = "excess = my_metrics:excess\nletters = my_metrics:letters\nbroken = my_metrics:gone\n"
    (info / "entry_points.txt").write_text(f"[morl.metrics]\n{points}")
    monkeypatch.syspath_prepend(tmp_path)

    assert rewards.load("my_metrics:excess")(**BATCH) == rewards.load("excess")(**BATCH) == [2]
    assert rewards.load("letters", letter="b")(**BATCH) == [1]
    catalog = {entry["name"]: entry for entry in rewards.catalog()}
    assert catalog["excess"]["options"] == {"allowed": 0}
    assert catalog["letters"]["summary"] == "Uses of a letter."
    assert catalog["broken"]["summary"].startswith("Cannot be loaded")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bartscor", {}, "unknown metric 'bartscor'. Did you mean 'bartscore'"),
        ("bleu", {"agianst": "sources"}, "bleu: unknown option 'agianst'. Did you mean 'against'"),
        ("bleu", {"against": "reference"}, "Did you mean 'references'"),
        ("bleu", {"device": "cpu"}, "unknown option 'device'"),
        ("repetition", {"n": 0}, "n=0: .*greater than 0"),
        ("classifier", {"label": "formal"}, "'model' is required"),
        ("classifier", {"model": "m"}, "either 'label' or 'label_column'"),
        ("perplexity", {"dtype": "bf16"}, "unknown dtype 'bf16'"),
        ("perplexity", {"device": "gpu"}, "device must be"),
        ("perplexity", {"model_column": "style"}, "give both"),
        ("cloze", {"labels": ["good", "bad"], "label": "god"}, "Did you mean 'good'"),
        ("cloze", {"labels": ["good", "bad"], "label": "good", "template": "{completion}"}, "must hold {mask}"),
        ("judge", {"model": "m", "rubric": "fluent"}, "Did you mean 'fluency'"),
        ("judge", {"model": "m", "rubric": "Grade it."}, "with {completion}"),
        ("judge", {"model": "m", "scale": [0, 10]}, "from 1 to 5"),
        ("perplexity", {"model": "a", "models": {"x": "b"}, "model_column": "c"}, "model has no effect with models"),
        ("judge", {"model": "m", "cache": "c"}, "cache has no effect without url"),
        ("judge", {"model": "m", "url": "http://127.0.0.1:1", "device": "cpu"}, "device has no effect with url"),
        ("judge", {"model": "m", "rubric": "{completion}", "scale": [0, 10**9]}, "less than or equal to 1000"),
        ("repetition", {"n": 10**9}, "less than or equal to 100"),
        ("chrf", {"word_order": 10**9}, "less than or equal to 10"),
        ("summary_match", {"tokens": 10**9}, "less than or equal to 1024"),
        ("mine.py", {}, "mine.py:my_function"),
        ("gone.py:excess", {}, "there is no file .*gone.py"),
        ("no_such_module:excess", {}, "cannot load no_such_module"),
        ("mine.py:exces", {}, "Did you mean 'excess'"),
        ("mine.py:excess", {"alowed": 1}, "Did you mean 'allowed'"),
        ("broken.py:excess", {}, "cannot load broken.py: SyntaxError"),
    ],
)
def test_mistakes_get_one_helpful_line(tmp_path, monkeypatch, name, options, message):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "broken.py").write_text("def excess(:\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RewardError, match=message) as caught:
        rewards.load(name, **options)
    assert "\n" not in str(caught.value)


def test_a_signature_holds_what_changes_the_score():
    signature = rewards.load("bartscore").signature
    assert "model:facebook/bart-large-cnn" in signature
    assert rewards.load("bartscore", direction="forward", device="cpu").signature == signature
    assert rewards.load("bartscore", direction="both").signature != signature
    assert rewards.load("bartscore", dtype="bfloat16").signature != signature
