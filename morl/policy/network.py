"""A language model and its value head as one module, run through transformers' own classes.

A *slot* is an index into a batch's flattened [rows, width] positions. Logits are computed only at the slots asked for.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from morl.policy.codec import Pair, Tokens
from morl.policy.packing import (
    ATTENTION_BREAK_EVEN,
    DROPOUT_BREAK_EVEN,
    PackedBatch,
    PrefixTree,
    bin_pack,
    group_by_prefix,
)
from rewards.neural.batching import pad
from rewards.neural.linear import half_layers
from rewards.neural.vocabulary import chosen_logprobs, logits_only_at

# These are tested to honour any position ids and any attention mask, which packing and speculative decoding need.
# Other architectures get padded batches, and decode one token at a time.
PACKABLE = {"bart", "gpt2", "llama", "opt"}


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
        """The tokens that an encoder-decoder's decoder starts with. Empty for a decoder-only model."""
        self.packed = model.config.model_type in PACKABLE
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
        sequences = [(self.start or pair.prompt) + pair.completion[:-1] for pair in pairs]
        inputs, slots = (self.pack if self.packed else self._pad)([pair.prompt for pair in pairs], sequences)
        choices = [slot for pair, own in zip(pairs, slots, strict=True) for slot in own[-len(pair.completion) :]]
        distinct, index = torch.tensor(choices, device=self.device).unique(return_inverse=True)
        logits, values, _ = self.run(**inputs, slots=distinct)
        if shortlists := [shortlist for pair in pairs for shortlist in pair.shortlists]:
            options, real = pad(shortlists, 0, self.device)
            scaled = logits[index[:, None], options].masked_fill(real == 0, -torch.inf) / temperature
            return scaled.log_softmax(1)[:, 0], values[index]
        tokens = torch.tensor([token for pair in pairs for token in pair.completion], device=self.device)
        shares = logits.new_tensor(smoothing) if any(smoothing) else None
        return chosen_logprobs(logits, index, tokens, temperature, shares), values[index]

    def pack(self, prompts: Sequence[Tokens], sequences: Sequence[Tokens]) -> tuple[dict[str, Any], list[list[int]]]:
        """Arguments for `run` in which shared prefixes appear once, and the slots of each sequence's tokens."""
        groups: dict[Tokens, list[Tokens]] = {}
        for prompt, sequence in zip(prompts, sequences, strict=True):
            groups.setdefault(prompt, []).append(sequence)
        clusters = [[prompt] for prompt in groups] if self.start else group_by_prefix(groups)
        trees = [PrefixTree.of(sequence for prompt in cluster for sequence in groups[prompt]) for cluster in clusters]
        sizes = [len(tree.tokens) for tree in trees]
        stacks = [sizes, [len(prompt) for prompt in groups]] if self.start else [sizes]
        dropout = self.training and self.device.type == "cpu"
        rows = bin_pack(*stacks, break_even=DROPOUT_BREAK_EVEN if dropout else ATTENTION_BREAK_EVEN)
        batch = PackedBatch(trees, rows, self.device)
        inputs = {"ids": batch.ids, "positions": batch.positions, "mask": batch.causal_mask(self.model.dtype)}
        if self.start:
            sources, inputs["encoder_states"] = self._encode_packed(list(groups), rows)
            inputs["encoder_mask"] = batch.cross_mask(sources, self.model.dtype)
        number = {prompt: tree for tree, cluster in enumerate(clusters) for prompt in cluster}
        return inputs, [batch.slots(number[prompt], tokens) for prompt, tokens in zip(prompts, sequences, strict=True)]

    def _pad(self, prompts: Sequence[Tokens], sequences: Sequence[Tokens]) -> tuple[dict[str, Any], list[list[int]]]:
        ids, mask = pad(sequences, 0, self.device)
        inputs = {"ids": ids, "mask": mask, "positions": (mask.cumsum(1) - 1)}
        if self.start:
            inputs["encoder_states"], inputs["encoder_mask"] = self.encode(prompts)
        width = ids.shape[1]
        return inputs, [list(range(row * width, row * width + len(sequence))) for row, sequence in enumerate(sequences)]

    def encode(self, prompts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """An encoder's states [prompts, longest, hidden] and their mask [prompts, longest]."""
        if self.packed:
            batch, states = self._encode_packed(prompts, bin_pack([len(prompt) for prompt in prompts]))
            slots, mask = pad([batch.slots(tree, prompt) for tree, prompt in enumerate(prompts)], 0, self.device)
            return states.flatten(0, 1)[slots], mask
        ids, mask = pad(prompts, 0, self.device)
        with self.precision():
            return self.model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state, mask

    def _encode_packed(self, prompts: Sequence[Tokens], rows: list[list[int]]) -> tuple[PackedBatch, Tensor]:
        batch = PackedBatch([PrefixTree.of([prompt]) for prompt in prompts], rows, self.device)
        encoder = self.model.get_encoder()
        with self.precision(), _with_positions(encoder, batch.positions):
            output = encoder(input_ids=batch.ids, attention_mask=batch.cross_mask(batch, self.model.dtype))
        return batch, output.last_hidden_state

    def run(
        self,
        ids: Tensor,
        positions: Tensor,
        mask: Tensor,
        slots: Tensor,
        encoder_states: Tensor | None = None,
        encoder_mask: Tensor | None = None,
        cache: Any = None,
        use_cache: bool = False,
    ) -> Output:
        """One pass of the decoder over `ids` [rows, width], with logits only at `slots` of the flattened rows."""
        caching = {"use_cache": use_cache} | ({} if cache is None else {"cache": cache})
        with self.precision(), logits_only_at(self.model, slots) as hidden:
            if self.start:
                with _with_positions(self.model.get_decoder(), positions if self.packed else None):
                    output = self.model(
                        encoder_outputs=BaseModelOutput(last_hidden_state=encoder_states),
                        attention_mask=encoder_mask,
                        decoder_input_ids=ids,
                        decoder_attention_mask=mask,
                        **caching,
                    )
            else:
                placing = {"position_ids": positions} if self._takes_positions else {}
                output = self.model(input_ids=ids, attention_mask=mask, **placing, **caching)
        logits = output.logits.squeeze(0).float()
        values = logits.new_zeros(len(slots))
        if self.value_head:
            with torch.autocast(self.device.type, enabled=False):
                values = self.value_head(hidden[0][slots].float())[:, 0]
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
        """Cast the weights for the length of a block, to speed up many passes without gradients."""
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
def _with_positions(stack: Any, positions: Tensor | None) -> Iterator[None]:
    """Make BART use these position ids. By itself it ignores any that it is given, and counts from the left."""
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
