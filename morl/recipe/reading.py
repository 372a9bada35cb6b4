"""A YAML file and command-line overrides, read into a `Recipe`."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from morl.data import DataSpec
from morl.data.bundled import bundled_folder
from morl.data.spec import IN_RECIPE
from morl.errors import MorlError
from morl.recipe.schema import Recipe
from morl.storage.upgrade import upgrade_recipe
from rewards.errors import suggest

Keys = tuple[str | int, ...]

_PLACEHOLDER = re.compile(r"\{[^\s{}:,]+\}")
_NO_BREAK_ADVICE = "Replace the no-break spaces (U+00A0) in the file with plain ones."
_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Not every `*_token`: pad_token and eos_token are ordinary settings.
_SECRET = re.compile(r"(.*_)?((api|access|secret)_?key|password|passwd|secret|(api|access|auth|hf|hub)_?token)|token")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in bundled_folder().glob("*.yaml"))


def load_recipe(name_or_path: str | Path | None, overrides: Sequence[str] = ()) -> Recipe:
    """The recipe in a file, or the bundled one of that name, after `a.b.c=value` overrides. None is the defaults."""
    draft = _Draft(Path("arguments") if name_or_path is None else locate(name_or_path))
    try:
        if name_or_path is not None:
            draft.read()
            draft.settings = upgrade_recipe(draft.settings)
        for override in overrides:
            draft.override(override)
    except RecursionError:
        raise MorlError(f"{draft.path}: is nested too deeply, or contains itself.") from None
    draft.expand_variables()
    return draft.validate()


def dump_recipe(recipe: Recipe) -> str:
    """Every setting, defaults included, as YAML that loads back to an equal recipe."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 1_000_000
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(recipe.model_dump(mode="json", by_alias=True), text)
    return text.getvalue()


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        # Only double quotes keep every kind of line break as it is.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"', anchor)


def locate(name_or_path: str | Path) -> Path:
    """The file that a recipe's name or path stands for."""
    path, name = Path(name_or_path).expanduser(), str(name_or_path)
    if path.exists() and not path.is_dir():
        return path
    if name in bundled_names():
        return bundled_folder() / f"{name}.yaml"
    nearby = [str(file) for file in (path if path.is_dir() else path.parent).glob("*.y*ml")]
    raise MorlError(
        f"{name}: is not a recipe file or a bundled recipe ({', '.join(bundled_names())})."
        f"{suggest(name, [*bundled_names(), *nearby])}"
    )


@dataclass
class _Draft:
    """A recipe's settings as plain values, with where and how each was written."""

    path: Path
    settings: dict[str, Any] = field(default_factory=dict)
    places: dict[Keys, str] = field(default_factory=dict)
    written: dict[Keys, str] = field(default_factory=dict)

    def error(self, keys: Keys, cause: str) -> MorlError:
        known = (keys[:n] for n in range(len(keys), 0, -1) if keys[:n] in self.places)
        place = self.places.get(next(known, ()), "")
        setting = f"{'.'.join(map(str, keys))}: " if keys else ""
        return MorlError(" ".join(f"{self.path}{place}: {setting}{cause}".splitlines()))

    def read(self) -> None:
        try:
            text = self.path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise self.error((), "is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise self.error((), f"cannot be opened: {error.strerror}.") from None
        try:
            root = YAML(typ="safe", pure=True).compose(text)
        except (YAMLError, AssertionError) as error:  # ruamel asserts on an unknown %YAML version.
            raise MorlError(f"{self.path}{_syntax_error(text, error)}") from None
        if not isinstance(root, MappingNode):
            raise self.error((), "a recipe is made of `key: value` lines, and this has none.")
        self.settings = self._value(root, (), text, override=False)

    def override(self, text: str) -> None:
        name, equals, value = text.partition("=")
        keys = tuple(name.strip().split("."))
        if not (equals and all(keys)):
            shown = f" '{name}'" if re.fullmatch(r"[a-z_.]+", name) else ""  # It may be a secret.
            raise self.error((), f"the override{shown} must look like ppo.steps=100.")
        self.places[keys] = ", override"
        node = _override_node(value)
        new = value if node is None else self._value(node, keys, value, override=True)
        self._refuse_secret(keys, new)
        parent = self.settings
        for depth, key in enumerate(keys[:-1], 1):
            if isinstance(parent.get(key), str) and DataSpec in _types(keys[:depth]):
                parent[key] = {"path": parent[key]}
            elif parent.get(key) is None:
                if new is None and keys[-1] in _fields(keys[:-1]):
                    return  # Removing a setting must not add its stage.
                parent[key], self.places[keys[:depth]] = {}, ", override"
            parent = parent[key]
            if not isinstance(parent, dict):
                raise self.error(keys, f"{key} has no settings inside it. Give it a whole value.")
        if new is not None or NoneType in _types(keys):
            parent[keys[-1]] = new
        elif keys[-1] in parent or (keys[-1] in _fields(keys[:-1])):
            parent.pop(keys[-1], None)
        else:
            hint = suggest(keys[-1], [*parent, *_fields(keys[:-1])])
            raise self.error(keys, f"there is no such setting to remove.{hint}")

    def _value(self, node: Node, keys: Keys, text: str, override: bool) -> Any:
        if isinstance(node, SequenceNode):
            return [self._value(n, (*keys, i), text, override) for i, n in enumerate(node.value)]
        if not isinstance(node, MappingNode):
            return self._scalar(node, keys)
        written = text[node.start_mark.index : node.end_mark.index]
        if keys and _PLACEHOLDER.fullmatch(written):
            return written  # An unquoted template, which YAML takes for a mapping.
        merged: dict[str, Any] = {}
        values: dict[str, Any] = {}
        for key_node, child in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise self.error(keys, "put quotes around text that has { or [ in it.")
            inner = (*keys, key)
            self.places[inner] = ", override" if override else f", line {key_node.start_mark.line + 1}"
            if "\xa0" in key:
                raise self.error(inner, _NO_BREAK_ADVICE)
            if key in values:
                raise self.error(inner, "is set twice.")
            if child.value == "" and not child.style and (node.flow_style or key == "template"):
                # `{weight: 0,5}` has a key 5, and `template: ### {source}` is all comment.
                raise self.error(inner, "has no value. Put a space after a colon, and quotes around text with , or #.")
            if key == "<<":
                for other in reversed(child.value) if isinstance(child, SequenceNode) else [child]:
                    if not isinstance(other, MappingNode):
                        raise self.error(inner, "can only merge a mapping.")
                    merged |= self._value(other, keys, text, override)
            else:
                values[key] = self._value(child, inner, text, override)
                self._refuse_secret(inner, values[key])
        return merged | values

    def _scalar(self, node: Node, keys: Keys) -> Any:
        self.written[keys] = node.value
        kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if kind.startswith(("!", "python/")):
            raise self.error(keys, "YAML tags are not supported. Quote text that starts with !.")
        if kind == "null":
            is_section = any(get_origin(t) is dict or (_models([t]) and t is not DataSpec) for t in _types(keys))
            return {} if node.value == "" and is_section else None
        if kind in ("bool", "int", "float"):
            try:
                return YAML(typ="safe", pure=True).load(node.value)
            except (YAMLError, ValueError):  # The resolver takes `0x_` and `._` for numbers.
                pass
        return node.value  # Dates too: `output_dir: 2027-01-02` names a folder.

    def _refuse_secret(self, keys: Keys, value: Any) -> None:
        name = str(keys[-1]).lower().replace("-", "_")
        if _SECRET.fullmatch(name) and not isinstance(value, bool | dict | None):
            raise self.error(
                keys,
                "looks like a secret, and recipes are saved with each run. "
                "Remove it, and put the value in an environment variable.",
            )

    def expand_variables(self) -> None:
        variables = {"recipe_dir": str(self.path.absolute().parent)}

        def expand(value: Any, keys: Keys) -> Any:
            if isinstance(value, dict):
                return {key: expand(item, (*keys, key)) for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item, (*keys, index)) for index, item in enumerate(value)]
            if not isinstance(value, str):
                return value
            for name in _VARIABLE.findall(value):
                # In a template, ${price} is a dollar sign and a column.
                if name not in variables and keys[-1] != "template":
                    known = " and ".join(f"${{{other}}}" for other in variables)
                    hint = suggest(name, list(variables))
                    raise self.error(keys, f"${{{name}}} is unknown here, where {known} work.{hint}")
            return _VARIABLE.sub(lambda match: variables.get(match[1], match[0]), value)

        folder = self.settings.get("output_dir", Recipe.model_fields["output_dir"].default)
        if isinstance(folder, int | float):
            folder = self.settings["output_dir"] = self.written["output_dir",]
        variables["output_dir"] = str(expand(folder, ("output_dir",)))
        # A sweep's settings are expanded in each trial, which has an output_dir of its own.
        self.settings = {key: item if key == "sweep" else expand(item, (key,)) for key, item in self.settings.items()}

    def validate(self) -> Recipe:
        while True:
            try:
                return Recipe.model_validate(self.settings, context=IN_RECIPE)
            except ValidationError as error:
                # A mistyped key comes first: it is also why a required one is missing.
                problem = min(error.errors(), key=lambda p: p["type"] != "extra_forbidden")
            keys, parent = self._trace(problem["loc"], problem["type"] == "missing")
            value = problem["input"]
            wants_text = problem["type"] in ("string_type", "path_type")
            if not (wants_text and isinstance(value, int | float) and keys in self.written):
                raise self.error(keys, _cause(keys, problem))
            parent[keys[-1]] = self.written.pop(keys)  # `label: 007` is the text "007".

    def _trace(self, location: Keys, missing: bool) -> tuple[Keys, Any]:
        """The setting at pydantic's location, which also names union members, and its container."""
        keys: Keys = ()
        parent: Any = None
        value: Any = self.settings
        for key in location:
            if key in value if isinstance(value, dict) else isinstance(value, list) and isinstance(key, int):
                keys, parent, value = (*keys, key), value, value[key]
        return ((*keys, location[-1]) if missing else keys), parent


def _override_node(value: str) -> Node | None:
    """The YAML that the whole of a value spells, or None if it is only text: `Fix: {source}`."""
    try:
        node: Node | None = YAML(typ="safe", pure=True).compose(value)
    except (YAMLError, AssertionError):
        return None
    if node is None or value[node.start_mark.index : node.end_mark.index] != value.strip():
        return None
    is_plain = re.fullmatch(r"[\w.+~-]+", value.strip())
    return node if is_plain or getattr(node, "flow_style", None) or value[:1] in "\"'" else None


def _syntax_error(text: str, error: Exception) -> str:
    """Never ruamel's own message, which quotes the line and any secret on it."""
    problem = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be parsed")
    mark = getattr(error, "problem_mark", None)
    index = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    line = text.split("\n")[index]
    advice = "Check the indentation, and that quotes and brackets are closed."
    if "\t" in line:
        advice = "Use spaces, not tabs."
    elif "\xa0" in text:
        advice = _NO_BREAK_ADVICE
    elif _PLACEHOLDER.search(line) or line.count(": ") > 1:
        advice = 'Put quotes around text that has { or : in it, as in template: "Fix: {source}".'
    if (start := getattr(error, "context_mark", None)) and start.line < index:
        problem += f", {getattr(error, 'context', '')} that starts on line {start.line + 1}"
    return f", line {index + 1}: is not valid YAML: {problem}. {advice}"


def _cause(keys: Keys, problem: Any) -> str:
    kind, value = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        fields = _fields(keys[:-1])
        hint = suggest(str(keys[-1]), fields) or f" The settings here are {', '.join(fields)}."
        return f"there is no such setting.{hint}"
    if kind == "missing":
        return "is required."
    message = str(problem["msg"]).removeprefix("Value error, ").rstrip(".")
    if kind == "value_error":
        return message if message.endswith("?") else f"{message}."
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        message = "should be a section of `key: value` settings"
    found = {dict: "a section", list: "a list", NoneType: "empty"}.get(type(value), f"{value!r:.60}")
    return f"{message.removeprefix('Input ')}, but is {found}."


def _types(keys: Keys) -> list[Any]:
    """The types that the schema allows at a setting: none if it has no such setting."""
    types: list[Any] = [Recipe]
    for key in keys:
        inner = [get_args(t)[1] for t in types if get_origin(t) is dict]
        inner += [t.model_fields[key].annotation for t in _models(types) if key in t.model_fields]
        types = [member for annotation in inner for member in _members(annotation)]
    return types


def _members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _members(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        yield from (member for option in get_args(annotation) for member in _members(option))
    else:
        yield annotation


def _models(types: list[Any]) -> list[Any]:
    return [t for t in types if isinstance(t, type) and issubclass(t, BaseModel)]


def _fields(keys: Keys) -> list[str]:
    return list(dict.fromkeys(name for t in _models(_types(keys)) for name in t.model_fields))
