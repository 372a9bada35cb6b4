"""The limits on meaning that a policy was trained under. It carries them, and checks its rewrites against them."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

import rewards
from morl.errors import MorlError
from morl.storage.fingerprints import model_files
from rewards import Metric, Reward, Term, Unreadable
from rewards.checking import Checked, keep_faithful
from rewards.edits import align

log = logging.getLogger(__name__)

# Metrics that can judge one sentence at a time. A stored policy may name no others, so opening it runs no one's code.
CHECKABLE = ("faithfulness", "entailment", "preservation")
_NOT_STORED = ("device", "trust_remote_code")


@dataclass(eq=False)
class MeaningLimit:
    metric: str = "faithfulness"
    at_least: float = 0.5
    options: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    """The metric's model, if it is not from the hub. It is saved with the policy."""
    trust_remote_code: bool = False

    @classmethod
    def all_of(cls, reward: Reward) -> list[Self]:
        """Those of a calibrated reward."""
        found = []
        for term in filter(is_meaning_limit, reward.terms.values()):
            metric, folder = term.metric, Path(term.metric.model or "").expanduser().resolve()
            is_local = bool(metric.model) and folder.is_dir()
            options = {key: value for key, value in metric.options.items() if key not in (*_NOT_STORED, "model")}
            options |= {"model": metric.model} if metric.model and not is_local else {}
            found.append(cls(metric.kind, term.bounds()[0] or 0.0, options, folder if is_local else None))
        return found

    def stored(self, number: int) -> dict[str, Any]:
        """For `morl.json`."""
        return {"metric": self.metric, "at_least": self.at_least, "options": self.options} | (
            {"folder": _name(number)} if self.folder else {}
        )

    @classmethod
    def read(cls, stored: dict[str, Any], number: int, policy: Path) -> Self:
        if stored["metric"] not in CHECKABLE:
            raise MorlError(f"{policy} has a meaning limit on {stored['metric']!r}, which this MORL cannot apply")
        options = {key: value for key, value in stored["options"].items() if key not in _NOT_STORED}
        folder = policy.resolve() / _name(number) if "folder" in stored else None
        return cls(stored["metric"], stored["at_least"], options, folder)

    def copy_model(self, policy: Path, number: int = 0) -> Path:
        """Put the metric's model in a policy's folder."""
        target = policy / _name(number)
        if self.folder:
            if not (self.folder / "config.json").is_file():
                raise MorlError(f"{self.folder} is gone, and it held the model of this policy's meaning limit")
            target.mkdir()
            for file in model_files(self.folder):
                shutil.copyfile(file, target / file.name)
        return target

    def outlive_its_folder(self) -> None:
        """Take a private copy of the model, for a policy whose folder is about to be removed."""
        if self.folder:
            private = Path(tempfile.mkdtemp(prefix="morl-"))
            weakref.finalize(self, shutil.rmtree, private, ignore_errors=True)
            self.folder = self.copy_model(private)

    @cached_property
    def loaded(self) -> Metric:
        options = self.options | ({"model": str(self.folder)} if self.folder else {})
        trust = {"trust_remote_code": True} if self.trust_remote_code and "model" in options else {}
        return rewards.load(self.metric, **options, **trust)


def is_meaning_limit(term: Term) -> bool:
    """Whether it is a limit on `faithfulness`, or a gate on another metric that can judge edits."""
    applies = term.metric.kind == "faithfulness" or (term.gate and term.metric.kind in CHECKABLE)
    return applies and bool(term.weight) and term.at_least is not None and "sources" in term.metric.needs


def check(limits: Sequence[MeaningLimit], sources: Sequence[str], rewrites: Sequence[str]) -> list[Checked]:
    """Keep each rewrite's edits, apart from those that break a limit."""

    def room(batch: dict[str, Any]) -> np.ndarray:
        return np.min([np.array(limit.loaded(**batch)) - limit.at_least for limit in limits], axis=0)

    if len(limits) == 1:
        metric, at_least = limits[0].loaded, limits[0].at_least
    else:
        metric, at_least = Metric(room, {"completions", "sources"}, name="meaning limit"), 0.0
    try:
        return keep_faithful(metric, at_least, sources, rewrites)
    except Unreadable as error:
        if len(sources) > 1:  # One text in another language must not cost the others their edits.
            return [check(limits, [source], [text])[0] for source, text in zip(sources, rewrites, strict=True)]
        log.warning(f"A text is left as it was, because its edits could not be checked. {error}")
        return [Checked(sources[0], [], align(sources[0], rewrites[0]))]


def summary(kept: int, undone: int) -> str:
    return f"Kept {kept:,} of {kept + undone:,} edits, and undid {undone:,} that might have changed the meaning."


def _name(number: int) -> str:
    return f"meaning-{number + 1}"
