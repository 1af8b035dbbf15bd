"""Which GPUs there are, found through the driver so that no CUDA library has to load."""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

_STICKY_ERRORS = (700, 702, 710, *range(714, 720))  # From ILLEGAL_ADDRESS to LAUNCH_FAILED.
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|cudaErrorMemoryAllocation|ALLOC_FAILED|(failed to|can't) allocate|bad_alloc",
    re.IGNORECASE,
)

Attempt = Callable[[str], AbstractContextManager[object]]
"""Surrounds the opening of the decoder or runner of that name. It may raise UnavailableError."""


@dataclass(frozen=True)
class Gpu:
    selector: str
    """The value of CUDA_VISIBLE_DEVICES that shows this card alone."""
    name: str


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


def cuda_is_broken() -> bool:
    """Whether a kernel has faulted, after which every CUDA call in this process fails."""
    driver = _driver()
    return driver is not None and driver.cuCtxSynchronize() in _STICKY_ERRORS


def is_out_of_memory(error: BaseException | None) -> bool:
    """Each GPU library has its own exception for it, or only a text."""
    if error is None:
        return False
    said = _OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}")
    return bool(said) or is_out_of_memory(error.__cause__)


def visible_gpus() -> list[Gpu]:
    if (driver := _driver()) is None:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = []
    for index in range(count.value):
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), index)
        selector = visible.split(",")[index].strip() if visible else str(index)
        gpus.append(Gpu(selector, name.value.decode()))
    return gpus
