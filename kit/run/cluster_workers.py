"""The workers of a Dask cluster as they come and go. Each is checked, and then loads the models."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from kit.preprocess.recipe import Recipe
from kit.run.dask_worker import Host, PoolOwner, survey
from kit.run.plans import Plan, plan_one
from kit.run.stamps import PinnedModels
from kit.settings import LoadSettings, Settings
from kit.system.errors import KitError, RunError, UnavailableError, describe, require
from kit.system.version import VERSION

_log = logging.getLogger(__name__)
REMEDY = 'run pip install ".[cluster]" in the mammo-kit checkout'
POLL_SECONDS = 0.5
_CONNECT_SECONDS = 10


class ClusterWorkers:
    """A context manager. Nothing here waits for a worker, so a slow one holds up no other."""

    def __init__(
        self,
        settings: LoadSettings,
        recipe: Recipe,
        models: PinnedModels | None,
        shared: Sequence[Path],
    ) -> None:
        """Every worker must find the files `shared` as they are here."""
        if isinstance(settings, Settings) and settings.engine_dir:
            engines = Path(settings.engine_dir).expanduser().absolute()
            settings = replace(settings, engine_dir=str(engines))
        self.run_id = uuid.uuid4().hex
        self.notes: list[str] = []
        self._settings, self._recipe, self._models = settings, recipe, models
        self._sizes = {path: path.stat().st_size for path in shared}
        # By address. The surveys and the pools are Dask's futures.
        self._surveys: dict[str, Any] = {}
        self._pools: dict[str, Any] = {}
        self._plans: dict[str, Plan] = {}
        self._refused: dict[str, KitError] = {}
        self._kept: list[Any] = []
        self._last_had_one = time.monotonic()

    def __enter__(self) -> Self:
        distributed, address = require("distributed", REMEDY), self._settings.scheduler
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except Exception as error:
            raise UnavailableError(
                f"cannot reach a Dask scheduler at {address} ({describe(error)})"
            ) from error
        if not self._listed():
            patience = self._settings.hang_timeout
            _log.info(f"The cluster has no worker yet; waiting up to {patience:g} s.")
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._client.close(timeout=2)

    def submit(self, name: str, call: Callable[[], Any], where: list[str], **options: Any) -> Any:
        try:
            key = f"{name}-{uuid.uuid4().hex}"
            return self._client.submit(call, key=key, workers=where, **options)
        except Exception as error:
            raise RunError(f"the cluster failed ({describe(error)})") from error

    def ready(self) -> set[str]:
        """Those that can take chunks now. It raises if there is no hope of any."""
        listed = self._listed()
        for address in {*self._surveys, *self._pools} - listed:
            self._drop(address)
            self.notes.append(f"Dask worker {address} left the cluster; others took its images")
            _log.warning(self.notes[-1])
        for address in sorted(listed - self._refused.keys()):
            try:
                self._advance(address, listed)
            except KitError as error:
                self.refuse(address, error)
        if self._surveys or self._pools:
            self._last_had_one = time.monotonic()
        elif listed and listed <= self._refused.keys():
            raise self._refused[min(listed)]
        elif time.monotonic() - self._last_had_one > self._settings.hang_timeout:
            raise RunError(f"the cluster has had no worker for {self._settings.hang_timeout:g} s")
        return {address for address, pool in self._pools.items() if pool.status == "finished"}

    def refuse(self, address: str, error: KitError) -> None:
        """It gets no more chunks. Its pool stays, for the tasks that Dask has sent it already."""
        if address not in self._refused:
            self._refused[address] = type(error)(f"Dask worker {address}: {error}")
            self.notes.append(f"not using {self._refused[address]}")
            self._kept.append(self._pools.get(address))
            self._drop(address)

    def _drop(self, address: str) -> None:
        for known in (self._surveys, self._pools, self._plans):
            known.pop(address, None)

    def _listed(self) -> set[str]:
        try:
            return set(self._client.nthreads(callback_timeout=self._settings.hang_timeout))
        except Exception:  # Without its scheduler, a cluster has no workers.
            return set()

    def _advance(self, address: str, listed: set[str]) -> None:
        """One step on its way: it is surveyed, and then starts its pool."""
        if address in self._pools:
            if self._pools[address].status == "error" and address in self._listed():
                raise _as_kit_error(self._pools[address].exception())
        elif address not in self._surveys:
            limit = self._settings.workers
            if not limit or len(self._surveys) + len(self._pools) < limit:
                call = partial(survey, list(self._sizes))
                self._surveys[address] = self.submit("kit-survey", call, [address])
        elif self._surveys[address].done():
            try:
                host = self._surveys.pop(address).result(timeout=_CONNECT_SECONDS)
            except Exception as error:
                raise _as_kit_error(error) from error
            self._plans[address] = plan = self._plan(address, host, listed)
            start = partial(PoolOwner, self.run_id, plan)
            self._pools[address] = self.submit("kit-models", start, [address], actor=True)

    def _plan(self, address: str, host: Host, listed: set[str]) -> Plan:
        """Workers on one machine take its least used GPU, and share its cores."""
        if host.release != VERSION:
            raise UnavailableError(f"it has mammo-kit {host.release}, and not {VERSION}")
        for path, size in self._sizes.items():
            if host.sizes[path] != size:
                raise UnavailableError(
                    f"it does not find {path} as it is here; data, models and prepared images "
                    "must be on shared storage, under the same paths"
                )
        neighbours = [each for each in listed if _machine(each) == _machine(address)]
        taken = Counter(self._plans[each].gpu for each in neighbours if each in self._plans)
        gpus = sorted(host.gpus, key=lambda gpu: taken[gpu])
        cores = host.cores // len(neighbours)
        plan = plan_one(self._settings, self._recipe, self._models, gpus, cores)
        return replace(plan, place=address)


def _machine(address: str) -> str:
    return address.rpartition(":")[0]


def _as_kit_error(error: BaseException) -> KitError:
    if isinstance(error, KitError):
        return error
    return UnavailableError(
        f"it cannot run mammo-kit {VERSION} ({describe(error)}); {REMEDY} there"
    )
