"""The child's side of the protocol of `kit.system.child`: serving calls, and talking back."""

import logging
import os
import queue
import signal
import socket
import threading
import time
import warnings
from contextlib import suppress
from typing import Any, NoReturn

import psutil
from tqdm import tqdm

from kit.system.channel import Channel
from kit.system.errors import KitError, RunError, describe
from kit.system.log import LOGGER, mend_streams

_BEAT_SECONDS = 0.5


class ParentConnection(logging.Handler):
    """The child's end. It always listens, so the child ends with its parent whatever it does."""

    def __init__(self, end: socket.socket) -> None:
        super().__init__()
        self._channel = Channel(end)
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.last_sent = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            while True:
                kind, content = self._channel.receive()
                (self.calls if kind == "call" else self._answers).put(content)
        finally:
            _leave()

    def send(self, kind: str, content: Any = None) -> None:
        with self._sending:
            try:
                self._channel.send((kind, content))
            except EOFError:
                _leave()
            self.last_sent = time.monotonic()

    def ask(self, question: Any) -> Any:
        with self._asking:
            self.send("question", question)
            return self._answers.get()

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", (record.name, record.levelno, self.format(record)))


_parent: ParentConnection | None = None


def ask(question: Any) -> Any:
    """In a child: what the `answer` of the present call returns for this question."""
    assert _parent is not None, "only a child process has a parent to ask"
    return _parent.ask(question)


def is_child() -> bool:
    """Whether this process is the kit's own, and not a user's."""
    return _parent is not None


def beat() -> None:
    """Call it when a piece of work is done, so that a slow child is not taken for a hung one."""
    if _parent and time.monotonic() - _parent.last_sent > _BEAT_SECONDS:
        _parent.send("beat")


def serve(end: socket.socket) -> None:
    global _parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interrupt ends.
    warnings.filterwarnings("ignore", module="pydicom")  # A file's faults go into its row.
    # PyTorch's compiler uses tqdm, whose own lock is a semaphore that a killed child would leak.
    tqdm.set_lock(threading.RLock())
    mend_streams()
    _parent = parent = ParentConnection(end)
    LOGGER.handlers, LOGGER.propagate = [parent], False
    while True:
        function, arguments = parent.calls.get()
        try:
            parent.send("result", function(*arguments))
        except KitError as error:
            parent.send("error", error)
        except Exception as error:
            parent.send("error", RunError(describe(error)))


def _leave() -> NoReturn:
    """At once and with every child: other threads may be waiting on a pipe or a broken GPU."""
    for child in psutil.Process().children():
        kill_tree(child)
    os._exit(1)


def kill_tree(root: psutil.Process) -> None:
    """SIGKILL, which also ends a process that is stopped, or stuck in native code."""
    with suppress(psutil.Error):
        root.suspend()  # So that it starts no child while the others are ended.
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.Error):
                process.kill()
