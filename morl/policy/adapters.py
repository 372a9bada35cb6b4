"""LoRA, injected in place so that the model keeps its class."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from morl.settings.sections import Lora


def inject(model: Any, settings: Lora) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    transposed = model.config.model_type == "gpt2"
    config = LoraConfig(
        r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear", fan_in_fan_out=transposed
    )
    inject_adapter_in_model(config, model)


def _layers(model: nn.Module) -> list[tuple[str, Any]]:
    return [(name, module) for name, module in model.named_modules() if hasattr(module, "lora_A")]


@contextmanager
def disabled(model: nn.Module) -> Iterator[None]:
    layers = [layer for _, layer in _layers(model)]
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)


def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """The weights of the plain model that equals this one. Merging in place would round the live weights."""
    weights = {
        key.replace(".base_layer.", "."): value for key, value in model.state_dict().items() if ".lora_" not in key
    }
    for name, layer in _layers(model):
        weights[f"{name}.weight"] = weights[f"{name}.weight"] + layer.get_delta_weight("default").detach()
    return weights
