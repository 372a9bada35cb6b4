"""The names and versions of stored files."""

import json
from pathlib import Path
from typing import Any

from morl.errors import MorlError

VERSION = 1
RECORD_VERSION = 3
SUMMARY = "summary.md"
MANIFEST = "morl.json"
RECORD = "stage.json"
LOG = "log.jsonl"


def read_versioned(path: Path, newest: int = VERSION) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
        version = saved["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise MorlError(f"{path} is damaged: it is not a JSON object with a version") from error
    if version not in range(1, newest + 1):
        raise MorlError(f"{path} has format version {version}, and this MORL reads version {newest}. Upgrade MORL")
    return saved
