"""Linear layers that run faster on a CPU in fp32.

torch sends these to MKL, which is slow when a layer has few rows of input or a vocabulary of outputs: decoding,
scoring sentences, and every model's last layer. oneDNN ships with torch too, and is up to twice as fast there.
On AMD's AVX-512 processors it is twice as fast at any number of rows.
"""

import math
import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

AVAILABLE = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
SMALLEST_WEIGHT = 2**17
_CPU = torch.cpu.get_capabilities()
MOST_ROWS = math.inf if _CPU.get("avx512_f") and "AMD" in _CPU.get("cpu_name", "") else 512
MOST_ROWS_TRANSPOSED = 64
VOCABULARY = 2**14


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (to_rows, to_weight, to_bias) = context.saved_tensors, context.needs_input_grad
        flat = gradient.flatten(0, -2)
        return (
            gradient @ weight if to_rows else None,
            flat.T @ rows.flatten(0, -2) if to_weight else None,
            flat.sum(0) if to_bias else None,
        )


def _pays(rows: Tensor, weight: Tensor) -> bool:
    plain = AVAILABLE and rows.is_cpu and rows.dtype == weight.dtype == torch.float32
    if not plain or weight.numel() < SMALLEST_WEIGHT or rows.ndim < 2 or torch.is_autocast_enabled("cpu"):
        return False
    most = MOST_ROWS if weight.is_contiguous() else MOST_ROWS_TRANSPOSED
    return 0 < rows.numel() // rows.shape[-1] <= most or (rows.numel() > 0 and len(weight) >= VOCABULARY)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, equal to within rounding."""
    return _Product.apply(rows, weight, bias) if _pays(rows, weight) else nn.functional.linear(rows, weight, bias)


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class Transposed(Conv1D):
    """GPT-2's layers, which store the transpose of a weight."""

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight.T, self.bias) if _pays(rows, self.weight.T) else super().forward(rows)


class Gelu(NewGELUActivation):
    """GPT-2's activation in one kernel, not eight."""

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.gelu(rows, approximate="tanh")


def trim_positions(model: Any) -> Any:
    """Have DeBERTa attend over only the relative positions that its input has. The result is the same.

    As it comes, each layer projects all 512 and copies them for each row, which for sentences is half its work.
    """
    for layer in model.modules():
        if type(layer).__name__ == "DisentangledSelfAttention" and hasattr(layer, "pos_ebd_size"):
            layer.register_forward_pre_hook(_nearby_positions, with_kwargs=True)
    return model


def _nearby_positions(layer: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not arguments or (table := keywords.get("rel_embeddings")) is None:
        return None
    middle = len(table) // 2
    layer.pos_ebd_size = reach = min(arguments[0].shape[1], middle)
    return arguments, keywords | {"rel_embeddings": table[middle - reach : middle + reach]}


def quicken(model: Any) -> Any:
    """Have a model's plain layers use `linear`. Its weights and their names stay as they are."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
        elif type(layer) is NewGELUActivation:
            layer.__class__ = Gelu
        elif type(layer) is Conv1D:
            layer.__class__ = Transposed
            if not layer.weight.requires_grad:
                # oneDNN prefers the other layout in memory, which an optimiser and safetensors would refuse.
                layer.weight.data = layer.weight.T.contiguous().T
    return trim_positions(model)
