"""Users' plain reward functions: finding them, and giving them the interface of a `Metric`."""

import contextlib
import functools
import hashlib
import importlib
import inspect
import os
import reprlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rewards.bytecode import keys_read, usage
from rewards.errors import RewardError, RowError, describe, unknown
from rewards.fingerprint import UserCode, Walk
from rewards.isolation import copied, forget_edited_modules, isolated
from rewards.metric import Batch, Metric, listed, select

# For each file that was run, the specs of the modules that it imported. Reloading a module gives it a new one.
_IMPORTS: dict[str, dict[str, object]] = {}


def find(reference: str) -> Any:
    """The object that `file.py:name` or `module:name` refers to."""
    place, _, name = reference.rpartition(":")
    try:
        forget_edited_modules()
        with isolated():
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
    given, options = dict(options), dict(options)
    higher_is_better = options.pop("higher_is_better", True)
    if not isinstance(higher_is_better, bool):
        raise RewardError(f"higher_is_better must be true or false, not {higher_is_better!r}")
    parameters = inspect.signature(function).parameters.values()
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    named = {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    others = keys_read(function) if takes_all and options else set()
    for option in options:
        if option not in named and others is not None and option not in others:
            raise RewardError(unknown("option", option, [*named, *map(str, others), "higher_is_better"]))

    def call(batch: Batch) -> Any:
        columns = select(batch, range(len(batch["completions"])))
        return function(**{k: v for k, v in columns.items() if takes_all or k in named} | options)

    def measure(batch: Batch) -> list[float]:
        try:
            values = call(copied(batch))  # Single rows are tried on the original if it fails.
        except Exception as error:
            raise _blame_a_row(call, batch, error) from error
        return _numbers(values, len(batch["completions"]))

    needs = {name for name, p in named.items() if p.default is p.empty} - set(options)
    name = getattr(function, "__name__", type(function).__name__)
    signature = f"{name}|code:{source_hash(function)}"
    code = UserCode(measure, functools.partial(function, **options), higher_is_better)
    return Metric(code, needs, higher_is_better, name=name, signature=signature, options=given)


def source_hash(function: Any) -> str:
    """Changes when the function does, or a helper or constant in the same file."""
    if isinstance(function, UserCode):
        return source_hash(function.function)
    if isinstance(function, functools.partial):
        return _digest(source_hash(function.func) + stable_repr(function.args) + stable_repr(function.keywords))
    code = inspect.unwrap(function) if inspect.isroutine(function) else type(function)
    text = getattr(code, "__qualname__", "")
    bytecode = getattr(code.__call__ if inspect.isclass(code) else code, "__code__", None)
    if bytecode and not os.path.isfile(bytecode.co_filename):  # Defined in a notebook.
        return _digest(text + Walk(function).digest)
    with contextlib.suppress(OSError, TypeError):  # Compiled.
        text += Path(inspect.getfile(code)).read_text(encoding="utf-8", errors="replace")
    return _digest(text)


def stable_repr(value: Any) -> str:
    """`repr`, without the set orders and addresses that differ between processes."""
    if type(value) is dict:
        return "{" + ", ".join(f"{stable_repr(key)}: {stable_repr(item)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple):
        items = ", ".join(map(stable_repr, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, set | frozenset) and len(value) > 1 and not all(isinstance(v, int | float) for v in value):
        return "{" + ", ".join(sorted(map(stable_repr, value))) + "}"
    text = repr(value)
    return Walk(value).digest if " at 0x" in text and not isinstance(value, str) else text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _run_file(path: Path) -> ModuleType:
    """Import by path under a private name, so that a user's `rewards.py` does not hide ours."""
    path = path.expanduser().resolve()
    if not path.is_file():
        raise RewardError(f"there is no file {path}")
    source = path.read_bytes()
    name = f"_rewards_file_{_digest(f'{path}{source!r}')}"
    if name not in sys.modules or any(_spec(other) is not spec for other, spec in _IMPORTS[name].items()):
        module = sys.modules[name] = ModuleType(name)
        module.__file__, _IMPORTS[name] = str(path), {}
        try:
            # Compiled from the text: cached bytecode misses an edit made within the same second.
            exec(code := compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        _IMPORTS[name] = {other: _spec(other) for other, *_ in usage(code).imports if other in sys.modules}
    return sys.modules[name]


def _spec(module: str) -> object:
    return getattr(sys.modules.get(module), "__spec__", None)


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
    values = listed(values.tolist() if hasattr(values, "tolist") else values)
    if len(values) != count:
        raise RewardError(f"returned {len(values)} values for {count} rows")
    for row, value in enumerate(values):
        if not hasattr(value, "__float__"):
            raise RowError(f"returned {reprlib.repr(value)}, not a number", row)
    return [float(value) for value in values]
