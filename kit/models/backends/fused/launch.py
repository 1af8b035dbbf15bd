"""Compiling the fused kernels, and launching them on PyTorch's tensors."""

from typing import Any

import numpy as np

from kit.system.errors import UnavailableError, describe
from kit.system.kernels import source


def tile_rows(*, turing: bool) -> dict[tuple[int, int], int]:
    """For each size and stride of filter. Two of Turing's tiles fit its 64 KB of shared memory."""
    if turing:
        return {(3, 1): 15, (3, 2): 4, (5, 1): 12, (5, 2): 3}
    return {(3, 1): 19, (3, 2): 5, (5, 1): 15, (5, 2): 5}


def options(*, turing: bool) -> tuple[str, ...]:
    rows = tile_rows(turing=turing).items()
    heights = (f"-DROWS_{size}_BY_{stride}={count}" for (size, stride), count in rows)
    return "--std=c++17", f"-DTURING={turing:d}", *heights


class Launcher:
    def __init__(self, cupy: Any, stream: Any, *, turing: bool) -> None:
        """`stream` is PyTorch's. A T4 needs the `turing` variant, which later cards run too."""
        self.tile_rows = tile_rows(turing=turing)
        try:
            self._stream = cupy.cuda.Stream.from_external(stream)
            self._module = cupy.RawModule(code=source(__package__), options=options(turing=turing))
            self._module.compile()
        except Exception as error:
            raise UnavailableError(f"CuPy cannot build the kernels ({describe(error)})") from error

    def __call__(self, name: str, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
        """An argument is an int, a contiguous tensor, or None for a null pointer."""
        with self._stream:
            self._module.get_function(name)(grid, (threads,), tuple(map(_raw, arguments)))


def _raw(value: Any) -> np.int32 | np.uint64:
    if isinstance(value, int):
        return np.int32(value)
    return np.uint64(0 if value is None else value.data_ptr())
