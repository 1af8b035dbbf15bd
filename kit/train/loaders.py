"""Batches on the device, read ahead of the steps that take them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cv2
import loky
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from kit.child import Say
from kit.errors import ImageError, UnavailableError
from kit.train.config import Machine
from kit.train.dali import DaliLoader
from kit.train.images import Images
from kit.train.world import World

Loader = Callable[[Sequence[Sequence[int]]], Iterator[torch.Tensor]]
"""From each batch's sample numbers to its images, in that order."""
_MAX_DEFAULT_WORKERS = 8


class _Batches(Dataset):
    def __init__(self, images: Images) -> None:
        self._images = images

    def __getitem__(self, numbers: Sequence[int]) -> Any:
        try:
            return default_collate([self._images[number] for number in numbers])
        except ImageError as error:
            return error  # Raised here, it would come back wrapped in a traceback.


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


class TorchLoader:
    def __init__(self, images: Images, workers: int, device: torch.device) -> None:
        self._wanted: list[Sequence[int]] = []
        self._device = device
        self._loader = DataLoader(
            _Batches(images),
            batch_size=None,
            sampler=self._wanted,
            num_workers=workers,
            worker_init_fn=_start_worker,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
        )

    def __call__(self, batches: Sequence[Sequence[int]]) -> Iterator[torch.Tensor]:
        self._wanted[:] = batches
        for batch in self._loader:
            if isinstance(batch, ImageError):
                raise batch
            yield batch.to(self._device, non_blocking=True)

    def close(self) -> None:
        del self._loader  # Its workers end with it.


@contextmanager
def open_loader(
    images: Images, batch_size: int, machine: Machine, world: World, say: Say
) -> Iterator[tuple[Loader, str]]:
    """The loader and its name. `batch_size` is the largest that this process will ask for."""
    cores = loky.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    workers = machine.workers
    if (
        workers is None
    ):  # On the CPU, the network needs every core, and reading is little beside it.
        workers = max(1, min(cores - 1, _MAX_DEFAULT_WORKERS)) * world.on_gpu
    loader: DaliLoader | TorchLoader | None = None
    if machine.loader == "dali" or (machine.loader == "auto" and world.on_gpu):
        try:
            loader = DaliLoader(images, batch_size, max(1, workers), world.device)
        except UnavailableError as error:
            if machine.loader == "dali":
                raise UnavailableError(f"loader dali does not work: {error}") from error
            say(f"Note: not using dali: {error}")
    loader = loader or TorchLoader(images, workers, world.device)
    try:
        yield loader, "dali" if isinstance(loader, DaliLoader) else "torch"
    finally:
        loader.close()
