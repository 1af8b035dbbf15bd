"""A child process that calls functions for its parent. This is the kit's only protocol to one.

The parent sends a call, and the child answers with its result or its error. Until then, the
function may log, show that it is alive with `beat`, and put questions to the parent with `ask`.
"""

import logging
import multiprocessing
import os
import queue
import signal
import socket
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil
from loky.backend import get_context

from kit.system.errors import CrashError, KitError, RunError, describe
from kit.system.log import LOGGER, mend_streams

DYING_SECONDS = 10
_BEAT_SECONDS = 0.5
_WATCH_SECONDS = 0.25
_STARTING = threading.Lock()


class Child:
    """A fresh interpreter, which takes one call at a time and ends when its parent does.

    loky's processes neither fork, which CUDA forbids, nor import the caller's script again,
    which would need a `__main__` guard in it.
    """

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        context = get_context("loky")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), env=env, daemon=True)
        _start(self._process)
        theirs.close()
        self._identity: psutil.Process | None = None  # Unlike a pid, it never means another.
        with suppress(psutil.Error):
            self._identity = psutil.Process(self._process.pid)
        self._heard = time.monotonic()
        self._patience: float | None = None
        self._hang = ""
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        answer: Callable[[Any], Any] | None = None,
        patience: float | None = None,
    ) -> Any:
        """The function's result. Whatever it raises arrives as a KitError.

        `answer` replies to the function's questions. If the child dies, or is silent for
        `patience` seconds, it is stopped and CrashError says how it ended.
        """
        self._heard, self._patience = time.monotonic(), patience
        try:
            kind, content = self._exchange(("call", (function, arguments)))
            while kind not in ("result", "error"):
                reply = None
                if kind == "log":
                    logging.getLogger(content[0]).log(content[1], content[2])
                elif kind == "question":
                    reply = "answer", answer(content) if answer else None
                kind, content = self._exchange(reply)
        finally:
            self._patience = None
        if kind == "error":
            raise content
        return content

    def _exchange(self, message: tuple[str, Any] | None) -> tuple[str, Any]:
        try:
            if message:
                self._connection.send(message)
            received = self._connection.recv()
        except (EOFError, OSError):
            ending = self.stop(grace_seconds=5)
            raise CrashError(self._hang or ending) from None
        self._heard = time.monotonic()
        return received

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._heard

    def _watch(self) -> None:
        """A call may be stuck in writing to a child that hangs, so it cannot watch the time."""
        while not self._stopped.wait(_WATCH_SECONDS):
            patience = self._patience
            if patience is not None and self.silent_seconds > patience:
                self._hang = f"it hung for {patience:g} s"
                self.kill()
                self._hang_up()

    def _hang_up(self) -> None:
        """A process that is stuck in a driver may outlive SIGKILL, and keep its end open."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def stop(self, grace_seconds: float = 0) -> str:
        """End the process if it has not ended, and say how it did. Not during a call."""
        self._stopped.set()
        if grace_seconds:
            self._process.join(grace_seconds)
        self.kill()
        self._process.join(DYING_SECONDS)
        self._connection.close()
        code = self._process.exitcode or 0
        return signal.Signals(-code).name if code < 0 else f"exit code {code}"

    def kill(self) -> None:
        """With its descendants. Any thread may call it, at any time."""
        if self._identity:
            _kill_tree(self._identity)


def call_in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of one call, made in a process of its own. Any failure is a KitError."""
    child = Child()
    try:
        return child.call(function, *arguments)
    finally:
        child.stop()


def _start(process: Any) -> None:
    """Python lets no daemonic process have children, lest they outlive it. Ours never do."""
    mend_streams()
    parent = multiprocessing.current_process()
    with _STARTING:
        was_daemonic, parent.daemon = parent.daemon, False
        try:
            process.start()
        finally:
            parent.daemon = was_daemonic


def _kill_tree(root: psutil.Process) -> None:
    """SIGKILL, which also ends a process that is stopped, or stuck in native code."""
    with suppress(psutil.Error):
        root.suspend()  # So that it starts no child while the others are ended.
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.Error):
                process.kill()


# What follows runs in the child.


class ParentConnection(logging.Handler):
    """The child's end. It always listens, so the child ends with its parent whatever it does."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.last_sent = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            while True:
                kind, content = self._connection.recv()
                (self.calls if kind == "call" else self._answers).put(content)
        finally:
            _leave()

    def send(self, kind: str, content: Any = None) -> None:
        with self._sending:
            try:
                self._connection.send((kind, content))
            except OSError:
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


def _serve(connection: Connection) -> None:
    global _parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interrupt ends.
    warnings.filterwarnings("ignore", module="pydicom")  # A file's faults go into its row.
    mend_streams()
    _parent = parent = ParentConnection(connection)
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
        _kill_tree(child)
    os._exit(1)
