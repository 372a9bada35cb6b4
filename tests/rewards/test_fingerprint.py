"""A fingerprint changes with what a user's reward computes, and with nothing else."""

import importlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rewards
from rewards import Metric, Term


def fingerprint(reward, texts=("a b", "c")):
    metric = Term(reward).metric
    metric(completions=list(texts))
    return metric.fingerprint()


def cell(code):
    """`f` as a notebook would define it, with no source file."""
    space = {"__name__": "__main__"}
    exec(f"import functools, re, numpy as np, rewards\n{code}", space)
    return space["f"]


SCORER = "class S:\n def __init__(self, n): self.set(n)\n def set(self, n): self.n = n\n"


@pytest.mark.parametrize(
    "code",
    [
        "f = lambda completions: [@ for _ in completions]",
        "def f(completions, n=@): return [n, n]",
        "def make(n): return lambda completions: [n, n]\nf = make(@)",
        "N = {'a': [@]}\ndef helper(): return N['a'][0]\ndef f(completions): return [helper()] * 2",
        "@functools.cache\ndef helper(): return @\ndef f(completions): return [helper()] * 2",
        "f = functools.partial(lambda completions, words: [0, 0], words={'a', '@'})",
        "R = re.compile('@').search\nf = lambda completions: [bool(R(c)) for c in completions]",
        "W = np.array([@, 0])\nf = lambda completions: np.add(W, 1)",
        "M = rewards.load('repetition', n=@)\nf = lambda completions: M(completions=completions, sources=completions)",
        SCORER + " def __call__(self, completions): return [self.n] * 2\nf = S(@)",
        SCORER + " def score(self, completions): return [self.n] * 2\nf = S(@).score",
        "class B:\n N = @\nclass S(B):\n def __call__(self, completions): return [self.N] * 2\nf = S()",
        "S = {'n': @, 'calls': 0}\ndef f(completions):\n S['calls'] += 1\n return [S['n']] * 2",
        "N = @\nf = rewards.Metric(lambda batch: [N, N])",
        "f = rewards.Metric(lambda batch: [0, 0], pool=lambda rows: @)",
    ],
)
def test_a_change_in_a_notebook_is_seen(code):
    first, again, other = (cell(code.replace("@f", "&").replace("@", n).replace("&", "@f")) for n in "112")
    assert fingerprint(first) == fingerprint(again) != fingerprint(other)
    if not isinstance(first, Metric):
        assert Term(first).metric.signature == Term(again).metric.signature != Term(other).metric.signature


def test_a_list_that_the_user_edits_is_seen():
    f = cell("WORDS = []\nf = lambda completions: [c in WORDS for c in completions]")
    before = fingerprint(f)
    f.__globals__["WORDS"].append("rare")
    assert fingerprint(f) != before


@pytest.mark.parametrize(
    "code",
    [
        "M = {}\ndef f(completions):\n for c in completions: M[c] = 1\n return [M[c] for c in completions]",
        "def f(completions, seen=[]):\n seen.extend(completions)\n return [0] * len(completions)",
        "N = 0\ndef f(completions):\n global N\n N += 1\n return [0] * len(completions)",
        "N = {'calls': 0}\ndef f(completions):\n N['calls'] += 1\n return [0] * len(completions)",
        "def make():\n n = 0\n def f(completions):\n  nonlocal n\n  n += 1\n  return [0] * len(completions)\n"
        " return f\nf = make()",
        "M = {}\ndef keep(m, c): return m.setdefault(c, 0)\nf = lambda completions: [keep(M, c) for c in completions]",
        "M = None\ndef load():\n global M\n M = M or object()\n"
        "f = lambda completions: [load() or M is None for _ in completions]",
        "class S:\n def __init__(self): self.n, self.log = 0, []\n"
        " @functools.cached_property\n def model(self): return [1]\n"
        " def __call__(self, completions):\n  self.n += 1\n  self.log.append(self.model)\n"
        "  return [0] * len(completions)\nf = S()",
        "LOG = 'log.txt'\ndef f(completions):\n if len(completions) > 2: print(1, file=open(LOG, 'a'))\n"
        " return [0] * len(completions)",
        "from pathlib import Path\nC = Path('cache.txt')\ndef f(completions):\n"
        " if not C.exists() or len(C.read_text()) < len(completions): C.write_text('x' * len(completions))\n"
        " return [0] * len(completions)",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_state_that_the_reward_changes_itself_is_left_out(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    f = cell(code)
    before = fingerprint(f)
    fingerprint(f, ["d", "e", "f"])
    assert fingerprint(f) == fingerprint(cell(code)) == before


PROJECT = {
    "mine.py": """
import functools, sys
from pathlib import Path
import rewards
HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))
from eager_helper import WEIGHT
STOP = {"a", "the", "of", "in"}
SIZE = len((HERE / "at_import").with_suffix(".txt").read_text())

@functools.cache
def lazy():
    return (HERE / "at_call").with_suffix(".txt").read_text()

def score(completions, path, marker=object()):
    import lazy_helper
    with (HERE / "log.txt").open("a") as log:
        log.write("called")
    return [WEIGHT + lazy_helper.more() + SIZE + len(lazy()) + (c in STOP) for c in completions]

def factory(path: str) -> rewards.Metric:
    return rewards.Metric(lambda batch: score(batch["completions"], path))

with_set = functools.partial(score, marker={"a", "b", "c", "d", object})
""",
    "eager_helper.py": "WEIGHT = 1",
    "lazy_helper.py": "def more(): return 1",
    "at_import.txt": "1",
    "at_call.txt": "1",
    "option.txt": "1",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in ("mine", "eager_helper", "lazy_helper"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["mine.py:score", "mine:score", "mine.py:factory"])
def test_an_edit_to_any_file_that_it_uses_is_seen_and_takes_effect(project, name):
    def load():
        metric = rewards.load(name, path="option.txt")
        return fingerprint(metric), metric(completions=["x"])

    for file in list(PROJECT)[1:]:
        before = load()
        assert load() == before
        (project / file).write_text(PROJECT[file] + "0")
        after = load()
        assert after[0] != before[0], file
        assert (after[1] != before[1]) == (file != "option.txt"), file


def test_a_helper_that_the_user_reloads_takes_effect(project):
    helper = importlib.import_module("eager_helper")
    (before,) = rewards.load("mine.py:score", path="")(completions=["x"])
    (project / "eager_helper.py").write_text("WEIGHT = 11")
    importlib.reload(helper)
    assert rewards.load("mine.py:score", path="")(completions=["x"]) == [before + 10]


def test_it_is_the_same_in_another_process_and_folder(project):
    code = """
import rewards
for name in ("score", "factory", "with_set"):
    metric = rewards.load(f"mine.py:{name}", path="option.txt")
    metric(completions=["x"])
    print(metric.signature, metric.fingerprint())
"""

    def run(folder, seed):
        env = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(rewards.__file__).parents[1])}
        return subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env)

    assert run(project, "1") == run(shutil.copytree(project, project.with_name("moved")), "2")


def test_a_large_model_is_sampled():
    import torch

    model = torch.nn.Embedding.from_pretrained(torch.zeros(1).expand(50_000, 1000).contiguous())

    def f(completions):
        return model(torch.zeros(2, dtype=torch.long))[:, 0]

    start = time.process_time()
    before = fingerprint(f)
    assert time.process_time() - start < 1
    model.weight += 1
    assert fingerprint(f) != before


def test_built_ins_have_none_and_options_are_kept():
    assert rewards.load("bleu").fingerprint is None
    term = rewards.Reward({"a": {"metric": lambda completions, n: [n], "n": 1}}).terms["a"]
    assert term.metric.options == {"n": 1}


def test_released_signatures_are_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import functools\ndef f(completions, a=0, b=0): pass\ng = functools.partial(f, a=[(1,), {'x': {2, 3}}])\n"
    Path("f.py").write_text(code)
    assert rewards.load("f.py:g", b=["x"]).signature == "f.py:g|b:['x']|code:fe3d3f1e3cae"
