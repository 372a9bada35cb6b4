"""Prompt templates: `{name}` stands for a column, `{{name}}` for the text `{name}`, and other braces for themselves."""

import re
from collections.abc import Iterable

from morl.data import Example
from morl.errors import MorlError
from rewards.errors import suggest

FIELD = re.compile(r"\{(\{\w+\})\}|\{(\w+)\}")
# How many texts of a style a prompt holds.
EXAMPLES = 3


def shown(texts: Iterable[str]) -> str:
    """The `examples` column."""
    return " ".join(f"[{text.strip()}]" for text in texts)


def columns(template: str) -> list[str]:
    """The columns that a template names, beside `source`."""
    return [name for _, name in FIELD.findall(template) if name not in ("", "source")]


def render(template: str, example: Example) -> str:
    values = {**example.columns, "source": example.source}

    def fill(match: re.Match[str]) -> str:
        literal, name = match.groups()
        if literal:
            return literal
        if values.get(name) is None:
            raise MorlError(f"{example.origin}: the template needs a column {name!r}.{suggest(name, values)}")
        return str(values[name])

    return FIELD.sub(fill, template)
