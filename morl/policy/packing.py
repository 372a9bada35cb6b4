"""Sequence packing: several sequences to a row without padding, with each shared prefix computed once.

PPO's samples of one prompt share that prompt, and often their first words. They are merged into a prefix tree, whose
attention mask lets a token see only its ancestors. The trees are then bin-packed into rows.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from morl.policy.codec import Tokens

# Attention over this many tokens costs a token about as much as all its linear layers do.
ATTENTION_BREAK_EVEN = 4000
# The same with dropout, for which a CPU has no fused attention.
DROPOUT_BREAK_EVEN = 700
MIN_SHARED_PREFIX, MAX_TREE_TOKENS = 8, 2048


@dataclass
class PrefixTree:
    """Sequences merged on their common prefixes, with the tokens in depth-first order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    last: list[int] = field(default_factory=list)
    """Each token's last descendant: the tokens from it to there are those that attend to it."""
    paths: dict[Tokens, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, sequences: Iterable[Tokens]) -> "PrefixTree":
        tree, path = cls(), list[int]()
        previous: Tokens = ()
        for sequence in sorted(set(sequences)):
            shared, previous = _common_length(previous, sequence), sequence
            first, fresh = len(tree.tokens), len(sequence) - shared
            path = tree.paths[sequence] = [*path[:shared], *range(first, first + fresh)]
            tree.tokens += sequence[shared:]
            tree.depths += range(shared, len(sequence))
            tree.last += [0] * fresh
            for node in path:
                tree.last[node] = path[-1]
        return tree


def _common_length(one: Tokens, other: Tokens) -> int:
    return next(
        (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def group_by_prefix(sequences: Mapping[Tokens, Sequence[Tokens]]) -> list[list[Tokens]]:
    """Group prompts with a common prefix, such as a system message, wherever one tree is cheaper than two.

    `sequences` has each prompt's sequences.
    """
    clusters: list[list[Tokens]] = []
    width = 0
    for prompt in sorted(sequences):
        shared = _common_length(clusters[-1][0], prompt) if clusters else 0
        own = len(PrefixTree.of(sequences[prompt]).tokens) - shared
        cheaper = 2 * own * (width - shared) < shared * ATTENTION_BREAK_EVEN
        if cheaper and shared >= MIN_SHARED_PREFIX and width < MAX_TREE_TOKENS:
            clusters[-1].append(prompt)
            width += own
        else:
            clusters.append([prompt])
            width = own + shared
    return clusters


def bin_pack(*stacks: Sequence[int], break_even: int = ATTENTION_BREAK_EVEN) -> list[list[int]]:
    """The indices of the items in each row, given their sizes in each stack (decoder, encoder) that uses the rows.

    It chooses the cheapest number of rows: more mean more padding, and fewer mean more masked-out attention.
    """
    sizes = [sum(parts) for parts in zip(*stacks, strict=True)]
    largest_first = sorted(range(len(sizes)), key=lambda item: -sizes[item])

    def cost_and_rows(count: int) -> tuple[float, list[list[int]]]:
        rows: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
        for item in largest_first:
            load, items = rows[0]
            heapq.heapreplace(rows, (load + sizes[item], [*items, item]))
        widths = [max(sum(stack[item] for item in items) for _, items in rows) for stack in stacks]
        return count * sum(width * (1 + width / break_even) for width in widths), [items for _, items in rows]

    return min(cost_and_rows(count) for count in {*range(1, min(len(sizes), 32) + 1), len(sizes)})[1]


class PackedBatch:
    """Prefix trees packed into rows. Each tensor is [rows, width]."""

    def __init__(self, trees: Sequence[PrefixTree], rows: list[list[int]], device: torch.device) -> None:
        self._trees = trees
        self._offsets = [0] * len(trees)
        width = max(sum(len(trees[item].tokens) for item in row) for row in rows)
        grid = []
        for number, row in enumerate(rows):
            cells: list[tuple[int, int, int, int]] = []
            for item in row:
                tree, offset = trees[item], len(cells)
                self._offsets[item] = number * width + offset
                nodes = zip(tree.tokens, tree.depths, tree.last, strict=True)
                cells += [(token, depth, offset + last, item) for token, depth, last in nodes]
            grid.append(cells + [(0, 0, column, -1) for column in range(len(cells), width)])
        self.ids, self.positions, self._last, self._owner = (
            torch.tensor(grid, device=device).movedim(-1, 0).contiguous()
        )

    def slots(self, tree: int, sequence: Tokens) -> list[int]:
        """Where a sequence's tokens lie in the flattened rows."""
        return [self._offsets[tree] + node for node in self._trees[tree].paths[sequence]]

    def causal_mask(self, dtype: torch.dtype) -> Tensor:
        """[rows, 1, width, width]: each token sees its ancestors."""
        column = torch.arange(self.ids.shape[1], device=self.ids.device)
        return additive_mask((column <= column[:, None]) & (column[:, None] <= self._last[:, None, :]), dtype)

    def cross_mask(self, keys: "PackedBatch", dtype: torch.dtype) -> Tensor:
        """[rows, 1, width, keys' width]: each token sees all of its own tree in `keys`."""
        mine = self._owner[:, :, None]
        # Padding sees everything, since a row of attention with nothing in it is NaN.
        return additive_mask((mine == keys._owner[:, None, :]) | (mine < 0), dtype)


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(allowed, 0.0, -torch.inf).to(dtype)[:, None]
