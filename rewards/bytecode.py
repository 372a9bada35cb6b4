"""What a function's bytecode says about the names that it uses. A notebook's functions have no source to read."""

import dis
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "move_to_end"}
_MUTATORS |= {"pop", "popleft", "popitem", "remove", "discard", "clear"}
_FILE_WRITERS = {"write_text", "write_bytes"}
_WRITE_MODES = {"a", "w", "ab", "wb", "at", "wt", "a+", "w+"}
_TEXT = '"'


@dataclass
class Usage:
    """`x` is a global or closure variable, `.x` an attribute, `*x` a local, and `"x` a string, which may name a file.

    Among what is written, `x[]` is changed in place, and `x[key]` only under that key.
    """

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    imports: list[tuple[str, int, Any]] = field(default_factory=list)  # Module, level, names from it.


@functools.lru_cache(maxsize=4096)
def usage(code: CodeType) -> Usage:
    """The names that a function uses, with the functions and comprehensions inside it."""
    found = Usage()
    for inner in _nested(code):
        instructions = [one for one in dis.get_instructions(inner) if one.opname != "EXTENDED_ARG"]
        # All the steps of `self.cache[key]` start at one place in the source, which ties a change to its name.
        names: dict[object, str] = {}
        last = ""
        for index, one in enumerate(instructions):
            place = one.positions and (one.positions.lineno, one.positions.col_offset)
            name = _name(one, code)
            if one.opname == "IMPORT_NAME":
                found.imports.append((one.argval, instructions[index - 2].argval, instructions[index - 1].argval))
            elif one.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") or (name[:1] == "." and name[1:] in _MUTATORS):
                found.written.add(names.get(place, ""))
            elif name[1:] in _FILE_WRITERS or (
                name[:1] == '"' and name[1:] in _WRITE_MODES and "open" in inner.co_names
            ):
                found.written.add(last)
            elif name and one.opname.startswith(("STORE", "DELETE")):
                found.written.add("" if name[0] == "*" else name)
            elif name and name not in (".open", "open"):
                key = _name(instructions[index + 1], code)
                names[place], last = f"{name}[{key[1:] if key.startswith(_TEXT) else ''}]", name
            found.read.add(name)
    return found


def keys_read(function: Any) -> set[str] | None:
    """The keys that a function looks up in its `**kwargs`, or None if it may use any."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    if code is None or not code.co_flags & inspect.CO_VARKEYWORDS or "locals" in code.co_names:
        return None
    kwargs, keys = inspect.getargs(code).varkw, set()
    for inner in _nested(code):
        instructions = list(dis.get_instructions(inner))
        for index, one in enumerate(instructions):
            loaded = one.argval if isinstance(one.argval, tuple) else (one.argval,)
            if ("LOAD_FAST" in one.opname or one.opname == "LOAD_DEREF") and kwargs in loaded:
                first, second = [*instructions[index + 1 : index + 3], one][:2]
                if first.argval in ("get", "pop") and second.opname == "LOAD_CONST":
                    keys.add(second.argval)
                elif first.opname == "LOAD_CONST" and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
                    keys.add(first.argval)
                else:
                    return None
    return keys


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _name(one: dis.Instruction, function: CodeType) -> str:
    if one.opcode in dis.hasconst:
        return f'"{one.argval}' if isinstance(one.argval, str) else ""
    if one.opname.endswith(("_ATTR", "_METHOD", "IMPORT_FROM")):
        return f".{one.argval}"
    if one.opname.endswith(("_GLOBAL", "_NAME")) or (
        one.opname.endswith("_DEREF") and one.argval in function.co_freevars
    ):
        return one.argval
    if one.opname.endswith("_DEREF") or "_FAST" in one.opname:
        return f"*{one.argval[0] if isinstance(one.argval, tuple) else one.argval}"
    return ""
