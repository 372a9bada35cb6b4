"""The library, as a script or a notebook calls it."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
import torch

import morl
import rewards
from morl.pipeline import stages
from tests import jobs

ROWS = [{"source": f"{text} {n}", "target": text.replace("bad", "good")} for n, text in enumerate(jobs.sentences(48))]
QUICK = {"steps": 2, "batch_size": 4, "max_new_tokens": 5, "learning_rate": 1e-3}


def brevity(completions):
    return [-len(text) for text in completions]


def weights(policy):
    return policy.network.model.state_dict()


def test_importing_it_loads_no_dependency():
    code = "import morl, sys; print([name for name in ('torch', 'numpy', 'pydantic') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_its_names_are_documented_functions_even_after_their_packages_are_imported():
    import morl.evaluate.api
    import morl.ppo.loop

    assert all(callable(getattr(morl, name)) and getattr(morl, name).__doc__ for name in morl.__all__)


def test_a_recipe_and_the_same_calls_give_the_same_weights(tiny, tmp_path):
    terms = {"near": {"metric": "chrf", "at_least": "sft - 20"}}
    settings = jobs.settings(
        tmp_path, tiny("bart"), reward="brevity", terms=terms, sft={"epochs": 8, "learning_rate": 1e-2}
    )
    settings |= {"seed": 3, "ppo": QUICK | {"steps": 4, "eval_every": 1}, "hardware": {}, "reward_units": "spread"}
    stages.run(jobs.Recipe.model_validate(settings | {"data": {"train": jobs.write_rows(tmp_path / "a.jsonl", ROWS)}}))

    first = morl.sft(tiny("bart"), train=ROWS, seed=3, **settings["sft"])
    start = {name: weight.clone() for name, weight in weights(first).items()}
    second = morl.ppo(first, {"mine": brevity, **terms}, ROWS, seed=3, reward_units="spread", **settings["ppo"])
    for policy, stage in [(first, "sft"), (second, "ppo")]:
        torch.testing.assert_close(weights(policy), weights(morl.Policy.load(tmp_path / "run" / stage)), rtol=0, atol=0)
        assert [row["loss"] for row in policy.log] == [row["loss"] for row in jobs.log(tmp_path / "run" / stage)]
    assert second.codec.provenance.outcome["exported_step"] > 0
    torch.testing.assert_close(weights(first), start, rtol=0, atol=0)


def test_any_kind_of_reward_and_rows_will_do_and_nothing_is_left_on_disk(tiny, tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    prompts = [jobs.sentences(6), datasets.Dataset.from_list(ROWS[:6]), ROWS[:6], jobs.sentences(6)]
    kinds = [
        lambda completions: brevity(completions),
        rewards.load("chrf"),
        rewards.Reward({"a": brevity}),
        {"a": (brevity, 2)},
    ]
    for reward, rows in zip(kinds, prompts, strict=True):
        assert len(morl.ppo(tiny("opt"), reward=reward, prompts=rows, audit=False, **QUICK).log) == 2
    assert list(tmp_path.glob("morl*")) == list(tmp_path.glob("runs")) == []


def test_ctrl_c_is_a_keyboard_interrupt_and_the_same_call_resumes(tiny, tmp_path, monkeypatch):
    def interrupted(completions):
        if os.environ.get("PRESS") and (tmp_path / "a/log.jsonl").exists() and jobs.log(tmp_path / "a"):
            del os.environ["PRESS"]
            signal.raise_signal(signal.SIGINT)
        return brevity(completions)

    def run(name):
        return morl.ppo(start, interrupted, ROWS, output_dir=tmp_path / name, **QUICK | {"steps": 4})

    start = morl.Policy.load(tiny("opt"))
    monkeypatch.setenv("PRESS", "1")
    with pytest.raises(KeyboardInterrupt):
        run("a")
    assert (tmp_path / "a/checkpoints/step-2").is_dir()
    run("a"), run("b")
    assert jobs.same_run(tmp_path / "a", tmp_path / "b")


def test_sft_exports_the_epoch_that_is_best_on_dev(tiny):
    train, dev = [{"source": "we", "target": "good data"}], [{"source": "a", "target": "good model"}]
    policy = morl.sft(tiny("llama"), train, dev, epochs=40, learning_rate=1e-2, hardware={"precision": "fp32"})
    losses = [row["dev/loss"] for row in policy.log]
    assert policy.codec.provenance.outcome["exported_step"] == losses.index(min(losses)) + 1 < 40
    again = morl.sft(policy, train, dev, epochs=1, hardware={"precision": "fp32"})
    (chart,) = policy.log.plot().axes
    assert [len(line.get_xdata()) for line in chart.lines] == [40, 41]
    assert again.log[0]["start/loss"] == pytest.approx(min(losses))


def test_a_scorer_reports_held_out_scores_and_gives_its_metric(tiny):
    classes = {label: [f"{text} {word}" for text in jobs.sentences(40)] for label, word in [("a", "QQ"), ("b", "ZZ")]}
    scorer = morl.train_scorer("classifier", tiny("encoder"), classes=classes, epochs=12, learning_rate=3e-3)
    assert scorer.scores["accuracy"] == 1
    assert scorer.metric(label="a", output="accuracy")(completions=["we QQ", "we ZZ"]) == [1, 0]
    assert rewards.load("classifier", model=scorer, label="a").model == str(scorer.folder)


def test_the_audit_and_reranking_are_plain_functions(tiny):
    found = morl.audit(brevity, ROWS)
    assert not found.passed
    assert re.search(r"truncated .* BEATS IT, from brevity", repr(found))
    assert morl.audit({"same": {"metric": "chrf", "against": "references"}}, ROWS).passed
    with pytest.raises(morl.MorlError, match="give a policy"):
        morl.audit(brevity, ["a b c"])
    policy, sources = morl.sft(tiny("llama"), ROWS, epochs=6, learning_rate=1e-2), jobs.sentences(6)
    short, long = (
        morl.rerank(policy, {"a": (brevity, sign)}, sources, candidates=6, temperature=1.0) for sign in (1, -1)
    )
    assert sum(map(len, short)) < sum(map(len, long))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: morl.sft(model, ROWS, epoch=1), "Did you mean 'epochs'"),
        (lambda model: morl.sft(model, ["no target"]), "target"),
        (lambda model: morl.sft(model, ROWS, reward=brevity), "use morl.ppo"),
        (lambda model: morl.sft(object(), ROWS), "a folder or a hub name"),
        (lambda model: morl.ppo(model, lambda completions, tone: [], ROWS), "'tone'"),
        (lambda model: morl.ppo(model, brevity, ROWS, hardware={"precision": "fp8"}), "hardware.precision"),
    ],
)
def test_bad_arguments_get_one_line(tiny, call, message):
    with pytest.raises(morl.MorlError, match=message):
        call(tiny("opt"))


def test_a_script_runs_under_torchrun(tiny, tmp_path):
    (tmp_path / "train.py").write_text(
        f"""
import morl
rows, plain = {ROWS!r}, {{"hardware": {{"precision": "fp32"}}}}
first = morl.sft({tiny("llama")!r}, rows, epochs=1, **plain)
second = morl.ppo(first, lambda completions: list(map(len, completions)), rows, **{QUICK!r}, **plain)
second.save("policy")
morl.evaluate({{"sft": first, "ppo": second}}, rows[:4], output_dir="report")
"""
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [*torchrun, f"--master-port={jobs.free_port()}", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert morl.Policy.load(tmp_path / "policy").codec.provenance.outcome["steps"] == 2
    assert "ppo" in json.loads((tmp_path / "report/results.json").read_text())["systems"]
