"""The processes of one job. With a single process, every function here is trivial."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from importlib.util import find_spec
from typing import Any, TypeVar

import torch.distributed as distributed

from morl.errors import MorlError
from morl.policy.devices import device, enabled
from morl.train import local
from rewards import RewardError
from rewards.errors import first_line

T = TypeVar("T")
R = TypeVar("R")


def start(deepspeed: bool = False) -> None:
    """Join the processes that a launcher started. Left to itself on a CPU, accelerate would run each one alone."""
    if enabled("ACCELERATE_USE_FSDP"):
        raise MorlError("this launch asks for FSDP, which MORL does not run. Use deepspeed.stage=3")
    deepspeed = deepspeed or enabled("ACCELERATE_USE_DEEPSPEED")
    if deepspeed and find_spec("deepspeed") is None:
        raise MorlError('this job needs DeepSpeed. Install it from your clone of MORL: pip install ".[deepspeed]"')
    cpu = device().type == "cpu"
    if cpu:
        # transformers imports DeepSpeed wherever it is installed, and it would warn that it found no GPU.
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    if distributed.is_initialized():
        return
    if "WORLD_SIZE" not in os.environ:
        _refuse_lone_launch()
        if not deepspeed:
            return
        os.environ.update(local.environments(1)[0])
    from accelerate import PartialState

    if deepspeed:
        os.environ.update(ACCELERATE_USE_DEEPSPEED="true", ACCELERATE_USE_CPU="false")
    backend = {"backend": "gloo"} if cpu else {}
    state = PartialState(cpu=cpu and not deepspeed, timeout=timedelta(hours=2), **backend)
    if state.num_processes != int(os.environ["WORLD_SIZE"]):
        raise MorlError(f"the launcher started {os.environ['WORLD_SIZE']} processes, but they did not join one job")


def _refuse_lone_launch() -> None:
    import psutil

    if "ACCELERATE_MIXED_PRECISION" not in os.environ:
        return
    launcher = " ".join(psutil.Process(os.getppid()).cmdline()).replace("=", " ").replace("-", "_").split()
    if "__num_processes" in launcher[:-1] and launcher[launcher.index("__num_processes") + 1] != "1":
        raise MorlError("accelerate launch started one process where you asked for more. Use --processes or torchrun")


def stop() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_main() -> bool:
    return rank() == 0


def share(rows: Sequence[T]) -> list[T]:
    """This process's part of rows that every process holds."""
    return list(rows[len(rows) * rank() // count() : len(rows) * (rank() + 1) // count()])


def gather(value: T) -> list[T]:
    """Every process's value, in order of rank."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values


def everywhere(function: Callable[[], R]) -> list[R]:
    """Every process's result. If one fails, all fail with its cause, so that none is left waiting."""
    if count() == 1:
        return [function()]
    result: Any = None
    try:
        result = function()
    except Exception as error:
        expected = isinstance(error, MorlError | RewardError)
        gather((str(error) if expected else f"process {rank()} failed: {first_line(error)}", None))
        raise
    outcomes = gather((None, result))
    for failure, _ in outcomes:
        if failure is not None:
            raise MorlError(failure)
    return [result for _, result in outcomes]


def sharded(function: Callable[[list[T]], Sequence[R]], rows: Sequence[T]) -> list[R]:
    """Each process applies `function` to its share of `rows`, and all get every result, in order."""
    mine = share(rows)
    return [result for part in everywhere(lambda: function(mine) if mine else []) for result in part]


def on_main(function: Callable[[], R]) -> R:
    """Run `function` on the main process, while the others wait for its result."""
    result: Any = everywhere(lambda: function() if is_main() else None)[0]
    return result
