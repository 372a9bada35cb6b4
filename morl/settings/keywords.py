"""From a Python call's keywords to a section of settings, with errors in one line."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from morl.errors import MorlError
from rewards.errors import suggest

S = TypeVar("S", bound=BaseModel)


def parse(section: type[S], keywords: Mapping[str, Any]) -> S:
    try:
        return section.model_validate(dict(keywords))
    except ValidationError as error:
        problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    name, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = f"there is no such setting.{suggest(name, section.model_fields)}"
    raise MorlError(f"{name}: {cause}" if name else cause)
