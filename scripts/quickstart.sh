#!/usr/bin/env bash
# Install MORL and run the quickstart recipe. Arguments go to `morl run`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh
exec .venv/bin/morl run quickstart "$@"
