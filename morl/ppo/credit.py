"""Credit for each edit.

One score for a whole sample cannot say which of its edits was good. Here each edit is applied to its source alone and
scored. Wherever a sample of a group begins an edit, the group's choices there are compared, with copying worth 0, and
each sample's advantage goes to the tokens that made its choice.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean, median

from rapidfuzz.distance import Prefix

from morl.data import Example
from morl.policy.codec import Codec
from morl.policy.scoring import measure_texts
from morl.ppo.rollouts import Rollout
from morl.train import processes
from rewards import Reward
from rewards.edits import Edit, align, apply

Stretch = tuple[int, int]
"""The first and last characters of a sample's text that a choice settled."""


def edit_advantages(
    rollouts: Sequence[Rollout],
    examples: Sequence[Example],
    group_size: int,
    reward: Reward,
    multipliers: Mapping[str, float],
    codec: Codec,
) -> list[list[float]]:
    """For each rollout, an advantage for each token. Groups are consecutive."""
    edits = [align(rollout.source, rollout.text) for rollout in rollouts]
    groups = [range(first, first + group_size) for first in range(0, len(rollouts), group_size)]
    distinct = [sorted({edit for row in group for edit in edits[row]}) for group in groups]
    gains = _gains([examples[group[0]] for group in groups], distinct, reward, multipliers, codec)
    # One garbled word can cost ten times what a good correction earns, and would teach the policy only to copy.
    sizes = [gain for some in gains for gain in some.values() if gain > 0]
    most = median(sizes or [-gain for some in gains for gain in some.values() if gain] or [1.0])

    advantages = []
    for group, found in zip(groups, gains, strict=True):
        worth = [{edit: min(max(found[edit], -most), most) for edit in edits[row]} for row in group]
        for row, mine in zip(group, worth, strict=True):
            if mine and not (rollouts[row].completion.finished and rollouts[row].text):
                mine[edits[row][-1]] = -most
        advantages += _compare([rollouts[row] for row in group], worth, codec)
    return advantages


def _gains(
    examples: Sequence[Example],
    edits: Sequence[Sequence[Edit]],
    reward: Reward,
    multipliers: Mapping[str, float],
    codec: Codec,
) -> list[dict[Edit, float]]:
    """For each example, what each edit adds to the reward of the unchanged source."""

    def totals(some: list[tuple[Example, str]]) -> list[float]:
        rows, texts = zip(*some, strict=True)
        return reward.combine(measure_texts(reward, codec, rows, texts), multipliers).total

    trials = [
        (example, text)
        for example, some in zip(examples, edits, strict=True)
        for text in (example.source, *(apply(example.source, [edit]) for edit in some))
    ]
    scores, gains = iter(processes.sharded(totals, trials)), []
    for some in edits:
        unchanged = next(scores)
        gains.append({edit: next(scores) - unchanged for edit in some})
    return gains


def _compare(group: Sequence[Rollout], worth: Sequence[Mapping[Edit, float]], codec: Codec) -> list[list[float]]:
    """The token advantages of one prompt's samples, given what each one's edits are worth."""
    advantages = [[0.0] * len(rollout.pair.completion) for rollout in group]
    token_at = [_token_finder(rollout, codec) for rollout in group]
    for place in sorted({edit.start for edits in worth for edit in edits}):
        rivals = {edit for edits in worth for edit in edits if edit.start == place}
        choices: dict[int, tuple[float, list[Stretch]]] = {}
        for row, edits in enumerate(worth):
            if own := next((edit for edit in edits if edit.start == place), None):
                choices[row] = edits[own], list(_written(own, list(edits)))
            elif not any(start < place < end or start == place for edit in edits for start, end, _ in edit.spans):
                start = _moved(place, list(edits))
                choices[row] = 0.0, [(start, start + max(_agreement(group[row].source, edit) for edit in rivals))]
        for row, (score, stretches) in choices.items():
            others = [other for index, (other, _) in choices.items() if index != row]
            for first, last in stretches:
                for token in range(token_at[row](first), token_at[row](last) + 1):
                    advantages[row][token] += score - fmean(others or [0])
    return advantages


def _written(edit: Edit, edits: Sequence[Edit]) -> Iterator[Stretch]:
    """The edit's new text and the character after it, where the sample chose to go back to its source."""
    for span in edit.spans:
        start = _moved(span.start, edits)
        yield start, start + len(span.text)


def _moved(place: int, edits: Sequence[Edit]) -> int:
    """Where a place in the source is, after these edits."""
    return place + sum(len(text) - (end - start) for edit in edits for start, end, text in edit.spans if start < place)


def _agreement(source: str, edit: Edit) -> int:
    """For how many characters an edit still spells what the source does. By then, a copy has turned it down."""
    start, end, text = edit.spans[0]
    return Prefix.similarity(source[start:end], text)


def _token_finder(rollout: Rollout, codec: Codec) -> Callable[[int], int]:
    """From a character of the text to the token that wrote it. Past the end, that is the token that ended it."""
    tokens = rollout.pair.completion

    @cache
    def length(token: int) -> int:
        return len(codec.text(tokens[: token + 1]))

    ending = min(bisect_left(range(len(tokens)), len(rollout.text), key=length) + bool(rollout.text), len(tokens) - 1)
    return lambda character: bisect_right(range(ending), character, key=length)
