"""What MORL saves beside a policy's weights: how to prompt it, what it was trained on, and how that ended."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from morl.policy.meaning import MeaningLimit
from morl.storage.formats import MANIFEST, VERSIONS
from morl.storage.upgrade import upgrade
from rewards.sentences import sentences

_DIGEST_FILES = {"sources": "sources.sha", "dev_sources": "dev.sha"}


@dataclass
class Provenance:
    template: str | None = None
    suffix: str | None = None
    longest_source: int = 0
    """In tokens, over everything that the policy was trained on; 0 if unknown."""
    longest_target: int = 0
    usual_sentences: int = 0
    """The `full_sentences` that nine training sources in ten keep within; 0 if unknown."""
    metrics: dict[str, str] = field(default_factory=dict)
    """The signature of each reward term."""
    models: set[str] = field(default_factory=set)
    """The models behind those terms."""
    meaning_limits: list[MeaningLimit] = field(default_factory=list)
    """Those of its last training. Its rewrites are checked against them."""
    sources: set[str] = field(default_factory=set)
    """The `digest` of each training input."""
    dev_sources: set[str] = field(default_factory=set)
    """The same for the rows on which the policy was chosen."""
    outcome: dict[str, Any] = field(default_factory=dict)
    """Of its last training: `steps`, `exported_step`, `stopped_early`, and its scores on `dev`."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What got worse, stopped early or was not checked."""

    def files(self) -> dict[str, str]:
        """The text of each file that holds this."""
        saved = dict(vars(self))
        saved["meaning_limits"] = [limit.stored(number) for number, limit in enumerate(self.meaning_limits)]
        files = {file: "".join(f"{line}\n" for line in sorted(saved.pop(name))) for name, file in _DIGEST_FILES.items()}
        saved["trained_on"] = {"metrics": saved.pop("metrics"), "models": sorted(saved.pop("models"))}
        return files | {MANIFEST: json.dumps({"version": VERSIONS[MANIFEST], **saved}, indent=2)}

    def write(self, folder: Path) -> None:
        for name, text in self.files().items():
            (folder / name).write_text(text, encoding="utf-8")
        for number, limit in enumerate(self.meaning_limits):
            limit.copy_model(folder, number)


def full_sentences(text: str) -> int:
    """Short ones, such as "Oh well.", go with their neighbours."""
    return sum(len(sentence.split()) >= 5 for sentence in sentences(text))


def digest(source: str) -> str:
    """Recognises a text again, whatever its case and spacing, without storing it."""
    return hashlib.sha256(" ".join(source.casefold().split()).encode()).hexdigest()[:16]


def read(folder: str | Path) -> Provenance:
    """Empty for a model that MORL did not train."""
    if not Path(folder, MANIFEST).is_file():
        return Provenance()
    saved = upgrade(Path(folder, MANIFEST))
    trained_on = saved.get("trained_on", {})
    saved |= {"metrics": trained_on.get("metrics", {}), "models": set(trained_on.get("models", []))}
    limits = enumerate(saved.get("meaning_limits", []))
    saved["meaning_limits"] = [MeaningLimit.read(stored, number, Path(folder)) for number, stored in limits]
    for name, file in _DIGEST_FILES.items():
        saved[name] = set(Path(folder, file).read_text().split()) if Path(folder, file).is_file() else set()
    return Provenance(**{name: saved[name] for name in Provenance.__dataclass_fields__ if name in saved})
