"""Which GPUs there are, found through the driver so that no CUDA library has to load."""

import ctypes
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    selector: str
    """The value of CUDA_VISIBLE_DEVICES that shows this card alone."""
    name: str


def visible_gpus() -> list[Gpu]:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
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
