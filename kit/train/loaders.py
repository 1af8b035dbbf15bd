"""Batches on the device, read ahead of the steps that take them."""

import logging
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import loky
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from kit.system.errors import KitError, UnavailableError
from kit.system.log import mend_streams
from kit.train.config import MachineSection
from kit.train.world import World

_log = logging.getLogger(__name__)
Loader = Callable[[Sequence[Sequence[Any]]], Iterator[Any]]
"""From each batch's sample numbers to its images, or its patches to their pairs, in that order."""
BATCHES_AHEAD = 3
"""For a DALI loader."""
_MAX_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Feed:
    """The two ways to read a task's samples."""

    source: Any
    """For the torch loader: `source[key]` is a tensor, or a pair of them."""
    open_dali: Callable[[int], Any]
    """Makes the DALI loader from a number of threads, or raises UnavailableError."""


class _Batches(Dataset):
    def __init__(self, source: Any) -> None:
        self._source = source

    def __getitem__(self, keys: Sequence[Any]) -> Any:
        try:
            return default_collate([self._source[key] for key in keys])
        except KitError as error:
            return error  # Raised here, it would come back wrapped in a traceback.


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


class TorchLoader:
    def __init__(self, source: Any, workers: int, device: torch.device) -> None:
        if workers and multiprocessing.current_process().daemon:
            _log.warning("Note: reading with no workers, as a daemonic process may start none.")
            workers = 0
        mend_streams()  # Starting a worker flushes them.
        self.workers = workers
        self._wanted: list[Sequence[Any]] = []
        self._device = device
        self._loader = DataLoader(
            _Batches(source),
            batch_size=None,
            sampler=self._wanted,
            num_workers=workers,
            worker_init_fn=_start_worker,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
        )

    def __call__(self, batches: Sequence[Sequence[Any]]) -> Iterator[Any]:
        self._wanted[:] = batches
        for batch in self._loader:
            if isinstance(batch, KitError):
                raise batch
            yield [*map(self._moved, batch)] if isinstance(batch, list) else self._moved(batch)

    def _moved(self, batch: torch.Tensor) -> torch.Tensor:
        return batch.to(self._device, non_blocking=True)

    def close(self) -> None:
        del self._loader  # Its workers end with it.


def default_workers() -> int:
    cores = loky.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(cores - 1, _MAX_DEFAULT_WORKERS))


@contextmanager
def open_loader(feed: Feed, machine: MachineSection, world: World) -> Iterator[tuple[Loader, str]]:
    """The loader that `machine` asks for, and its name."""
    # On the CPU, the network needs every core, and reading is little beside it.
    default = default_workers() if world.on_gpu else 0
    workers = default if machine.workers is None else machine.workers
    loader = None
    if machine.loader == "dali" or (machine.loader == "auto" and world.on_gpu):
        try:
            loader = feed.open_dali(max(1, workers))
        except UnavailableError as error:
            if machine.loader == "dali":
                raise UnavailableError(f"loader dali does not work: {error}") from error
            _log.warning(f"Note: not using dali: {error}")
    with closing(loader or TorchLoader(feed.source, workers, world.device)) as chosen:
        yield chosen, "dali" if loader else "torch"
