"""Compiling and launching the CUDA kernels in a package's `cuda` folder.

All scalars of a kernel are `int`.
"""

import functools
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

OPTIONS = ("--std=c++17", "--fmad=false")
BLOCK = 128
_int32 = functools.lru_cache(4096)(np.int32)  # Making scalars is most of a launch's Python time.


def source(package: str) -> str:
    files = sorted((resources.files(package) / "cuda").iterdir(), key=lambda file: file.name)
    return "\n".join(file.read_text("utf-8") for file in files if file.name.endswith(".cu"))


class Kernels:
    """An argument is an int, a contiguous CuPy array or PyTorch tensor, or None for no pointer."""

    def __init__(self, cupy: Any, package: str, *, options: tuple[str, ...] = OPTIONS) -> None:
        """Launches are queued on CuPy's current stream."""
        self._module = cupy.RawModule(code=source(package), options=options)
        self._module.compile()
        self._function = functools.cache(self._module.get_function)

    def launch(self, name: str, threads: int, *arguments: Any) -> None:
        """For a kernel that takes its thread count first, and has no barrier."""
        blocks = (threads + BLOCK - 1) // BLOCK
        self.launch_grid(name, (blocks,), BLOCK, threads, *arguments)

    def launch_grid(self, name: str, grid: tuple[int, ...], block: int, *arguments: Any) -> None:
        """For a kernel that needs a grid of its own, with `block` threads in each block."""
        values = tuple([_int32(x) if isinstance(x, int) else _pointer(x) for x in arguments])
        self._function(name)(grid, (block,), values)


def upload(cupy: Any, table: bytes | NDArray[Any]) -> Any:
    """The bytes of a kernel's table, on the current stream.

    `cupy.asarray` lets go of the interpreter several times, and each time costs a wait for it.
    """
    content = np.frombuffer(table, np.uint8) if isinstance(table, bytes) else table.view(np.uint8)
    on_gpu = cupy.empty(len(content), np.uint8)
    on_gpu.set(content)
    return on_gpu


def _pointer(value: Any) -> Any:
    """CuPy takes its own arrays as they are, and other memory by its address."""
    if value is None:
        return np.uint64(0)
    if hasattr(value, "data_ptr"):
        return np.uint64(value.data_ptr())
    return value
