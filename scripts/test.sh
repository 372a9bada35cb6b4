#!/usr/bin/env bash
# Install MORL, then run the linters, the type checker and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh dev,deepspeed,wandb
export PATH="$PWD/.venv/bin:$PATH"
ruff check .
ruff format --check .
lint-imports
mypy
pytest --numprocesses 2 --dist worksteal "$@"
