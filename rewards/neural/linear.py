"""A model's linear layers: faster on a CPU in fp32, and in half precision only where that leaves the result alone.

torch sends fp32 products to MKL, which is slow when a layer has few rows of input or a vocabulary of outputs: decoding,
scoring sentences, and every model's last layer. oneDNN ships with torch too, and is up to twice as fast there.
On AMD's AVX-512 processors it is twice as fast at any number of rows.

The output layer always runs in fp32. GPT-2's logits are near -100, where bf16 can only count in steps of 0.5.
"""

import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# torch has no public name for oneDNN's product. Without this one, layers fall back to MKL.
ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
AVAILABLE = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available() and ONEDNN is not None
SMALLEST_WEIGHT = 2**17
_CPU = torch.cpu.get_capabilities()
MOST_ROWS = math.inf if _CPU.get("avx512_f") and "AMD" in _CPU.get("cpu_name", "") else 512
MOST_ROWS_TRANSPOSED = 64
VOCABULARY = 2**14
HALF = (torch.bfloat16, torch.float16)
_QUERIES_AND_KEYS = {"q", "k", "q_proj", "k_proj", "query", "key", "c_attn", "qkv_proj", "query_key_value"}


class _Product(torch.autograd.Function):
    """A product in fp32, whose gradients are computed in `dtype`."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        context.save_for_backward(rows, weight)
        context.dtype = dtype
        if ONEDNN and _onednn_is_faster(rows, weight):
            return ONEDNN(rows, weight, bias, "none", [], "")
        return nn.functional.linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (to_rows, to_weight, to_bias, _) = context.saved_tensors, context.needs_input_grad
        gradient = gradient.to(context.dtype)
        flat = gradient.flatten(0, -2)
        return (
            gradient @ weight.to(context.dtype) if to_rows else None,
            flat.T @ rows.flatten(0, -2).to(context.dtype) if to_weight else None,
            flat.sum(0) if to_bias else None,
            None,
        )


def _onednn_is_faster(rows: Tensor, weight: Tensor) -> bool:
    plain = AVAILABLE and rows.is_cpu and rows.dtype == weight.dtype == torch.float32
    if not plain or weight.numel() < SMALLEST_WEIGHT or rows.ndim < 2 or torch.is_autocast_enabled("cpu"):
        return False
    most = MOST_ROWS if weight.is_contiguous() else MOST_ROWS_TRANSPOSED
    return 0 < rows.numel() // rows.shape[-1] <= most or (rows.numel() > 0 and len(weight) >= VOCABULARY)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, equal to within rounding."""
    if _onednn_is_faster(rows, weight):
        return _Product.apply(rows, weight, bias, torch.float32)
    return nn.functional.linear(rows, weight, bias)


class Linear(nn.Linear):
    fp32_under: tuple[torch.dtype, ...] = ()
    """The autocast dtypes under which this layer still runs in fp32."""

    def forward(self, rows: Tensor) -> Tensor:
        device = rows.device.type
        if not (self.fp32_under and torch.is_autocast_enabled(device)):
            return linear(rows, self.weight, self.bias)
        if (dtype := torch.get_autocast_dtype(device)) not in self.fp32_under:
            return super().forward(rows)
        with torch.autocast(device, enabled=False), _tensor_cores():
            # Gradients need fp32's range, which bf16 has, but not its precision.
            backward = dtype if dtype == torch.bfloat16 else torch.float32
            return _Product.apply(rows.float(), self.weight, self.bias, backward)


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """Let a GPU multiply in TF32, which is many times faster than fp32, and still sums and returns fp32."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


class Transposed(Conv1D):
    """GPT-2's layers, which store the transpose of a weight."""

    def forward(self, rows: Tensor) -> Tensor:
        weight = self.weight.T
        return linear(rows, weight, self.bias) if _onednn_is_faster(rows, weight) else super().forward(rows)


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


def patch_layers(model: Any) -> Any:
    """Give a model this module's layers in place of the standard ones. Its weights and their names do not change."""
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    # transformers' lists of a model's layers that overflow in fp16, such as T5's `wo`, or need fp32 in bf16 too.
    overflowing, strict = (set(getattr(model, f"_keep_in_fp32_modules{end}", None) or ()) for end in ("", "_strict"))
    for name, layer in model.named_modules():
        if type(layer) is nn.Linear:
            always, in_fp16 = layer is head or strict & {*name.split(".")}, overflowing & {*name.split(".")}
            layer.__class__ = Linear
            layer.fp32_under = HALF if always else (torch.float16,) if in_fp16 else ()  # type: ignore[assignment]
        elif type(layer) is NewGELUActivation:
            layer.__class__ = Gelu
        elif type(layer) is Conv1D:
            layer.__class__ = Transposed
            if not layer.weight.requires_grad:
                # oneDNN prefers the other layout in memory, which an optimiser and safetensors would refuse.
                layer.weight.data = layer.weight.T.contiguous().T
    return trim_positions(model)


def half_layers(model: nn.Module, dtype: torch.dtype) -> dict[str, Any]:
    """The layers of a patched model that may run in `dtype`, by name."""
    layers = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear | Conv1D))
    return {name: layer for name, layer in layers if dtype not in getattr(layer, "fp32_under", ())}


def to_mixed_precision(model: Any, dtype: torch.dtype) -> Any:
    """Keep most of a frozen language model's weights in `dtype`, and all its activations in fp32.

    The layers whose rounding costs the most stay in fp32. Those are the ones that feed a softmax (the output layer,
    and attention's queries and keys) and, unless they were saved in `dtype`, the first quarter of the blocks.
    """
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
    early = {str(block) for block in range(depth // 4)}
    layers = [
        layer
        for name, layer in half_layers(model, dtype).items()
        if name.split(".")[-1] not in _QUERIES_AND_KEYS
        and (layer.weight.dtype == dtype or early.isdisjoint(name.split(".")))
    ]
    halved = {weight for layer in layers for weight in layer.parameters()}
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype if tensor in halved else torch.float32)
    for layer in layers:
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
        layer.register_forward_hook(lambda _, __, output: output.float())
    return model
