"""Users' plain reward functions: finding them, and giving them the interface of a `Metric`."""

import contextlib
import functools
import hashlib
import importlib
import inspect
import reprlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rewards.errors import RewardError, RowError, describe, unknown
from rewards.metric import Batch, Metric, select


def find(reference: str) -> Any:
    """The object that `file.py:name` or `module:name` refers to."""
    place, _, name = reference.rpartition(":")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:
        raise RewardError(f"cannot load {place}: {describe(error)}") from error
    if not hasattr(module, name):
        public = (key for key, value in vars(module).items() if callable(value) and key[0] != "_")
        raise RewardError(unknown("function", name, public))
    return getattr(module, name)


def from_function(function: Callable[..., Any], options: dict[str, Any]) -> Metric:
    """Wrap a function that takes columns by keyword, with `options` bound."""
    if not callable(function):
        raise RewardError(f"{reprlib.repr(function)} is not a function or a Metric")
    options = dict(options)
    higher_is_better = options.pop("higher_is_better", True)
    if not isinstance(higher_is_better, bool):
        raise RewardError(f"higher_is_better must be true or false, not {higher_is_better!r}")
    parameters = inspect.signature(function).parameters.values()
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    named = {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    for option in options:
        if option not in named and not takes_all:
            raise RewardError(unknown("option", option, [*named, "higher_is_better"]))

    def call(batch: Batch) -> Any:
        # Copies, so that a function which edits a column cannot change what the next one sees.
        columns = select(batch, range(len(batch["completions"])))
        return function(**{k: v for k, v in columns.items() if takes_all or k in named} | options)

    def measure(batch: Batch) -> list[float]:
        try:
            values = call(batch)
        except Exception as error:
            raise _blame_a_row(call, batch, error) from error
        return _numbers(values, len(batch["completions"]))

    needs = {name for name, p in named.items() if p.default is p.empty} - set(options)
    name = getattr(function, "__name__", type(function).__name__)
    signature = f"{name}|code:{source_hash(function)}"
    return Metric(measure, needs, higher_is_better, name=name, signature=signature)


def source_hash(function: Any) -> str:
    """Changes when the function does, or a helper or constant in the same file."""
    if isinstance(function, functools.partial):
        return _digest(f"{source_hash(function.func)}{function.args}{function.keywords}")
    code = inspect.unwrap(function) if inspect.isroutine(function) else type(function)
    text = getattr(code, "__qualname__", "")
    with contextlib.suppress(OSError, TypeError):  # Typed at a prompt, or compiled.
        text += Path(inspect.getfile(code)).read_text(encoding="utf-8", errors="replace")
    return _digest(text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _run_file(path: Path) -> ModuleType:
    """Import by path under a private name, so that a user's `rewards.py` does not hide ours."""
    path = path.expanduser().resolve()
    if not path.is_file():
        raise RewardError(f"there is no file {path}")
    source = path.read_bytes()
    name = f"_rewards_file_{_digest(f'{path}{source!r}')}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            # Compiled from the text: cached bytecode misses an edit made within the same second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _blame_a_row(call: Callable[[Batch], Any], batch: Batch, error: Exception) -> RewardError:
    """Find the first row that fails alone in the same way as the batch did."""
    for row in range(len(batch["completions"])):
        try:
            call(select(batch, [row]))
        except Exception as alone:
            if type(alone) is type(error):
                return RowError(describe(alone), row)
    return RewardError(describe(error))


def _numbers(values: Any, count: int) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple):
        raise RewardError(f"must return a list of numbers, not {reprlib.repr(values)}")
    if len(values) != count:
        raise RewardError(f"returned {len(values)} values for {count} rows")
    for row, value in enumerate(values):
        if not hasattr(value, "__float__"):
            raise RowError(f"returned {reprlib.repr(value)}, not a number", row)
    return [float(value) for value in values]
