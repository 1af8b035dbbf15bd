"""What runs inside a Dask worker: a look at its machine, and the line to one worker process."""

import asyncio
import multiprocessing.util
import pickle
import queue
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky

from kit.run.link import LocalLink
from kit.system.devices import Gpu, visible_gpus
from kit.system.version import VERSION

_WAIT_SECONDS = 1


@dataclass(frozen=True)
class Machine:
    release: str
    gpus: list[Gpu]
    cores: int
    sizes: dict[Path, int | None]


def release() -> str:
    return VERSION


def survey(paths: list[Path]) -> Machine:
    sizes = {path: path.stat().st_size if path.is_file() else None for path in paths}
    return Machine(release(), visible_gpus(), loky.cpu_count(), sizes)


class Relay:
    """A Dask actor. Models and files stay in a child, so neither can end the Dask worker."""

    def __init__(self, plan: bytes) -> None:
        # Dask's nanny makes its worker a daemon, and Python lets no daemon have children.
        multiprocessing.current_process().daemon = False
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._link = LocalLink(pickle.loads(plan), self._inbox.put)
        # When the actor is dropped, and also before a closing Dask worker waits for its children.
        multiprocessing.util.Finalize(self, self._link.stop, exitpriority=0)

    def send(self, message: bytes) -> None:
        self._link.send(pickle.loads(message))

    async def receive(self) -> bytes:
        """The messages since the last call. It waits a moment for the first."""
        return pickle.dumps(await asyncio.to_thread(_drain, self._inbox))


def _drain(inbox: queue.SimpleQueue[Any]) -> list[Any]:
    messages = []
    with suppress(queue.Empty):
        messages.append(inbox.get(timeout=_WAIT_SECONDS))
        while True:
            messages.append(inbox.get_nowait())
    return messages
