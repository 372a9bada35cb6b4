"""A language model and its value head as one module, run through transformers' own classes."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from morl.policy.codec import Pair, Tokens
from morl.policy.packing import ATTENTION_PARITY, DROPOUT_PARITY, Layout, Tree, deal, kindred
from rewards.neural.batching import pad
from rewards.neural.linear import half_layers
from rewards.neural.vocabulary import chosen_logprobs, logits_only_at

# These are tested to honour any positions and any attention mask. Others get padded batches and no drafts.
RAGGED = {"bart", "gpt2", "llama", "opt"}


class Output(NamedTuple):
    logits: Tensor
    """[slots, vocabulary]"""
    values: Tensor
    """[slots]; zero without a value head."""
    cache: Any


class Network(nn.Module):
    def __init__(self, model: Any, start: Tokens) -> None:
        super().__init__()
        self.model = model
        self.config = model.config
        self.start = start
        self.ragged = model.config.model_type in RAGGED
        self.value_head: nn.Linear | None = None
        self.autocast: torch.dtype | None = None
        self._takes_positions = "position_ids" in inspect.signature(model.forward).parameters

    @property
    def device(self) -> torch.device:
        return self.model.device

    def add_value_head(self) -> None:
        self.value_head = nn.Linear(self.model.get_output_embeddings().in_features, 1, device=self.device)
        nn.init.zeros_(self.value_head.weight)
        nn.init.zeros_(self.value_head.bias)

    def forward(
        self, pairs: Sequence[Pair], temperature: float = 1.0, smoothing: Sequence[float] = ()
    ) -> tuple[Tensor, Tensor]:
        """The log-probability and value of every completion token, each [tokens], in the order of `pairs`."""
        feeds = [(self.start or pair.prompt) + pair.completion[:-1] for pair in pairs]
        inputs, slots = (self.pack if self.ragged else self._pad)([pair.prompt for pair in pairs], feeds)
        choices = [slot for pair, mine in zip(pairs, slots, strict=True) for slot in mine[-len(pair.completion) :]]
        distinct, index = torch.tensor(choices, device=self.device).unique(return_inverse=True)
        logits, values, _ = self.run(**inputs, slots=distinct)
        tokens = torch.tensor([token for pair in pairs for token in pair.completion], device=self.device)
        shares = logits.new_tensor(smoothing) if any(smoothing) else None
        return chosen_logprobs(logits, index, tokens, temperature, shares), values[index]

    def pack(self, prompts: Sequence[Tokens], feeds: Sequence[Tokens]) -> tuple[dict[str, Any], list[list[int]]]:
        """Arguments for `run` that hold what the feeds share once, and where each feed's tokens lie."""
        groups: dict[Tokens, list[Tokens]] = {}
        for prompt, feed in zip(prompts, feeds, strict=True):
            groups.setdefault(prompt, []).append(feed)
        families = [[prompt] for prompt in groups] if self.start else kindred(groups)
        trees = [Tree.of(feed for prompt in family for feed in groups[prompt]) for family in families]
        sizes = [len(tree.tokens) for tree in trees]
        stacks = [sizes, [len(prompt) for prompt in groups]] if self.start else [sizes]
        rows = deal(*stacks, parity=DROPOUT_PARITY if self.training and self.device.type == "cpu" else ATTENTION_PARITY)
        layout = Layout(trees, rows, self.device)
        inputs = {"ids": layout.ids, "positions": layout.positions, "mask": layout.causal_mask(self.model.dtype)}
        if self.start:
            sources, inputs["memory"] = self._encode_packed(list(groups), rows)
            inputs["memory_mask"] = layout.mask_onto(sources, self.model.dtype)
        number = {prompt: tree for tree, family in enumerate(families) for prompt in family}
        return inputs, [layout.slots(number[prompt], feed) for prompt, feed in zip(prompts, feeds, strict=True)]

    def _pad(self, prompts: Sequence[Tokens], feeds: Sequence[Tokens]) -> tuple[dict[str, Any], list[list[int]]]:
        ids, mask = pad(feeds, 0, self.device)
        inputs = {"ids": ids, "mask": mask, "positions": (mask.cumsum(1) - 1)}
        if self.start:
            inputs["memory"], inputs["memory_mask"] = self.encode(prompts)
        width = ids.shape[1]
        return inputs, [list(range(row * width, row * width + len(feed))) for row, feed in enumerate(feeds)]

    def encode(self, prompts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """An encoder's states [prompts, longest, hidden] and their mask [prompts, longest]."""
        if self.ragged:
            layout, states = self._encode_packed(prompts, deal([len(prompt) for prompt in prompts]))
            slots, mask = pad([layout.slots(tree, prompt) for tree, prompt in enumerate(prompts)], 0, self.device)
            return states.flatten(0, 1)[slots], mask
        ids, mask = pad(prompts, 0, self.device)
        with self.precision():
            return self.model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state, mask

    def _encode_packed(self, prompts: Sequence[Tokens], rows: list[list[int]]) -> tuple[Layout, Tensor]:
        layout = Layout([Tree.of([prompt]) for prompt in prompts], rows, self.device)
        encoder = self.model.get_encoder()
        with self.precision(), _placed(encoder, layout.positions):
            output = encoder(input_ids=layout.ids, attention_mask=layout.mask_onto(layout, self.model.dtype))
        return layout, output.last_hidden_state

    def run(
        self,
        ids: Tensor,
        positions: Tensor,
        mask: Tensor,
        slots: Tensor,
        memory: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
        use_cache: bool = False,
    ) -> Output:
        """One pass of the decoder over `ids` [rows, width], with logits only at `slots` of the flattened rows."""
        caching = {"use_cache": use_cache} | ({} if cache is None else {"cache": cache})
        with self.precision(), logits_only_at(self.model, slots) as hidden:
            if self.start:
                with _placed(self.model.get_decoder(), positions if self.ragged else None):
                    output = self.model(
                        encoder_outputs=BaseModelOutput(last_hidden_state=memory),
                        attention_mask=memory_mask,
                        decoder_input_ids=ids,
                        decoder_attention_mask=mask,
                        **caching,
                    )
            else:
                placing = {"position_ids": positions} if self._takes_positions else {}
                output = self.model(input_ids=ids, attention_mask=mask, **placing, **caching)
        logits = output.logits.squeeze(0).float()
        with torch.autocast(self.device.type, enabled=False):
            values = (
                self.value_head(hidden[0][slots].float())[:, 0] if self.value_head else logits.new_zeros(len(slots))
            )
        return Output(logits, values, output.cache if use_cache else None)

    def cast_weights(self) -> dict[nn.Module, nn.Parameter]:
        """Convert weights as autocast would at every pass, which changes no result. Returns those it replaced."""
        layers = half_layers(self.model, self.autocast).values() if self.autocast else ()
        originals = {layer: layer.weight for layer in layers}
        for layer, weight in originals.items():
            layer.weight = nn.Parameter(weight.detach().to(self.autocast), requires_grad=False)
        return originals

    @contextmanager
    def cast_once(self) -> Iterator[None]:
        """`cast_weights` for a while, for many passes without gradients."""
        originals = self.cast_weights()
        try:
            yield
        finally:
            for layer, weight in originals.items():
                layer.weight = weight

    @contextmanager
    def in_fp32(self) -> Iterator[None]:
        """Run as the exported model will, whatever the precision of training."""
        autocast, self.autocast = self.autocast, None
        try:
            yield
        finally:
            self.autocast = autocast

    def precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None)


@contextmanager
def _placed(stack: Any, positions: Tensor | None) -> Iterator[None]:
    """BART counts positions from the left of the batch, and ignores any that it is given. Give it these."""
    if positions is None:
        yield
        return
    embedding = stack.embed_positions
    flat = {"position_ids": positions.flatten()}
    with (
        embedding.register_forward_pre_hook(lambda _, arguments, __: (arguments, flat), with_kwargs=True),
        embedding.register_forward_hook(lambda _, __, output: output.view(*positions.shape, -1)),
    ):
        yield
