"""SIGTERM and Ctrl-C let the step finish, so that it can be checkpointed."""

import logging
import signal
import threading
import traceback
from types import FrameType
from typing import Any, NoReturn, Self

from morl.train import processes
from rewards import Metric

log = logging.getLogger(__name__)

# After a signal, a reward function that stays in one call for this many seconds is taken to hang.
PATIENCE = 5


class _Abandoned(KeyboardInterrupt):
    """Reward functions, and the code around them, let this kind of exception through."""


class StopRequests:
    """While this is entered, a signal only sets `number`. A second Ctrl-C, or a reward that hangs, stops at once."""

    def __init__(self) -> None:
        self.number = 0
        self._handlers: dict[int, Any] = {}
        self._call: FrameType | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if len(self._handlers) > 2:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if kind is _Abandoned:
            stop(self.number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.number == number == signal.SIGINT and processes.count() == 1:
            raise KeyboardInterrupt
        if not self.number and hasattr(signal, "setitimer"):
            self._call = _reward_call(frame)
            self._handlers[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._look_again)
            signal.setitimer(signal.ITIMER_REAL, PATIENCE, PATIENCE)
        self.number = number

    def _look_again(self, _: int, frame: FrameType | None) -> None:
        before, self._call = self._call, _reward_call(frame)
        if before and before is self._call:
            name = before.f_locals["self"].name
            log.error(f"\nThe reward's term {name} did not return, so this step is lost. The last checkpoint stands.")
            raise _Abandoned


def _reward_call(frame: FrameType | None) -> FrameType | None:
    """The call of a metric that is not one of our own models, if the frame is within one."""
    calls = (call for call, _ in traceback.walk_stack(frame) if call.f_code is Metric.statistics.__code__)
    return next((call for call in calls if not call.f_locals["self"].model), None)


def stop(number: int) -> NoReturn:
    """End the job as the signal would have. A notebook expects a `KeyboardInterrupt`."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
