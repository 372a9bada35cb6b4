"""All that MORL knows about the formats of earlier releases. Other code sees only the current ones."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from morl.storage.formats import MANIFEST, RECORD, SUMMARY, read_versioned

VERSIONS = {MANIFEST: 2}

_MODEL = [
    *("config.json", "generation_config.json", "model*.safetensors", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "chat_template.jinja"),
    *(MANIFEST, "sources.sha", "summary.md", "pairs.jsonl", "lists.jsonl", "lists.md"),
]
_STYLES = ["train.jsonl", "test.jsonl", "marked.jsonl", "rest.jsonl"]
_REPORT = ["results.json", "exhibits.json", "examples.jsonl", "table.md", "table.tex", "report.html"]
# A file that only MORL would have written, how it begins, and the names of those that were written with it.
_MARKS = [
    (RECORD, '"version"', _MODEL),
    (RECORD, '"styles.keep"', _STYLES),
    (MANIFEST, '"version"', _MODEL),
    ("state.json", '"layout"', ["state.json", "engine.pt", "engine/*.pt", "zero_to_fp32.py"]),
    ("results.json", '"resamples"', _REPORT),
    ("exhibits.json", '"exhibits"', ["exhibits.json"]),
    ("best.json", '"trial"', ["best.json"]),
    ("audit.json", '"probes"', ["audit.json"]),
    ("resolved.yaml", "version: 1\noutput_dir:", ["resolved.yaml"]),
]


def upgrade(path: Path) -> dict[str, Any]:
    """A stored file's content, in the current format. The file is left as it is."""
    saved = read_versioned(path, VERSIONS[path.name])
    return saved if saved["version"] == VERSIONS[path.name] else _manifest(saved, path.parent)


def _manifest(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Version 1 named models only within signatures, and told of the run's end only in its summary."""
    metrics = saved.get("trained_on", {}).get("metrics", {})
    models = [model for signature in metrics.values() for model in re.findall(r"\|model:([^|]+)", signature)]
    summary = (folder / SUMMARY).read_text("utf-8", "replace") if (folder / SUMMARY).is_file() else ""
    lines = [line.removesuffix(" For example:") for line in summary.splitlines() if line[:1].strip()]
    notes = [line for line in lines if line.startswith("Exported step") or " is met on dev" in line]
    return saved | {
        "trained_on": {"metrics": metrics, "models": models},
        "notes": notes,
        "warnings": [line for line in lines if line not in notes],
    }


def unlisted_files(folder: Path) -> list[str]:
    """The files that MORL wrote in a folder from before there were ledgers."""
    patterns = [pattern for mark, text, some in _MARKS if _has(folder / mark, text) for pattern in some]
    files = [*folder.glob("*"), *folder.glob("engine/*")] if patterns else []
    names = (file.relative_to(folder).as_posix() for file in files if file.is_file())
    return sorted(name for name in names if any(fnmatch(name, pattern) for pattern in patterns))


def _has(file: Path, text: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return text.encode() in content.read(4096)
