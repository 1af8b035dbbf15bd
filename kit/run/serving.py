"""A worker's end of its link: what it hears from the main process, and what it tells it."""

import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from kit.decode.gpu import GPU_DECODERS
from kit.run.messages import Alive, Members, Plan, Stop, Trying
from kit.system.devices import cuda_is_broken, is_out_of_memory
from kit.system.errors import UnavailableError
from kit.system.old_child import kill_tree

_BEAT_SECONDS = 0.5


class Office:
    """It listens all the time, so the worker ends with its parent whatever it is doing."""

    def __init__(self, connection: Connection, plan: Plan) -> None:
        self._connection, self._plan = connection, plan
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sending, self._sent = threading.Lock(), 0.0
        self.members = Members()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while not isinstance(message := self._connection.recv(), Stop):
                if isinstance(message, Members):
                    self.members = message
                else:
                    self._inbox.put(message)
            self._inbox.put(None)
            self._connection.recv()
        leave()

    def receive(self) -> Any:
        return self._inbox.get()

    def send(self, message: Any) -> None:
        with self._sending:
            self._connection.send(message)
            self._sent = time.monotonic()

    def beat(self, *_: object) -> None:
        """Call it when a piece of work is done. Only then does silence mean a hang."""
        if time.monotonic() - self._sent > _BEAT_SECONDS:
            self.send(Alive())

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Surrounds the opening of a decoder or a runner."""
        plan = self._plan
        if name in plan.given_up:
            raise UnavailableError(plan.given_up[name])
        self.send(Trying(name))
        try:
            yield
        except UnavailableError as error:
            if plan.gpu and cuda_is_broken():  # The next choice needs a new process.
                raise RuntimeError(f"CUDA is unusable after it: {error}") from error
            if is_out_of_memory(error) and plan.smaller(for_models=name not in GPU_DECODERS):
                raise RuntimeError(str(error)) from error
            self.send(Trying(""))
            raise
        self.send(Trying(""))


def leave() -> None:
    """At once and with every child: stage threads may be waiting on a pipe or a broken GPU."""
    for child in psutil.Process().children():
        kill_tree(child)
    os._exit(1)
