"""The line to one worker process. Nothing on it blocks, so a frozen worker stalls no other."""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from kit.run import worker
from kit.run.messages import Crashed, Plan, Stop
from kit.system.old_child import Child

Deliver = Callable[[Any], object]
"""Takes each message of a worker, on a thread of the link's."""

_DYING_SECONDS = 10
_TUNING = {
    # Streams that share one of CUDA's 8 default queues wait for each other, and a worker has more.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    # Otherwise glibc hands each file's buffers back, and page faults take most of the reading.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TOP_PAD_": str(2**27),
}


class Link(Protocol):
    def send(self, message: Any) -> None: ...

    def stop(self, grace_seconds: float = 0) -> None: ...


Launch = Callable[[Plan, Deliver], Link]


class LocalLink:
    """A worker on this machine. Its last message is always Crashed, even if it was told to end."""

    def __init__(self, plan: Plan, deliver: Deliver) -> None:
        env = {name: os.environ.get(name, value) for name, value in _TUNING.items() if plan.gpu}
        env["CUDA_VISIBLE_DEVICES"] = plan.gpu.selector if plan.gpu else ""
        self._child = Child(worker.serve, plan, env=env)
        self._sender = ThreadPoolExecutor(1)
        self._listener = threading.Thread(target=self._listen, args=(deliver,), daemon=True)
        self._listener.start()

    def send(self, message: Any) -> None:
        with contextlib.suppress(RuntimeError):  # It has ended, and the listener says so.
            self._sender.submit(self._child.connection.send, message)

    def stop(self, grace_seconds: float = 0) -> None:
        self.send(Stop())
        self._listener.join(grace_seconds)
        self._child.kill()
        self._listener.join(_DYING_SECONDS)

    def _listen(self, deliver: Deliver) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                deliver(self._child.connection.recv())
        self._sender.shutdown(cancel_futures=True)
        deliver(Crashed(self._child.stop(grace_seconds=5)))
