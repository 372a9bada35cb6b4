"""Choose among a policy's candidates by a reward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import rewards
from morl.data import Example
from morl.policy import Policy
from morl.policy.policy import Rewrite
from morl.policy.prompting import Prompter
from morl.policy.scoring import score_texts
from morl.settings.methods import Rerank
from morl.settings.sections import Decoding


class Choice(NamedTuple):
    text: str
    finished: bool
    candidates: list[dict[str, Any]]
    """In the order of the search, each with its `output`, `total` and `metrics`. Empty if none were ranked."""

    @property
    def usable(self) -> bool:
        return Rewrite(self.text, self.finished).usable


def paper_reward(settings: Rerank) -> rewards.Reward:
    """The log of BERTScore times style strength, and if asked for, times fluency, as in "Prompt-and-Rerank"."""

    @cache
    def cloze(source: str, target: str) -> rewards.Metric:
        return rewards.load("cloze", model=settings.masked_model, labels=(source, target), label=target)

    def style(completions: list[str], source_style: list[str], target_style: list[str]) -> list[float]:
        directions, found = list(zip(source_style, target_style, strict=True)), dict[int, float]()
        for direction in dict.fromkeys(directions):
            rows = [row for row, other in enumerate(directions) if other == direction]
            found |= zip(rows, cloze(*direction)(completions=[completions[row] for row in rows]), strict=True)
        return [found[row] for row in range(len(completions))]

    terms: dict[str, Any] = {"style": style, "meaning": rewards.load("bertscore", model=settings.masked_model)}
    if settings.fluency:
        terms["fluency"] = rewards.load("log_likelihood", model=settings.language_model, per="text")
    return rewards.Product(terms)


@dataclass
class Rewriter:
    """A policy, prompted or trained, that with a `reward` gives the best of `count` candidates."""

    policy: Policy
    decoding: Decoding
    prompter: Prompter | None = None
    reward: rewards.Reward | None = None
    count: int = 1
    columns: Mapping[str, str] = field(default_factory=dict)
    """Given to every row."""

    def fill(self, example: Example) -> Example:
        example = self.prompter.fill(example) if self.prompter else example
        return replace(example, columns={**example.columns, **self.columns})

    def attempt(self, examples: Sequence[Example]) -> list[Choice]:
        examples = list(map(self.fill, examples))
        found = self.policy.candidates(examples, self.decoding, self.count)
        rows = [
            (row, one.text) for row, some in zip(examples, found, strict=True) for one in some if row.source.strip()
        ]
        if self.reward is None or not rows:
            return [Choice(*first, []) for first, *_ in found]
        scores = score_texts(self.reward, self.policy.codec, [row for row, _ in rows], [text for _, text in rows])
        scored = (
            {"output": text, "total": total, "metrics": {name: values[index] for name, values in scores.values.items()}}
            for index, ((_, text), total) in enumerate(zip(rows, scores.total, strict=True))
        )
        return [
            _best(some, list(islice(scored, len(some)))) if row.source.strip() else Choice(*some[0], [])
            for row, some in zip(examples, found, strict=True)
        ]


def _best(rewrites: Sequence[Rewrite], scored: list[dict[str, Any]]) -> Choice:
    """One that is empty or cut off wins only if all are."""
    ranks = [(one.usable, row["total"]) for one, row in zip(rewrites, scored, strict=True)]
    return Choice(*rewrites[ranks.index(max(ranks))], scored)
