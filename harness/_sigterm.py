"""Saves the turns when SIGTERM comes, through an ordinary chained handler, and says when that cannot work.

The signal then does what it would have done: it goes to the application's handler, or ends the process.
"""

import _thread
import functools
import inspect
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any

MAX_WAIT_SECONDS = 8  # Docker kills a container ten seconds after SIGTERM
# In these modules the main thread may hold a lock that saving needs, so the handler must not wait there.
_MODULES_WITH_LOCKS = ("harness.capture.recorder", "harness.sinks.")
_IMPORTED_IN = os.getpid()


class _Stop:
    enabled: bool | None = None  # None until a harness is made
    announced = False  # SIGTERM has come
    calls = 0  # of agents, running on the main thread
    deliver: Callable[[], object] = staticmethod(lambda: None)
    save: Callable[[], AbstractContextManager[object]] = nullcontext


def on_sigterm(deliver: Callable[[], object], save: Callable[[], AbstractContextManager[object]]) -> None:
    """Sets what runs before the application's handler, and what is entered before the process ends."""
    _Stop.deliver, _Stop.save = deliver, save


def enable(wanted: bool | None) -> None:
    """Turns the handler on or off for the whole process. None keeps an earlier choice, or else means on."""
    _Stop.enabled = _Stop.enabled is not False if wanted is None else wanted
    arm()


def can_deliver_later() -> bool:
    """Whether the process will give notice before it ends, so that a thread may deliver a turn."""
    if _Stop.announced or (_is_worker() and not _was_spawned()):
        return False
    if not _Stop.enabled or os.name != "posix":  # Windows has no SIGTERM to handle
        return True
    handler = signal.getsignal(signal.SIGTERM)
    if not isinstance(handler, _Handler):
        return handler is signal.SIG_IGN
    return _is_wanted_over(handler.previous, in_call=False)  # that is, it stays when the agent returns


def arm() -> None:
    """Puts our handler in front of the present one, or takes it away. Only the main thread can."""
    if _Stop.announced or threading.current_thread() is not threading.main_thread():
        return
    present = signal.getsignal(signal.SIGTERM)
    ours = isinstance(present, _Handler)
    below = present.previous if isinstance(present, _Handler) else present
    if (wanted := _is_wanted_over(below, in_call=bool(_Stop.calls))) != ours:
        with suppress(ValueError):  # a subinterpreter has no signals
            _set_handler(_Handler(below) if wanted else below)


def count_call(change: int) -> None:
    """Notes that a call of an agent begins (1) or ends (-1) on this thread."""
    if threading.current_thread() is threading.main_thread():
        _Stop.calls = max(0, _Stop.calls + change)
        if change > 0 or _is_worker():
            arm()


@contextmanager
def during_call() -> Iterator[None]:
    """Surrounds a synchronous call of an agent, which Strands runs on a thread that cannot set a handler."""
    count_call(1)
    try:
        yield
    finally:
        count_call(-1)


def _set_handler(handler: Any) -> None:
    getattr(signal.signal, "harness_wrapped", signal.signal)(signal.SIGTERM, handler)


def _is_wanted_over(handler: object, *, in_call: bool) -> bool:
    """Whether our handler belongs in front of this one."""
    if not _Stop.enabled or os.name != "posix" or _has_green_threads():
        return False
    if handler is signal.SIG_DFL:
        # Python misses a signal that comes just as it starts to wait, or that comes in a long call into C.
        # A pool would wait for ever for such a worker, so a worker has the handler only while an agent runs.
        return in_call or not _is_worker()
    return callable(handler)


def _is_worker() -> bool:
    return multiprocessing.current_process().name != "MainProcess" or os.getpid() != _IMPORTED_IN


def _was_spawned() -> bool:
    """Whether a worker runs atexit functions. A forked one, as of Celery, ends with os._exit."""
    return os.getpid() == _IMPORTED_IN and multiprocessing.get_start_method(allow_none=True) == "spawn"


def _has_green_threads() -> bool:
    """Whether gevent or eventlet has patched threads. A signal handler cannot wait for theirs."""
    return not inspect.isbuiltin(_thread.start_new_thread)


class _Handler:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _Stop.announced = True
        if self.previous is signal.SIG_DFL and signal.getsignal(number) is self:
            _set_handler(signal.SIG_DFL)  # a second signal ends the wait
            if not _start(_save_and_end, frame):
                signal.raise_signal(number)
            return
        # The application has a handler, below ours or calling ours, so it decides when the process ends.
        _start(_Stop.deliver, frame)
        _stand_in_for_the_default()
        if callable(self.previous):
            self.previous(number, frame)


def _start(work: Callable[[], object], frame: FrameType | None) -> bool:
    """Runs `work` on a thread, and waits for it unless `frame` may hold a lock. False if it cannot run."""
    if _has_green_threads():
        return False
    thread = threading.Thread(target=work, name="harness-sigterm", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # no thread starts once Python has begun to exit
        return False
    while frame and not str(frame.f_globals.get("__name__")).startswith(_MODULES_WITH_LOCKS):
        frame = frame.f_back
    if frame is None:
        thread.join(MAX_WAIT_SECONDS + 1)
    return True


def _save_and_end() -> None:
    end = functools.partial(os.kill, os.getpid(), signal.SIGTERM)
    deadline = threading.Timer(MAX_WAIT_SECONDS, end)
    deadline.start()
    with _Stop.save():
        end()
    deadline.cancel()  # still alive: a container's first process ignores a signal that it does not handle


@functools.cache
def _stand_in_for_the_default() -> None:
    """Saves running turns when the application has drained, restores the default and raises it again.

    uvicorn ends so. This wraps `signal.signal`, but only in a process that has been told to stop.
    """
    set_handler = signal.signal

    @functools.wraps(set_handler)
    def setting(signalnum: int, handler: Any) -> Any:
        is_default = signalnum == signal.SIGTERM and handler is signal.SIG_DFL
        return set_handler(signalnum, _Handler(handler) if is_default else handler)

    vars(setting)["harness_wrapped"] = set_handler
    signal.signal = setting


def _after_fork() -> None:
    _Stop.announced, _Stop.calls = False, 0
    arm()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
