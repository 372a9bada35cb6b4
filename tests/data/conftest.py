from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """`write(name, content)` saves exact bytes in a fresh working folder, and returns the name."""
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save
