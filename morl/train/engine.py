"""Optimiser steps that come out the same on one process, under DDP and under each ZeRO stage.

Weights are fp32 in every layout. Half precision is autocast around the forward pass, and never DeepSpeed's own, which
rounds the weights that are sampled from and exported.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from itertools import chain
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
from rewards.checkpoint import has_bf16
from rewards.neural.batching import by_tokens

T = TypeVar("T")
Losses = Callable[[nn.Module, list[T]], dict[str, Tensor]]
"""Sums over a micro-batch. The one called `loss` is minimised, and the rest are logged."""

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# As in torch's GradScaler: fp16's loss scale halves at each overflow, and doubles after this many steps without one.
FIRST_SCALE, GROWTH_INTERVAL = 2.0**16, 2000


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
    return "bf16" if has_bf16(processes.device().type) else "fp32"


def check(runtime: Runtime) -> None:
    """Refuse a precision or a DeepSpeed config that cannot run here."""
    if resolve_precision(runtime.hardware) == "fp16" and processes.device().type == "cpu":
        raise MorlError("hardware.precision=fp16 needs a GPU. On a CPU, use bf16 or fp32")
    if runtime.deepspeed:
        zero.check(runtime.deepspeed)


def micro_batches(items: Sequence[T], size: Callable[[T], int], budget: int, padded: bool) -> list[list[T]]:
    """Consecutive items, up to `budget` tokens at a time. If batches are padded, like lengths go together."""
    batches = by_tokens([size(item) for item in items], budget, padded=padded)
    return [[items[index] for index in batch] for batch in batches]


class Engine:
    """A module with its optimiser, on this process's device."""

    def __init__(self, module: nn.Module, settings: Optimisation, runtime: Runtime, momentum: float = 0.9) -> None:
        processes.start(runtime.deepspeed is not None)
        check(runtime)
        self.module, self.settings = module, settings
        self.deepspeed = uses_deepspeed(runtime)
        device = processes.device()
        self.budget = runtime.hardware.micro_batch_tokens or (2048 if device.type == "cpu" else 8192)
        plugin = zero.plugin(runtime.deepspeed, settings.max_grad_norm) if self.deepspeed else None
        self.zero_stage: int | None = plugin.deepspeed_config["zero_optimization"]["stage"] if plugin else None
        self.accelerator = _accelerator(plugin)
        self.trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        groups = [
            {
                "params": [weight for weight in self.trained.values() if (weight.ndim > 1) == matrix],
                "weight_decay": decay,
            }
            for matrix, decay in ((True, settings.weight_decay), (False, 0.0))
        ]
        module.to(device)
        optimizer = torch.optim.AdamW(
            [group for group in groups if group["params"]], settings.learning_rate, (momentum, 0.999), fused=True
        )
        self._undo = ExitStack()
        self.autocast = HALF_DTYPES.get(resolve_precision(runtime.hardware))
        if self.autocast:
            self._wrap_forward(module, torch.autocast(device.type, self.autocast))
        if runtime.hardware.activation_checkpointing:
            # transformers' own switch works only in training mode, which would turn dropout on in PPO.
            for layer in module.modules():
                if isinstance(layer, GradientCheckpointingLayer):
                    self._wrap_forward(layer, _recomputed)
        self.wrapped, self.optimizer = self.accelerator.prepare(module, optimizer)
        self._scaled = self.autocast == torch.float16
        self._scaler = {"scale": FIRST_SCALE if self._scaled else 1.0, "good_steps": 0}
        for weight in self.trained.values() if self._scaled else ():
            # Unscaled as they arrive, so that DeepSpeed and DDP see only true gradients.
            self._undo.enter_context(weight.register_hook(lambda gradient: gradient / self._scaler["scale"]))

    def _wrap_forward(self, module: nn.Module, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        module.forward = wrap(module.forward)
        self._undo.callback(delattr, module, "forward")

    def update(self, batches: list[list[T]], losses: Losses[T], total: int, rate: float) -> dict[str, float]:
        """One step on this process's micro-batches. `total` counts what the sums run over, on all processes.

        Returns the mean of each sum and the gradient's norm. In fp16, `skipped` is 1 if that overflowed, else 0.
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
                loss = terms["loss"] * (real * processes.count() / total * self._scaler["scale"])
                if self.deepspeed:
                    self.wrapped.set_gradient_accumulation_boundary(last)
                    self.wrapped.backward(loss)
                else:
                    self.accelerator.backward(loss)
            if real:
                sums.update({name: float(term.detach()) for name, term in terms.items()})
        parts = processes.gather(sums)
        means = {name: sum(part[name] for part in parts) / total for name in dict.fromkeys(chain(*parts))}
        self._require_finite("loss", means["loss"])
        return means | self._step()

    def _step(self) -> dict[str, float]:
        if self.zero_stage:
            self.wrapped.step()  # It clips, and skips a step whose gradient is not finite.
            norm = float(self.wrapped.get_global_grad_norm() or 0)
        else:
            norm = float(nn.utils.clip_grad_norm_(self.trained.values(), self.settings.max_grad_norm))
            if math.isfinite(norm):
                (self.wrapped if self.deepspeed else self.optimizer).step()
            self.module.zero_grad()
        scaler = self._scaler
        if not math.isfinite(norm) and scaler["scale"] > 1:
            scaler.update(scale=scaler["scale"] / 2, good_steps=0)
            return {"skipped": 1}
        self._require_finite("gradient", norm)
        if not self._scaled:
            return {"grad_norm": norm}
        scaler["good_steps"] += 1
        scaler["scale"] *= 2 if scaler["good_steps"] % GROWTH_INTERVAL == 0 else 1
        return {"grad_norm": norm, "skipped": 0}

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

    @property
    def layout(self) -> str:
        """A checkpoint opens only under the layout that wrote it."""
        return f"ZeRO-{self.zero_stage} on {processes.count()} processes" if self.deepspeed else "no DeepSpeed"

    def save(self, folder: Path) -> None:
        if self.deepspeed:
            self.wrapped.save_checkpoint(folder, "engine", {"scaler": self._scaler}, save_latest=False)
        elif processes.is_main():
            state = {"weights": self.trained, "optimizer": self.optimizer.state_dict(), "scaler": self._scaler}
            with (folder / "engine.pt").open("wb") as file:
                torch.save(state, file)

    def load(self, folder: Path) -> None:
        state = zero.load(self.wrapped, folder) if self.deepspeed else self._load(folder / "engine.pt")
        # A run may resume in another precision.
        if self._scaled and (saved := state.get("scaler")) and saved["scale"] > 1:
            self._scaler.update(scale=saved["scale"], good_steps=saved.get("good_steps", 0))

    @torch.no_grad()
    def _load(self, file: Path) -> dict[str, Any]:
        state = torch.load(file, map_location="cpu", weights_only=True)
        for name, weight in self.trained.items():
            weight.copy_(state["weights"][name])
        self.optimizer.load_state_dict(state["optimizer"])
        return state

    def close(self) -> None:
        """Free the optimiser for the next stage, and take the engine's hooks off the module."""
        self._undo.close()
        self.wrapped, self.optimizer = self.accelerator.free_memory(self.wrapped, self.optimizer)


def _accelerator(plugin: Any) -> Any:
    # accelerate keeps the first settings that it sees, and has no public way to give a later stage its own.
    AcceleratorState._reset_state()
    cpu = processes.device().type == "cpu" and not plugin
    accelerator = Accelerator(cpu=cpu, mixed_precision="no", deepspeed_plugin=plugin, gradient_accumulation_steps=1)
    # Otherwise, after a ZeRO-3 start, transformers shards every model that it loads: metrics, and later stages'.
    unset_hf_deepspeed_config()
    if bool(plugin) != (accelerator.distributed_type == DistributedType.DEEPSPEED):
        raise MorlError("DeepSpeed was asked for, but this launch would run without it")
    return accelerator


def _recomputed(forward: Callable[..., Any]) -> Callable[..., Any]:
    """A layer's `forward`, which keeps no activations and runs again in the backward pass."""

    def checkpointed(*arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*arguments, **options)
        return checkpoint(partial(forward, **options), *arguments, use_reentrant=False)

    return checkpointed
