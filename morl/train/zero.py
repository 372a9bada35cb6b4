"""DeepSpeed's configuration, and what ZeRO-3 needs for decoding."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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


def plugin(section: DeepSpeed | None, max_grad_norm: float, precision: str) -> Any:
    """The user's config, from the recipe or from `accelerate launch`, with what the recipe decides written over it."""
    config = read_config(section) if section else DeepSpeedPlugin().deepspeed_config
    for key in ("optimizer", "scheduler", "train_batch_size"):
        config.pop(key, None)
    config |= {
        "bf16": config.get("bf16", {}) | {"enabled": precision == "bf16"},
        "fp16": config.get("fp16", {}) | {"enabled": precision == "fp16", "auto_cast": False},
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": max_grad_norm,
        # torch's fused AdamW serves offloading too, with nothing to compile.
        "zero_force_ds_cpu_optimizer": False,
    }
    # The launcher's settings are in `config` by now, and accelerate would refuse to be given them twice.
    with patch_environment(accelerate_config_ds_fields=""):
        return DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)


@contextmanager
def gathered(engine: Any) -> Iterator[None]:
    """All the weights on every process, and no collective call in a forward pass to hang on."""
    import deepspeed
    from trl.models.utils import add_hooks, remove_hooks

    with deepspeed.zero.GatheredParameters(list(engine.parameters())):
        remove_hooks(engine)
        yield
        add_hooks(engine)
