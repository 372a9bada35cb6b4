"""All that MORL knows about the formats of earlier releases. Other code sees only the current ones."""

from fnmatch import fnmatch
from pathlib import Path

from morl.storage.formats import MANIFEST, RECORD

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
