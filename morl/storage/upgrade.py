"""All that MORL knows about the formats of earlier releases. Other code sees only the current ones."""

import hashlib
import re
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from morl.storage.formats import LOG, MANIFEST, RECORD, STATE, SUMMARY, VERSIONS, read_versioned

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
    (STATE, '"layout"', [STATE, "engine.pt", "engine/*.pt", "zero_to_fp32.py"]),
    ("results.json", '"resamples"', _REPORT),
    ("exhibits.json", '"exhibits"', ["exhibits.json"]),
    ("best.json", '"trial"', ["best.json"]),
    ("audit.json", '"probes"', ["audit.json"]),
    ("resolved.yaml", "version: 1\noutput_dir:", ["resolved.yaml"]),
]


def upgrade(path: Path, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A `stage.json`, `state.json` or `morl.json`, in the current format. The file is left as it is.

    A stage's record takes from the job's `settings` whatever its release did not record.
    """
    saved = read_versioned(path)
    if saved["version"] == VERSIONS[path.name]:
        return saved
    if path.name == RECORD:
        saved |= {"settings": _settings(saved, settings or {}), "holdout": 0.0, **_remarks(path.parent)}
    elif path.name == STATE:
        saved |= {"state": _ppo_state(saved["state"]), "skipped": 0}
    else:
        metrics = saved.get("trained_on", {}).get("metrics", {})
        models = [model for signature in metrics.values() for model in re.findall(r"\|model:([^|]+)", signature)]
        saved |= {"trained_on": {"metrics": metrics, "models": models}, **_remarks(path.parent)}
    return saved | {"version": VERSIONS[path.name]}


def upgrade_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    """The settings of a `resolved.yaml`, stating what its release left unsaid. Other recipes need no change."""
    every_section = {"output_dir", "seed", "tracker", "scorers", "sft", "ppo", "evaluate", "hardware", "deepspeed"}
    if recipe.get("version") != 1 or not every_section <= recipe.keys():
        return recipe
    if recipe["ppo"] and "reward_units" not in recipe:
        recipe["ppo"] = {"momentum": 0.9, "limit_rate": 0.0} | recipe["ppo"]
    return _without_default_key(recipe) | {"version": 2}


def _without_default_key(value: Any) -> Any:
    """These files name OpenAI's key for every endpoint that had none of its own. A metric's options are the user's."""
    if not isinstance(value, dict) or "metric" in value:
        return value
    return {key: _without_default_key(v) for key, v in value.items() if (key, v) != ("key_env", "OPENAI_API_KEY")}


def _settings(record: dict[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    old = {}
    for key, value in record["settings"].items():
        if key.startswith("scorers."):  # It named the scorer, and a name may have dots.
            name = next(other for other in record["settings"] if other.endswith(".kind")).removesuffix("kind")
            key = key.replace(name, "scorer.")
        old["policy.model" if key == "sft" else key] = value
    unrecorded = (".fingerprint", ".scores", *[".other_models"] * (record["version"] == 1))
    found = {key: value for key, value in now.items() if key.endswith(unrecorded)}
    found |= {key: value for key, value in now.items() if key.endswith(".holdout") and not value}
    if "ppo.batch_size" in old:
        has_limits = any(key.endswith((".at_least", ".at_most")) for key in old)
        found |= {"reward_units": "published", "ppo.momentum": 0.9, "ppo.held_out": []}
        found |= {"ppo.credit": "sample", "ppo.sft_coef": 0.0}
        found["ppo.limit_rate"] = 0.0 if has_limits else now.get("ppo.limit_rate")
        found["ppo.baseline"] = "value" if old["ppo.group_size"] == 1 else "group"
    else:
        found["data.dev"] = now.get("data.dev")
    for key, value in now.items():
        if (path := getattr(value, "path", None)) and old.get(key) not in (None, value) and old[key] == _hash(path):
            old[key] = value
    return found | old


def _hash(folder: Path) -> str:
    """A model's fingerprint, when that covered nearly all the files in its folder."""
    whole = hashlib.sha256()
    for file in sorted(folder.glob("*")):
        if file.is_file() and not (file.name in (RECORD, LOG) or file.name.startswith(".") or file.suffix == ".md"):
            with file.open("rb") as content:
                whole.update(hashlib.file_digest(content, "sha256").digest())
    return f"sha256:{whole.hexdigest()[:16]}"


def _ppo_state(old: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = {
        key: old[key] for key in ("kl_coef", "calibration", "start", "strikes", "alarm") if key in old
    }
    if old.get("best_step") is not None:
        state["best"] = {"step": old["best_step"], "reward": old["best_reward"], "shortfall": old.get("best_gap", 0)}
        state["best"]["limits"] = old.get("best_limits", {})
    return state | ({"multipliers": old["limits"]} if "limits" in old else {})


def _remarks(folder: Path) -> dict[str, list[str]]:
    """How a run ended, which was kept only in its summary."""
    summary = (folder / SUMMARY).read_text("utf-8", "replace") if (folder / SUMMARY).is_file() else ""
    lines = [line.removesuffix(" For example:") for line in summary.splitlines() if line[:1].strip()]
    notes = [line for line in lines if line.startswith(("Exported step", "Rejected")) or " is met on dev" in line]
    return {"notes": notes, "warnings": [line for line in lines if line not in notes]}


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
