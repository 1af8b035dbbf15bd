"""Workers on a Dask cluster. Each is the same process as a local one, behind a Dask actor."""

import contextlib
import pickle
import queue
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from kit.models.ensemble import Ensemble
from kit.preprocess.recipe import Recipe
from kit.run.link import Deliver, Launch
from kit.run.messages import Crashed, Gone, Plan, Stop
from kit.run.plans import plan_one
from kit.run.relay import Machine, Relay, release, survey
from kit.settings import LoadSettings, Settings
from kit.system.errors import KitError, UnavailableError, describe, require
from kit.system.old_child import Say

REMEDY = 'run pip install ".[cluster]" in the mammo-kit checkout'
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.5

Newcomer = tuple[Plan, Launch] | KitError


class Cluster:
    """A context manager. It follows the scheduler's workers as they come and go."""

    def __init__(
        self,
        settings: LoadSettings,
        recipe: Recipe,
        ensemble: Ensemble | None,
        shared: Sequence[Path],
        say: Say = str,
    ) -> None:
        """Every worker must find the files `shared` as they are here."""
        if isinstance(settings, Settings) and settings.engine_dir:
            engines = Path(settings.engine_dir).expanduser().absolute()
            settings = replace(settings, engine_dir=str(engines))
        self._plan = partial(plan_one, settings, recipe, ensemble)
        self._settings, self._say, self.patience = settings, say, settings.hang_timeout
        self._sizes = {path: path.stat().st_size for path in shared}
        self._newcomers: queue.SimpleQueue[Newcomer] = queue.SimpleQueue()
        self._seated: dict[str, tuple[str, str] | None] = {}  # the host and the GPU of each
        self._closed = threading.Event()
        self.addresses: dict[str, str] = {}
        """Its workers now, each with its host."""

    def __enter__(self) -> Self:
        distributed, address = require("distributed", REMEDY), self._settings.scheduler
        try:
            self.client = distributed.Client(address, timeout=_CONNECT_SECONDS)
        except Exception as error:
            raise UnavailableError(
                f"cannot reach a Dask scheduler at {address} ({describe(error)})"
            ) from error
        self._look()
        if not self.addresses:
            self._say(f"The cluster has no worker yet; waiting up to {self.patience:g} s.")
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with contextlib.suppress(OSError):
            self.client.close(timeout=2)

    def newcomers(self) -> Iterator[Newcomer]:
        while not self._newcomers.empty():
            yield self._newcomers.get()

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._look()

    def listed(self) -> set[str]:
        """From the scheduler itself. `addresses` can be a moment behind."""
        try:
            return set(self.client.nthreads(callback_timeout=self.patience))
        except Exception:  # Without its scheduler, a cluster has no workers.
            return set()

    def _look(self) -> None:
        addresses = self.listed()
        self.addresses = {name: name.rpartition(":")[0] for name in sorted(addresses)}
        self._seated = {name: seat for name, seat in self._seated.items() if name in addresses}
        new = [name for name in self.addresses if name not in self._seated]
        if limit := self._settings.workers:
            new = new[: limit - sum(map(bool, self._seated.values()))]
        with ThreadPoolExecutor() as threads:
            for address, machine in zip(new, threads.map(self._survey, new), strict=True):
                try:
                    if machine:
                        self._newcomers.put(self._seat(address, machine))
                except KitError as error:
                    self._seated[address] = None
                    self._newcomers.put(type(error)(f"Dask worker {address}: {error}"))

    def _survey(self, address: str) -> Machine | KitError | None:
        """None if the worker does not answer. If it is still listed, it is asked again."""
        options = {"workers": [address], "callback_timeout": _ANSWER_SECONDS}
        try:
            return self.client.run(survey, list(self._sizes), **options)[address]
        except OSError:
            return None
        except Exception as error:
            return UnavailableError(f"it cannot run mammo-kit ({describe(error)}); {REMEDY} there")

    def _seat(self, address: str, machine: Machine | KitError) -> tuple[Plan, Launch]:
        if isinstance(machine, KitError):
            raise machine
        if machine.release != release():
            raise UnavailableError(f"it has mammo-kit {machine.release}, and not {release()}")
        for path, size in self._sizes.items():
            if machine.sizes[path] != size:
                raise UnavailableError(
                    f"it does not find {path} as it is here; data, models and prepared images "
                    "must be on shared storage, under the same paths"
                )
        host, taken = self.addresses[address], Counter(self._seated.values())
        gpus = sorted(machine.gpus, key=lambda gpu: taken[host, gpu.selector])
        plan = self._plan(gpus, machine.cores // list(self.addresses.values()).count(host))
        self._seated[address] = host, plan.gpu.selector if plan.gpu else ""
        return replace(plan, place=address), partial(RemoteLink, self, address)


class RemoteLink:
    """Its last message is Gone if the Dask worker is lost, which is no file's fault."""

    def __init__(self, cluster: Cluster, address: str, plan: Plan, deliver: Deliver) -> None:
        self._cluster, self._address, self._deliver = cluster, address, deliver
        self._future = cluster.client.submit(
            Relay, pickle.dumps(plan), actor=True, workers=[address], pure=False
        )
        self._stopped = threading.Event()
        self._sender = ThreadPoolExecutor(1)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, message: Any) -> None:
        if not self._stopped.is_set():
            self._sender.submit(self._send, pickle.dumps(message))

    def stop(self, grace_seconds: float = 0) -> None:
        """Dask drops an actor that no client wants, and its worker process ends with it."""
        self.send(Stop())
        self._listener.join(grace_seconds)
        self._stopped.set()
        self._sender.shutdown(wait=False, cancel_futures=True)
        self._future.cancel()

    def _send(self, message: bytes) -> None:
        with self._reporting_loss():
            self._wait(self._wait(self._future).send(message))

    def _listen(self) -> None:
        with self._reporting_loss():
            relay = self._wait(self._future)
            while True:
                for message in pickle.loads(self._wait(relay.receive())):
                    self._deliver(message)
                    if isinstance(message, Crashed):
                        return

    @contextlib.contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._stopped.is_set():
                lost = isinstance(error, OSError) or self._address not in self._cluster.listed()
                cause = "left the cluster" if lost else f"failed ({describe(error)})"
                self._deliver(Gone(f"Dask worker {self._address} {cause}; others took its images"))

    def _wait(self, future: Any) -> Any:
        """Dask would wait for ever for a task that only a lost worker may run."""
        while self._address in self._cluster.addresses and not self._stopped.is_set():
            with contextlib.suppress(TimeoutError):
                return future.result(timeout=_POLL_SECONDS)
        raise ConnectionError
