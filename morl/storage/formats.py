"""The names and versions of stored files."""

import json
from pathlib import Path
from typing import Any

from morl.errors import MorlError

MANIFEST = "morl.json"
RECORD = "stage.json"
STATE = "state.json"
SUMMARY = "summary.md"
LOG = "log.jsonl"

VERSION = 1
"""Of every file that is not listed below."""
VERSIONS = {MANIFEST: 2, RECORD: 4, STATE: 2}


def read_versioned(path: Path) -> dict[str, Any]:
    newest = VERSIONS.get(path.name, VERSION)
    try:
        saved = json.loads(path.read_bytes())
        version = saved["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise MorlError(f"{path} is damaged: it is not a JSON object with a version. Restore it") from error
    if version not in range(1, newest + 1):
        raise MorlError(f"{path} has format version {version}, and this MORL reads version {newest}. Upgrade MORL")
    return saved
