import re
from pathlib import Path

import rewards
from rewards.loading import BUILT_IN

DOCS = Path(__file__).parents[2] / "docs"


def test_the_python_examples_run():
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "rewards.md").read_text(encoding="utf-8"), flags=re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


def test_every_metric_and_option_is_in_the_tables():
    lines = (DOCS / "metrics.md").read_text(encoding="utf-8").splitlines()
    for entry in rewards.catalog():
        if entry["name"] in BUILT_IN:
            row = next(line for line in lines if line.startswith(f"| `{entry['name']}`"))
            for option in set(entry["options"]) - {"against", "device", "dtype", "trust_remote_code"}:
                assert f"`{option}`" in row
