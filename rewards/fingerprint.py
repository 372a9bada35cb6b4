"""A hash of what users' code computes: its bytecode, the values that it can reach, and the files that it reads.

State that the code changes itself, such as a cache, a counter or a log, is left out. So is where its files are.
"""

import argparse
import contextlib
import datetime
import enum
import functools
import hashlib
import importlib.util
import inspect
import numbers
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from rewards.bytecode import usage
from rewards.isolation import READ, WRITTEN, copied, is_users, isolated

_PLAIN = {str, bytes, int, float, bool, type(None)}
_VALUES = (bytes, str, numbers.Number, enum.Enum, range, slice, datetime.date, datetime.timedelta, type(None))
_MUTABLE = (dict, list, set, deque)
_SAMPLE = 2**14  # The numbers hashed from a larger tensor. Training changes nearly all of them.
_WHOLE = 2**24  # The bytes up to which a file or an array is hashed whole.

# Containers that were empty until users' code filled them, by id. Holding them keeps the ids from being reused.
_CACHES: dict[int, Any] = {}
# The files that count for each `UserCode.key`. Later rows may open others, which a rerun would not have seen yet.
_COUNTED: dict[Hashable, set[str]] = {}


class UserCode:
    """A user's function, which runs isolated and on its own copy of its argument.

    Args:
        depends_on: What its fingerprint covers: functions, options and any other values.
    """

    def __init__(self, function: Callable[[Any], Any], *depends_on: Any) -> None:
        self.function, self.depends_on = function, depends_on
        self.key: Hashable = None
        self._empty: list[Any] = []

    def __call__(self, argument: Any) -> Any:
        if self.key is None:
            self._identify()
        empty = [container for container in self._empty if not container]
        try:
            with isolated(self.key):
                return self.function(copied(argument))
        finally:
            READ.setdefault(self.key, set())
            _CACHES.update((id(container), container) for container in empty if container)

    def fingerprint(self) -> str:
        walk = self._identify()
        if self.key in READ:
            walk.files |= _COUNTED.setdefault(self.key, set(READ[self.key]))
        return walk.with_files()

    def _identify(self) -> "Walk":
        # Keyed by content and place, since one function is wrapped many times and may read a file only once.
        walk = Walk(*self.depends_on)
        self.key, self._empty = (walk.digest, os.getcwd(), frozenset(walk.places)), walk.empty
        return walk


class Walk:
    """Follows references from some values through users' code, and hashes what it finds into `digest`."""

    def __init__(self, *roots: Any) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        self._flat: dict[int, tuple[Any, str]] = {}
        first = roots[0]
        while isinstance(first, functools.partial):
            first = first.func
        # An installed reward is followed through its own package.
        self._package = str(getattr(first, "__module__", "")).partition(".")[0]
        if self._package in ("rewards", "morl", *sys.stdlib_module_names):
            self._package = ""
        known = None
        # What to leave out is learnt on the way, so walk again until nothing new is learnt.
        while known != (known := (len(self.read), len(self.written))):
            self.files: set[str] = set()
            self.outputs: set[str] = set()
            self.places: set[str] = set()
            self.empty: list[Any] = []
            self._seen: dict[int, tuple[Any, str]] = {}
            self.digest = digest(*map(self._visit, roots))

    def with_files(self) -> str:
        """The digest together with the contents of the files found."""
        files = self.files.union(*(READ.get(place, ()) for place in self.places)) - WRITTEN - self.outputs
        inputs = [path for path in files if f'"{os.path.basename(path)}' not in self.written and os.path.isfile(path)]
        return digest(self.digest, sorted(map(_file_digest, inputs)))

    def _visit(self, value: Any) -> str:
        if isinstance(value, str | PurePath):
            return self._text(str(value))
        if isinstance(value, _VALUES):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            try:
                parts = self._parts(value)
            except Exception:  # An object that cannot be inspected is known by its type.
                parts = None
            self._seen[id(value)] = value, digest(type(value).__qualname__, parts)
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, (*_MUTABLE, tuple, frozenset, MappingProxyType)):
            return self._container(value)
        if isinstance(value, CodeType):
            return _code_digest(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self._visit(value.__func__), self._visit(value.__self__)
        if isinstance(value, functools.partial):
            return self._visit(value.func), self._visit(value.args), self._arguments(value.func, value.keywords)
        if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            return [self._visit(getattr(value, name, None)) for name in ("__func__", "fget", "func")]
        if isinstance(value, UserCode):
            return self._visit(value.depends_on)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        if inspect.isbuiltin(value):
            return value.__qualname__, self._visit(value.__self__)
        if isinstance(value, np.ndarray | np.generic) or hasattr(type(value), "to_numpy"):
            return self._array(np.asarray(value))
        if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
            flat = value.detach().reshape(-1)
            return tuple(value.shape), self._array(flat[:: len(flat) // _SAMPLE | 1].cpu().double().numpy())
        return self._instance(value)

    def _text(self, text: str) -> str:
        if not (files := self._named(text)) and not os.path.isabs(text):
            return repr(text)
        self.files |= files
        if not os.path.isabs(text) or not os.path.isdir(os.path.dirname(text)) or text.count(os.sep) < 2:
            return repr(text)
        self.places.add(text)
        return "folder" if os.path.isdir(text) else os.path.basename(text)

    def _named(self, text: str, folder: str = "") -> set[str]:
        """The file that a text names, or a model folder's weights, which are not read through Python's `open`."""
        if not text or len(text) > 1000 or not os.path.exists(path := os.path.join(folder, os.path.expanduser(text))):
            return set()
        found = Path(path).glob("*.safetensors") if os.path.isdir(path) else [Path(path)]
        return set(filter(is_users, map(os.path.abspath, found)))

    def _container(self, value: Any) -> Any:
        if id(value) in _CACHES or not value:
            self.empty.append(value)
            return None
        pairs = isinstance(value, Mapping)
        order: Any = sorted if pairs or isinstance(value, set | frozenset) else list
        if len(value) > 100 and _PLAIN.issuperset(map(type, [*value, *value.values()] if pairs else value)):
            if id(value) not in self._flat:  # A word list or a lexicon, which may be huge.
                self._flat[id(value)] = value, digest(order(map(repr, value.items() if pairs else value)))
            return self._flat[id(value)][1]
        return order(map(self._visit, value.items() if pairs else value))

    def _array(self, array: np.ndarray) -> Any:
        sample = array.flat[:: array.nbytes // _WHOLE | 1]
        return array.shape, self._visit(sample.tolist()) if array.dtype == object else hashlib.sha256(
            sample.tobytes()
        ).digest()

    def _slots(self, values: Mapping[str, Any], written: set[str], prefix: str = "") -> list[tuple[str, str]]:
        """Named values, apart from those that the code itself changes."""
        slots = []
        for name, value in sorted(values.items()):
            if (spelled := prefix + name) in written:
                self.outputs |= {os.path.abspath(value)} if isinstance(value, str | PurePath) else set()
            elif f"{spelled}[]" not in written or not isinstance(value, (*_MUTABLE, np.ndarray)):
                if isinstance(value, dict) and any(one.startswith(f"{spelled}[") for one in written):
                    value = {key: item for key, item in value.items() if f"{spelled}[{key}]" not in written}
                slots.append((name, self._visit(value)))
        return slots

    def _arguments(self, function: Any, values: Mapping[str, Any]) -> Any:
        code = getattr(inspect.unwrap(function), "__code__", None)
        return self._slots(values, usage(code).written if code else set(), "*")

    def _function(self, function: FunctionType) -> Any:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not bound yet.
                cells[name] = cell.cell_contents
        if not self._is_own(function.__globals__.get("__name__"), code.co_filename):
            # A library's closure may hold the user's function or settings, and its containers are caches.
            held = {name: value for name, value in cells.items() if not isinstance(value, _MUTABLE)}
            return function.__qualname__, self._slots(held, usage(code).written)
        used = usage(code)
        if code.co_name not in ("__init__", "__post_init__"):
            self.read |= {name for name in used.read if name.startswith(".")}
            self.written |= {name for name in used.written if not name.startswith("*")}
        file = function.__globals__.get("__file__") or ""
        self.places.add(file)
        for text in (name[1:] for name in used.read - used.written if name.startswith('"')):
            self.files |= self._named(text) | self._named(text, os.path.dirname(file))
        variables = {name: function.__globals__[name] for name in used.read & function.__globals__.keys()}
        variables = {name: value for name, value in variables.items() if name not in ("__name__", "__file__")}
        positional = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        return (
            _code_digest(code),
            self._slots(variables | cells, self.written),
            self._arguments(function, dict(positional) | (function.__kwdefaults__ or {})),
            self._slots(vars(function), self.written, "."),
            [self._visit(self._import(function, *statement)) for statement in used.imports],
        )

    def _import(self, function: FunctionType, name: str, level: int, names: Any) -> ModuleType | None:
        """A user's module that is imported inside a function, whether or not that line has run yet."""
        with contextlib.suppress(Exception):
            spec: Any = level or importlib.util.find_spec(name.partition(".")[0])
            if level or self._is_own(name, spec.origin or spec.submodule_search_locations[0]):
                with isolated():
                    return __import__(name, function.__globals__, None, names, level)
        return None

    def _namespace(self, space: type | ModuleType) -> Any:
        """A user's class or module: all its code and constants, and whatever else is used by name."""
        if not self._owns(space):
            return space.__name__
        self.places.add(vars(space).get("__file__") or "")
        used, unused = {}, []
        for name, member in sorted(vars(space).items()):
            if name.startswith("__") and not isinstance(member, FunctionType):
                continue
            if f".{name}" in self.read or name.startswith("__") or name == "forward" or type(member) in _PLAIN:
                used[name] = member
            elif isinstance(member, FunctionType):
                unused.append(_code_digest(member.__code__))
        written = self.written | {f".{name}" for name in self.written}  # A module's attribute is its global.
        return self._slots(used, written, "."), unused, self._visit(getattr(space, "__bases__", None))

    def _instance(self, value: Any) -> Any:
        kind, state = type(value), dict(getattr(value, "__dict__", {}))
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]
        state |= {name: getattr(value, name) for name in slots if hasattr(value, name)}
        if kind.__module__ == "rewards.metric":  # A built-in's closure is ours, and its signature says it all.
            state = {name: state[name] for name in (("measure",) if value.fingerprint else ("signature", "model"))}
        elif (
            self._owns(kind) or kind.__module__.startswith("rewards.") or kind in (SimpleNamespace, argparse.Namespace)
        ):
            lazy = {name for name in state if isinstance(getattr(kind, name, None), functools.cached_property)}
            state = {name: item for name, item in state.items() if name not in lazy | {"training"}}
        else:  # A library's object keeps counters and caches, so only its weights and wrapped functions count.
            learnt = hasattr(kind, "get_params")  # scikit-learn.
            state = {name: item for name, item in state.items() if learnt or name == "__wrapped__" or _is_weights(item)}
            if hasattr(kind, "state_dict") and hasattr(kind, "forward"):
                state = {"weights": value.state_dict()}
        return self._visit(kind), self._slots(state, self.written, ".")

    def _owns(self, space: type | ModuleType) -> bool:
        name = space.__module__ if isinstance(space, type) else space.__name__
        module = vars(space if isinstance(space, ModuleType) else sys.modules.get(name, ModuleType(name)))
        file = module.get("__file__") or next(iter(module.get("__path__", ())), "")
        # A class defined by `exec` claims to be in `builtins`.
        is_executed = name == "builtins" and any(isinstance(one, FunctionType) for one in vars(space).values())
        return (is_executed and isinstance(space, type)) or self._is_own(name, file)

    def _is_own(self, module: str | None, file: str) -> bool:
        package = str(module).partition(".")[0]
        if package in (self._package, "__main__"):
            return True
        return is_users(file) and package not in sys.builtin_module_names if file else package not in sys.modules


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _is_weights(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "state_dict") or hasattr(type(value), "detach")


def _code_digest(value: Any) -> str:
    """Without file names and line numbers, so that moving or commenting code changes nothing."""
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        return digest(value.co_code, value.co_exceptiontable, names, _code_digest(value.co_consts))
    if isinstance(value, tuple | frozenset):
        parts = list(map(_code_digest, value))
        return digest(parts if isinstance(value, tuple) else sorted(parts))
    return repr(value)


def _file_digest(path: str) -> str:
    size = os.path.getsize(path)
    found = hashlib.sha256(str(size).encode())
    with contextlib.suppress(OSError), open(path, "rb") as file:
        for start in range(0, size, max(2**16, size // (_WHOLE // 2**16))):
            file.seek(start)
            found.update(file.read(2**16))
    return found.hexdigest()
