"""Users' code cannot change the data, the output or the settings of the process."""

import os
import subprocess
import sys

import pytest
import torch

import rewards
from rewards import Metric, Reward, RewardError


@pytest.fixture(params=["function", "Metric"])
def wrap(request):
    """Makes a reward that calls `act` on the batch, in each of the two ways to write one."""

    def wrap(act):
        def measure(batch):
            act(batch)
            return [0]

        return Reward({"mine": Metric(measure) if request.param == "Metric" else lambda **batch: measure(batch)})

    return wrap


def test_edits_in_place_reach_no_one_else(wrap):
    batch = {"completions": ["a"], "references": [["b"]], "notes": [{"tags": ["c"]}]}
    wrap(lambda batch: (batch["references"][0].clear(), batch["notes"][0]["tags"].clear()))(**batch)
    assert batch == {"completions": ["a"], "references": [["b"]], "notes": [{"tags": ["c"]}]}


def test_exit_is_an_error(wrap):
    with pytest.raises(RewardError, match=r"mine: called sys.exit\(0\)"):
        wrap(lambda _: sys.exit(0))(completions=["a"])


def test_prints_go_to_stderr(wrap, capfd):
    wrap(lambda _: (print("one"), subprocess.run(["echo", "two"], check=True)))(completions=["a"])
    print("result")
    assert capfd.readouterr() == ("result\n", "one\ntwo\n")


def test_global_settings_are_restored(wrap, tmp_path):
    def meddle(_):
        torch.set_grad_enabled(False), torch.set_default_dtype(torch.float64), torch.manual_seed(1), os.chdir(tmp_path)

    def settings():
        return torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_rng_state().tolist(), os.getcwd()

    before = settings()
    wrap(meddle)(completions=["a"])
    assert settings() == before


def test_importing_is_isolated_too(tmp_path, capfd):
    (tmp_path / "mine.py").write_text("print('loading')\nraise SystemExit")
    with pytest.raises(RewardError, match=r"cannot load .*called sys.exit"):
        rewards.load(f"{tmp_path}/mine.py:f")
    assert capfd.readouterr() == ("", "loading\n")


async def waits(completions):
    return [0]


@pytest.mark.parametrize("reward", [lambda completions: (0 for _ in completions), Metric(lambda b: iter([0])), waits])
def test_a_lazy_result_is_named(reward):
    with pytest.raises(RewardError, match=r"must return a list of numbers, not a (generator|list_iterator|coroutine)$"):
        Reward({"mine": reward})(completions=["a"])


def test_an_option_that_kwargs_would_swallow_is_refused():
    def ignores(completions, scale=1, **kwargs):
        return [scale]

    def reads(completions, **kwargs):
        return [kwargs["scale"] + kwargs.get("shift", 0) for _ in completions]

    def forwards(**kwargs):
        return reads(**kwargs)

    for function in (ignores, reads):
        with pytest.raises(RewardError, match="Did you mean 'scale'"):
            Reward({"mine": {"metric": function, "scael": 2}})
    for function in (reads, forwards):
        assert Reward({"mine": {"metric": function, "scale": 2, "shift": 1}})(completions=["a"]) == [3]
