#!/usr/bin/env bash
# Make .venv if needed, and install MORL into it at the tested versions: scripts/install.sh [EXTRA,EXTRA]
set -euo pipefail
cd "$(dirname "$0")/.."

if [ ! -x .venv/bin/python ]; then
  python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "MORL needs Python 3.11 or newer: set PYTHON")'
  "$python" -m venv .venv
fi
stamp=".venv/installed-${1:-base}"
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing into .venv" >&2
  # torch comes first, so that DeepSpeed's build finds it.
  .venv/bin/python -m pip install --quiet "$(grep '^torch==' constraints.txt)"
  .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".${1:+[$1]}"
  echo "$wanted" > "$stamp"
fi
