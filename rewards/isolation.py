"""Run users' code so that it leaves the process as it was, and record which files it opens."""

import contextlib
import ctypes
import functools
import os
import signal
import sys
import sysconfig
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from rewards.errors import RewardError

# The files that users' code has read: by the key given to `isolated`, or by the file of the module being imported.
READ: defaultdict[Hashable, set[str]] = defaultdict(set)
# The files that it has written, such as logs and caches.
WRITTEN: set[str] = set()

_HERE = Path(__file__).parent
_LIBRARIES = [sysconfig.get_path("stdlib"), _HERE, _HERE.with_name("morl"), os.environ.get("HF_HOME")]
_SYSTEM = ["/dev", "/proc", "/sys", "/etc", "/usr/lib", "/usr/share"]
_NOT_USERS = tuple(f"{folder}{os.sep}" for folder in _LIBRARIES + _SYSTEM if folder)

_running: list[Hashable] = []
_versions: dict[str, object] = {}  # Of every file read or imported, when it was first used.
_imported: set[str] = set()
_lock = threading.Lock()
_shared = contextlib.ExitStack()


@contextlib.contextmanager
def isolated(key: Hashable = None) -> Iterator[None]:
    """Send prints to stderr, turn `sys.exit()` into an error, and restore global settings afterwards."""
    with _lock:  # stdout belongs to the process, so nested and concurrent calls share one redirection.
        if not _running:
            _install_audit_hook()
            _shared.enter_context(_process_restored())
        _running.append(key)
    try:
        with _torch_restored(), np.errstate():
            yield
    except SystemExit as stop:
        raise RewardError(f"called sys.exit({stop.code!r}) instead of returning") from stop
    finally:
        with _lock:
            _running.remove(key)
            if not _running:
                _shared.close()


def copied(value: Any) -> Any:
    """A deep copy of plain data. Other objects, such as TRL's trainer state, are shared."""
    if type(value) in (list, tuple, set):
        return type(value)(map(copied, value))
    if isinstance(value, dict):
        copy = value.copy()
        for key, item in value.items():
            copy[key] = copied(item)
        return copy
    return value.copy() if isinstance(value, np.ndarray) else value.clone() if hasattr(value, "detach") else value


def is_users(path: str) -> bool:
    """Whether a file is the user's own, and not part of Python, a package, a cache or the system."""
    parts = path.split(os.sep)
    installed = {"site-packages", "dist-packages", "__pycache__", ".cache", ".config"}.intersection(parts)
    return not (installed or path.startswith(_NOT_USERS) or parts[-1].startswith("."))


def forget_edited_modules() -> None:
    """If a file that users' modules have used was edited since, have them all imported afresh."""
    if not _running and any(_version(path) != seen for path, seen in _versions.items() if path not in WRITTEN):
        for name in _imported:
            READ.pop(getattr(sys.modules.pop(name, None), "__file__", None), None)
        _imported.clear()
        _versions.clear()


def _version(path: str) -> object:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _running or event not in ("open", "exec", "os.rename", "sqlite3.connect"):
        return
    name = getattr(arguments[0], "co_filename", None) if event == "exec" else arguments[event == "os.rename"]
    if not isinstance(name, str | bytes | os.PathLike) or os.fsdecode(name).startswith("<"):
        return
    if not is_users(path := os.path.abspath(os.fsdecode(name))):
        return
    if event != "exec" and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        WRITTEN.add(path)
        return
    _versions.setdefault(path, _version(path))
    frame = sys._getframe(1)
    # Python itself reads source files, to import them or to quote them in a warning.
    if event == "open" and not str(frame.f_globals.get("__name__")).startswith(("importlib._", "tokenize")):
        READ[_reader(frame)].add(path)


def _reader(frame: FrameType | None) -> Hashable:
    """A module is imported once, so what it reads then belongs to it and not to its first importer."""
    while frame and frame.f_globals.get("__name__") not in ("rewards.fingerprint", "rewards.loading"):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return frame.f_globals.get("__file__")
        frame = frame.f_back
    return _running[-1] if _running else None


@contextlib.contextmanager
def _process_restored() -> Iterator[None]:
    modules = set(sys.modules)
    with contextlib.ExitStack() as restore:
        restore.callback(os.chdir, os.getcwd())
        # Cached bytecode would hide an edit made within the same second.
        restore.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(_restore_handler, number, signal.getsignal(number))
        with contextlib.suppress(OSError):  # Subprocesses and C extensions write to the descriptor.
            _flush()
            restore.callback(os.close, stdout := os.dup(1))
            restore.callback(os.dup2, stdout, 1)
            restore.callback(_flush)
            os.dup2(2, 1)
        restore.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            yield
        finally:
            files = {
                name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
                for name in sys.modules.keys() - modules
            }
            _imported.update(name for name, file in files.items() if file in _versions)


def _restore_handler(number: int, handler: Any) -> None:
    if handler is not None and signal.getsignal(number) is not handler:
        signal.signal(number, handler)


def _flush() -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError, ValueError):  # Closed, or not on Unix.
        for stream in filter(None, (sys.stdout, sys.__stdout__)):
            stream.flush()
        ctypes.pythonapi.fflush(None)


@contextlib.contextmanager
def _torch_restored() -> Iterator[None]:
    if (torch := sys.modules.get("torch")) is None:
        try:
            yield
        finally:
            if torch := sys.modules.get("torch"):  # The user's code was the first to import it.
                torch.set_grad_enabled(True)
                torch.set_default_dtype(torch.float32)
                torch.set_default_device(None)
        return
    settings = [
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.get_default_device, torch.set_default_device),
        (torch.get_num_threads, torch.set_num_threads),
        (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
        (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    ]
    before = [get() for get, _ in settings]
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        try:
            yield
        finally:
            for (get, put), value in zip(settings, before, strict=True):
                if get() != value:
                    put(value)
