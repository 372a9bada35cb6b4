"""A round of self-training: a teacher rewrites unpaired text, and a fresh model learns from the best of it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from morl import data
from morl.data.example import Example, groups, metric_inputs
from morl.errors import MorlError
from morl.methods.ranking import Rewriter
from morl.policy import template
from morl.policy.scoring import score_texts
from morl.settings.methods import SelfTraining
from morl.settings.training import Runtime
from morl.storage.fingerprints import flatten, paths_in
from morl.storage.writing import write_rows
from morl.train import processes
from morl.train.cache import cached
from morl.train.folders import StageFolder
from morl.train.identity import reward_identity, reward_inputs
from morl.train.sft import SFTJob
from rewards import Reward

log = logging.getLogger(__name__)


@dataclass
class Teacher:
    model: str
    load: Callable[[], Rewriter]
    identity: Callable[[Sequence[Example]], dict[str, Any]]
    """All that decides what it writes for these rows."""
    needs: set[str]
    """The columns that it reads."""


@dataclass
class SelfTrainingJob:
    settings: SelfTraining
    teacher: Teacher
    reward: Reward
    """Ranks the teacher's pairs."""
    student: SFTJob
    runtime: Runtime
    output_dir: Path

    def check(self) -> None:
        self.student.check()
        reward_identity(self.reward, self._sources, self.student.start.codec)

    def inputs(self) -> Iterable[Path]:
        return [*self.student.inputs(), *paths_in([self.settings, self.teacher.model]), *reward_inputs(self.reward)]

    def folder(self) -> StageFolder:
        return StageFolder(self.output_dir, self.student.identity() | self._pairs_identity(), self.inputs())

    def train(self, folder: StageFolder) -> None:
        sources, key = self._sources, {name: value for name, value in folder.settings.items() if _is_of_pairs(name)}
        # Cached, so that a round that is stopped resumes on the same pairs without writing them again.
        kept = cached(self.output_dir.parent / "cache", key, self._best)
        pairs = [replace(sources[row], references=(text,)) for row, text, _ in kept]
        records = [
            {**sources[row].columns, "source": sources[row].source, "target": text, "total": total}
            for row, text, total in kept
        ]
        self.student.train(folder, pairs, lambda target: write_rows(target / "pairs.jsonl", records))

    def _pairs_identity(self) -> dict[str, Any]:
        terms = reward_identity(self.reward, self._sources, self.student.start.codec)
        mine = dict(self.settings) | {"rounds": None, "product": bool(self.settings.product), "terms": terms}
        return flatten({"self_training": mine, "teacher": self.teacher.identity(self._sources)})

    @cached_property
    def _sources(self) -> list[Example]:
        needs = self.reward.needs | self.teacher.needs | set(template.columns(self.student.start.codec.template))
        needs |= {*(self.student.settings.reverse or ()), *filter(None, [self.settings.balance])}
        return data.read(self.settings.data, **metric_inputs(needs))

    def _best(self) -> list[tuple[int, str, float]]:
        """(row, rewrite, total) of the pairs to keep."""
        sources, model = self._sources, self.teacher.model
        log.info(f"Rewriting {len(sources):,} sources with {model}.")
        choices = processes.sharded(self.teacher.load().attempt, sources)
        texts = {row: choice.text for row, choice in enumerate(choices) if choice.usable}
        if not texts:
            raise MorlError(f"self_training: {model} finished none of its rewrites, so there is nothing to learn from")

        def score(rows: list[int]) -> list[float]:
            examples, written = [sources[row] for row in rows], [texts[row] for row in rows]
            return score_texts(self.reward, self.student.start.codec, examples, written).total

        totals = dict(zip(texts, processes.sharded(score, list(texts)), strict=True))
        parts = [rows.tolist() for rows in groups(sources, self.settings.balance or "").values()]
        share = -(-self.settings.keep // len(parts))
        kept = [row for rows in parts for row in sorted(totals.keys() & rows, key=lambda r: (-totals[r], r))[:share]]
        log.info(f"Kept {len(kept):,} of them.")
        return [(row, texts[row], totals[row]) for row in sorted(kept)]


def _is_of_pairs(setting: str) -> bool:
    return setting.startswith(("self_training.", "teacher."))
