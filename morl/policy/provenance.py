"""What MORL saves beside a policy's weights: how to prompt it, and what it was trained on."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

from morl.storage.formats import MANIFEST, VERSION, read_versioned
from rewards.sentences import sentences

SOURCES = "sources.sha"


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
    sources: set[str] = field(default_factory=set)
    """The `digest` of each training input."""

    def write(self, folder: Path) -> None:
        (folder / SOURCES).write_text("".join(f"{line}\n" for line in sorted(self.sources)))
        manifest = {
            "version": VERSION,
            "template": self.template,
            "suffix": self.suffix,
            "longest_source": self.longest_source,
            "longest_target": self.longest_target,
            "usual_sentences": self.usual_sentences,
            "trained_on": {"metrics": self.metrics},
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2))


def full_sentences(text: str) -> int:
    """Short ones, such as "Oh well.", go with their neighbours."""
    return sum(len(sentence.split()) >= 5 for sentence in sentences(text))


def digest(source: str) -> str:
    """Recognises a text again, whatever its case and spacing, without storing it."""
    return hashlib.sha256(" ".join(source.casefold().split()).encode()).hexdigest()[:16]


def read(folder: str | Path) -> Provenance:
    """Empty for a model that MORL did not train."""
    manifest, sources = Path(folder, MANIFEST), Path(folder, SOURCES)
    if not manifest.is_file():
        return Provenance()
    saved = read_versioned(manifest)
    return Provenance(
        template=saved.get("template"),
        suffix=saved.get("suffix"),
        longest_source=saved.get("longest_source", 0),
        longest_target=saved.get("longest_target", 0),
        usual_sentences=saved.get("usual_sentences", 0),
        metrics=saved.get("trained_on", {}).get("metrics", {}),
        sources=set(sources.read_text().split()) if sources.is_file() else set(),
    )
