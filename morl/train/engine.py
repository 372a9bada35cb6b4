"""Optimiser steps that come out the same on one process, under DDP and under each ZeRO stage."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import Accelerator, DistributedType
from accelerate.state import AcceleratorState
from accelerate.utils import set_seed
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from transformers.modeling_layers import GradientCheckpointingLayer

from morl.errors import MorlError
from morl.settings.sections import Optimisation
from morl.settings.training import Hardware, Runtime
from morl.train import processes, zero

T = TypeVar("T")
Losses = Callable[[nn.Module, list[T]], dict[str, Tensor]]
"""Sums over a micro-batch. The one called `loss` is minimised, and the rest are logged."""

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def reseed(*numbers: int) -> None:
    """Random state as a function of the seed and the step, so that a checkpoint has it by having the step."""
    set_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))


def uses_deepspeed(runtime: Runtime) -> bool:
    return runtime.deepspeed is not None or processes.enabled("ACCELERATE_USE_DEEPSPEED")


def resolve_precision(hardware: Hardware) -> str:
    if hardware.precision != "auto":
        return hardware.precision
    if (launched := os.environ.get("ACCELERATE_MIXED_PRECISION")) in ("bf16", "fp16"):
        return launched
    if processes.device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bf16" if native else "fp32"


def check(runtime: Runtime) -> None:
    """Refuse a precision or a DeepSpeed config that cannot run here."""
    if resolve_precision(runtime.hardware) == "fp16" and processes.device().type == "cpu":
        raise MorlError("hardware.precision=fp16 needs a GPU. On a CPU, use bf16 or fp32")
    if runtime.deepspeed:
        zero.read_config(runtime.deepspeed)


def micro_batches(items: Sequence[T], size: Callable[[T], int], budget: int, padded: bool) -> list[list[T]]:
    """Consecutive items, up to `budget` tokens at a time. If batches are padded, like lengths go together."""
    batches: list[list[T]] = []
    load = 0
    for item in sorted(items, key=size, reverse=True) if padded else items:
        cost = size(batches[-1][0]) if padded and batches else size(item)
        if not batches or load + cost > budget:
            batches.append([])
            load, cost = 0, size(item)
        batches[-1].append(item)
        load += cost
    return batches


class Engine:
    def __init__(self, module: nn.Module, settings: Optimisation, runtime: Runtime, momentum: float = 0.9) -> None:
        processes.start(runtime.deepspeed is not None)
        check(runtime)
        self.module, self.settings = module, settings
        self.deepspeed = uses_deepspeed(runtime)
        cpu = processes.device().type == "cpu"
        self.budget = runtime.hardware.micro_batch_tokens or (2048 if cpu else 8192)
        precision = resolve_precision(runtime.hardware)
        plugin = zero.plugin(runtime.deepspeed, settings.max_grad_norm, precision) if self.deepspeed else None
        # Each stage has its own clipping and optimiser, and accelerate keeps the first ones that it sees.
        AcceleratorState._reset_state()
        self.accelerator = Accelerator(
            cpu=cpu and not self.deepspeed,
            mixed_precision="no" if precision == "fp32" else precision,
            deepspeed_plugin=plugin,
            gradient_accumulation_steps=1,
        )
        # Otherwise, after a ZeRO-3 start, transformers shards every model that it loads: metrics, and later stages'.
        unset_hf_deepspeed_config()
        if self.deepspeed != (self.accelerator.distributed_type == DistributedType.DEEPSPEED):
            raise MorlError("DeepSpeed was asked for, but this launch would run without it")
        self.zero_stage: int | None = plugin.deepspeed_config["zero_optimization"]["stage"] if plugin else None
        self.skips_overflow = precision == "fp16"
        # DeepSpeed casts the weights themselves.
        self.autocast = None if precision == "fp32" or self.deepspeed else DTYPES[precision]
        if runtime.hardware.activation_checkpointing:
            _checkpoint_layers(module)
        self.trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        groups = [
            {
                "params": [weight for weight in self.trained.values() if (weight.ndim > 1) == matrix],
                "weight_decay": decay,
            }
            for matrix, decay in ((True, settings.weight_decay), (False, 0.0))
        ]
        module.to(processes.device())
        optimizer = torch.optim.AdamW(
            [group for group in groups if group["params"]], settings.learning_rate, (momentum, 0.999), fused=True
        )
        self.wrapped, self.optimizer = self.accelerator.prepare(module, optimizer)

    def update(self, batches: list[list[T]], losses: Losses[T], total: int, rate: float) -> dict[str, float]:
        """One step on this process's micro-batches. `total` counts what the sums run over, on all processes.

        Returns the mean of each sum, and the gradient's norm.
        """
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        # Passes are collective, so a process that runs out of work repeats some at no weight.
        counts, spares = zip(*processes.gather((len(batches), batches[0][:1] if batches else [])), strict=True)
        passes, spare = max(counts), next(filter(None, spares))
        sums: Counter[str] = Counter()
        for index in range(passes):
            real, last = index < len(batches), index == passes - 1
            with nullcontext() if last or self.deepspeed else self.accelerator.no_sync(self.wrapped):
                terms = losses(self.wrapped, batches[index] if real else spare)
                # Gradients are averaged over the processes, and this makes that a sum.
                loss = terms["loss"] * (real * processes.count() / total)
                if self.deepspeed:
                    self.wrapped.set_gradient_accumulation_boundary(last)
                    self.wrapped.backward(loss)
                else:
                    self.accelerator.backward(loss)
            if real:
                sums.update({name: float(term.detach()) for name, term in terms.items()})
        parts = processes.gather(sums)
        means = {name: sum(part[name] for part in parts) / total for name in terms}
        self._require_finite("loss", means["loss"])
        return means | self._step()

    def _step(self) -> dict[str, float]:
        if self.deepspeed:
            self.wrapped.step()
            norm = float(self.wrapped.get_global_grad_norm() or 0)
        else:
            norm = float(self.accelerator.clip_grad_norm_(self.trained.values(), self.settings.max_grad_norm))
            self.optimizer.step()
            self.optimizer.zero_grad()
        if self.skips_overflow and not math.isfinite(norm):
            return {"skipped": 1}
        self._require_finite("gradient", norm)
        return {"grad_norm": norm} | ({"skipped": 0} if self.skips_overflow else {})

    @staticmethod
    def _require_finite(name: str, value: float) -> None:
        if not math.isfinite(value):
            raise MorlError(
                f"the {name} is {value}, so training stopped; the last checkpoint stands. "
                "Lower the learning rate, or set hardware.precision=fp32"
            )

    def whole(self) -> AbstractContextManager[None]:
        """Inside this, every process has all the weights and may run the module at its own pace."""
        return zero.gathered(self.wrapped) if self.zero_stage == 3 else nullcontext()

    def exporting(self) -> AbstractContextManager[None]:
        """Inside this, which every process must enter, the module's `state_dict` has the whole fp32 weights."""
        return self.whole()

    @property
    def layout(self) -> str:
        """A checkpoint opens only under the layout that wrote it."""
        return f"ZeRO-{self.zero_stage} on {processes.count()} processes" if self.deepspeed else "no DeepSpeed"

    def save(self, folder: Path) -> None:
        if self.deepspeed:
            self.wrapped.save_checkpoint(folder, tag="engine", save_latest=False)
        elif processes.is_main():
            scaler = self.accelerator.scaler
            state = {"weights": self.trained, "optimizer": self.optimizer.state_dict()}
            with (folder / "engine.pt").open("wb") as file:
                torch.save(state | {"scaler": scaler.state_dict() if scaler else None}, file)

    def load(self, folder: Path) -> None:
        if self.deepspeed:
            self.wrapped.load_checkpoint(folder, tag="engine")
            return
        state = torch.load(folder / "engine.pt", map_location="cpu", weights_only=True)
        with torch.no_grad():
            for name, weight in self.trained.items():
                weight.copy_(state["weights"][name])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])

    def close(self) -> None:
        """Free the optimiser for the next stage."""
        self.wrapped, self.optimizer = self.accelerator.free_memory(self.wrapped, self.optimizer)


def _checkpoint_layers(module: nn.Module) -> None:
    """transformers' own switch works only in training mode, which would turn dropout on in PPO."""

    def recomputed(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*arguments, **options)
        return checkpoint(partial(forward, **options), *arguments, use_reentrant=False)

    for layer in module.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(recomputed, layer.forward)
