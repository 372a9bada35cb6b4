"""DeepSpeed's configuration and checkpoints, and what ZeRO-3 needs for decoding."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from accelerate import DeepSpeedPlugin
from accelerate.utils import patch_environment

from morl.errors import MorlError
from morl.settings.training import DeepSpeed
from rewards.errors import first_line


def read_config(section: DeepSpeed) -> dict[str, Any]:
    try:
        config = json.loads(section.config.read_bytes()) if section.config else {}
        zero = config.setdefault("zero_optimization", {})
        zero["stage"] = zero.get("stage", 2) if section.stage is None else section.stage
    except (OSError, ValueError, AttributeError) as error:
        raise MorlError(f"deepspeed.config: cannot read {section.config}: {first_line(error)}") from error
    if section.offload_optimizer:
        if zero["stage"] == 0:
            raise MorlError("deepspeed.offload_optimizer needs stage 1, 2 or 3")
        zero["offload_optimizer"] = {"device": "cpu"}
    return config


def check(section: DeepSpeed) -> None:
    """Have DeepSpeed read the user's config now, and not when training starts."""
    config = _completed(read_config(section), 1.0)
    if section.config and find_spec("deepspeed"):
        from deepspeed import DeepSpeedConfig

        # accelerate fills in each "auto" once it has the model.
        known = json.loads(json.dumps(config), object_hook=lambda part: {k: v for k, v in part.items() if v != "auto"})
        try:
            DeepSpeedConfig(known)
        except Exception as error:
            cause = " ".join(str(error).split("[type=")[0].split())[:300]
            raise MorlError(f"deepspeed.config: DeepSpeed refuses {section.config}: {cause}") from error


def _completed(config: dict[str, Any], max_grad_norm: float) -> dict[str, Any]:
    """With the optimiser, batch sizes, clipping and precision left to the engine."""
    dropped = ("optimizer", "scheduler", "train_batch_size", "torch_autocast", "data_types")
    return {key: value for key, value in config.items() if key not in dropped} | {
        "bf16": {"enabled": False},
        "fp16": {"enabled": False},
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": max_grad_norm,
        # torch's fused AdamW serves offloading too, with nothing to compile.
        "zero_force_ds_cpu_optimizer": False,
    }


def plugin(section: DeepSpeed | None, max_grad_norm: float) -> Any:
    """The user's config, from the recipe or from `accelerate launch`, with what the recipe decides written over it."""
    config = _completed(read_config(section) if section else DeepSpeedPlugin().deepspeed_config, max_grad_norm)
    # The launcher's settings are in `config` by now, and accelerate would refuse to be given them twice.
    with patch_environment(accelerate_config_ds_fields=""):
        return DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)


@torch.no_grad()
def load(engine: Any, folder: Path) -> dict[str, Any]:
    """Resume, and return the state that was saved beside DeepSpeed's own.

    Version 0.3 ran DeepSpeed in its own half precision, so the model in its checkpoints is rounded. Frozen weights
    therefore stay as they were loaded from the starting model, and trained ones come from the optimiser's fp32 copies.
    """
    stage = engine.zero_optimization_stage()
    frozen = [weight for weight in engine.parameters() if not weight.requires_grad]
    shards = [weight.ds_tensor if stage == 3 else weight for weight in frozen]
    exact = [shard.to("cpu", copy=True) for shard in shards]

    def from_half_precision(optimizer: Any, saved: dict[str, Any]) -> dict[str, Any]:
        for group, copies in zip(optimizer.param_groups, saved.get("fp32_groups", []), strict=False):
            for weight, copy in zip(group["params"], copies, strict=True):
                weight.copy_(copy)
        return saved.get("optimizer_state_dict", saved)

    with engine.basic_optimizer.register_load_state_dict_pre_hook(from_half_precision):
        path, state = engine.load_checkpoint(folder, tag="engine")
    if path is None:
        raise FileNotFoundError("DeepSpeed's files are missing")
    if stage in (1, 2):
        engine.optimizer.update_lp_params()
    for shard, saved in zip(shards, exact, strict=True):
        shard.copy_(saved)
    if stage == 3:
        # Small weights are also kept whole, and those copies are now out of date.
        engine.empty_partition_cache()
    return state


@contextmanager
def gathered(engine: Any) -> Iterator[None]:
    """All the weights on every process, and no collective call in a forward pass to hang on."""
    import deepspeed
    from trl.models.utils import add_hooks, remove_hooks

    with deepspeed.zero.GatheredParameters(list(engine.parameters())):
        remove_hooks(engine)
        yield
        add_hooks(engine)
