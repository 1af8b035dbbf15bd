"""A child process and the pipe to it."""

import contextlib
import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import psutil
from loky.backend import get_context

from kit.system.errors import KitError, RunError, describe

_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class Child:
    """Runs `target(connection, *arguments)` in a fresh interpreter.

    loky's processes neither fork, which CUDA forbids, nor import the caller's script again,
    which would need a `__main__` guard in it. If the parent dies, the child's pipe closes.
    """

    def __init__(
        self, target: Callable[..., None], *arguments: Any, env: Mapping[str, str] | None = None
    ) -> None:
        context = get_context("loky")
        ours, theirs = context.Pipe()
        self.connection: Connection = ours
        self._process = context.Process(target=_main, args=(target, theirs, *arguments), env=env)
        self._process.start()
        theirs.close()
        self._identity: psutil.Process | None = None  # Unlike a pid, it never means another.
        with contextlib.suppress(psutil.Error):
            self._identity = psutil.Process(self._process.pid)

    def stop(self, grace_seconds: float = 0) -> str:
        """End the process if it has not ended, and say how it did."""
        self.connection.close()
        self._process.join(grace_seconds)
        self.kill()
        self._process.join()
        code = self._process.exitcode or 0
        return signal.Signals(-code).name if code < 0 else f"exit code {code}"

    def kill(self) -> None:
        """With its descendants. Any thread may call it."""
        if self._identity:
            kill_tree(self._identity)


def kill_tree(root: psutil.Process) -> None:
    """SIGKILL, which also ends a process that is stopped, or stuck in native code."""
    with contextlib.suppress(psutil.Error):
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.Error):
                process.kill()


class ChildPool:
    """Calls functions in children that take one call at a time, so a crash costs that call alone.

    A child starts when it is first needed, and calls `start`. A call whose child dies, or takes
    more than `patience` seconds, is tried once more in a new one.
    """

    def __init__(
        self,
        size: int,
        start: Callable[[], object],
        died: Callable[[str], Any],
        patience: float | None = None,
    ) -> None:
        """`died` makes a call's result from the way that its second child ended."""
        self.size, self._start, self._died, self._patience = size, start, died, patience
        self._threads = ThreadPoolExecutor(size)
        self._children: dict[int, Child] = {}

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._threads.submit(self._ask_child, function, arguments)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        while self._children:
            self._children.popitem()[1].stop()

    def _ask_child(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        thread = threading.get_ident()
        for _ in range(2):
            try:
                if thread not in self._children:
                    self._children[thread] = Child(_serve, self._start, env=_ONE_THREAD)
                    self._children[thread].connection.recv()  # Starting is not the call's time.
                connection = self._children[thread].connection
                connection.send((function, arguments))
                if connection.poll(self._patience):
                    return connection.recv()
                self._children.pop(thread).stop()
                ending = f"no answer in {self._patience:g} s"
            except (EOFError, OSError):
                if thread not in self._children:  # It could not even be started.
                    raise
                ending = self._children.pop(thread).stop(grace_seconds=5)
        return self._died(ending)


def _serve(connection: Connection, start: Callable[[], object]) -> None:
    start()
    connection.send(None)
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


Say = Callable[[str], object]
"""Takes a line of progress for the user."""

Attempt = Callable[[str], contextlib.AbstractContextManager[object]]
"""Surrounds the opening of the decoder or runner of that name. It may raise UnavailableError."""


def printer(*, quiet: bool) -> Say:
    return str if quiet else partial(print, flush=True)


@dataclass(frozen=True)
class Progress:
    """A line for the user from a child that is still at work."""

    text: str


def call_in_child(function: Callable[..., Any], *arguments: Any, say: Say | None = None) -> Any:
    """The result of one call, made in a process of its own. Any failure is a KitError.

    Given `say`, the function gets an argument of that name too, whose lines arrive here.
    """
    child = Child(_answer, function, arguments, say is not None)
    try:
        while isinstance(answer := _receive(child), Progress) and say:
            say(answer.text)
    finally:
        child.stop()
    if isinstance(answer, KitError):
        raise answer
    return answer


def _receive(child: Child) -> Any:
    try:
        return child.connection.recv()
    except (EOFError, OSError):
        return RunError(f"the process died ({child.stop(grace_seconds=5)})")


def _answer(
    connection: Connection, function: Callable[..., Any], arguments: tuple[Any, ...], talks: bool
) -> None:
    options = {"say": lambda text: connection.send(Progress(text))} if talks else {}
    try:
        connection.send(function(*arguments, **options))
    except Exception as error:
        connection.send(error if isinstance(error, KitError) else RunError(describe(error)))


def _main(target: Callable[..., None], connection: Connection, *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interrupt ends.
    warnings.filterwarnings("ignore", module="pydicom")  # A file's faults go into its row.
    with contextlib.suppress(EOFError, ConnectionError):
        target(connection, *arguments)
