"""Peak memory of a run, sampled from outside its workers."""

import contextlib
import threading
from typing import Any, Self

import psutil

from kit.system.errors import GPU_REMEDY, UnavailableError, require

_INTERVAL = 0.05  # seconds


class MemoryWatch:
    """Host memory is the resident size of this process and its descendants, added up.

    GPU memory is the driver's figure for the fullest card, less what it held at the start. It
    includes the CUDA context and every library's own pools, and other programs would disturb it.
    """

    def __init__(self, *, watch_gpus: bool) -> None:
        self._cards: list[tuple[Any, int]] = []
        if watch_gpus:
            with contextlib.suppress(UnavailableError):
                self._nvml = nvml = require("pynvml", GPU_REMEDY)
                nvml.nvmlInit()
                cards = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
                self._cards = [(card, nvml.nvmlDeviceGetMemoryInfo(card).used) for card in cards]
        self._host = self._gpu = 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def take_peaks(self) -> dict[str, float | None]:
        """The peaks since the last call, in units of 10^9 bytes."""
        self._sample()
        peaks = {"host_gb": self._host / 1e9, "gpu_gb": self._gpu / 1e9 if self._cards else None}
        self._host = self._gpu = 0
        return peaks

    def _watch(self) -> None:
        while not self._stopped.wait(_INTERVAL):
            self._sample()

    def _sample(self) -> None:
        resident = 0
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
        self._host = max(self._host, resident)
        for card, before in self._cards:
            self._gpu = max(self._gpu, self._nvml.nvmlDeviceGetMemoryInfo(card).used - before)
