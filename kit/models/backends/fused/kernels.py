"""The variant of the fused kernels that suits a card."""

import functools
from math import ceil
from typing import Any

from kit.system.errors import GPU_REMEDY, UnavailableError, describe, require
from kit.system.kernels import Kernels

TILE_COLUMNS = 16


def tile_rows(*, turing: bool) -> dict[tuple[int, int], int]:
    """For each size and stride of filter. Two of Turing's tiles fit its 64 KB of shared memory."""
    if turing:
        return {(3, 1): 15, (3, 2): 4, (5, 1): 12, (5, 2): 3, (7, 1): 15}
    return {(3, 1): 19, (3, 2): 5, (5, 1): 15, (5, 2): 5, (7, 1): 16}


def options(*, turing: bool) -> tuple[str, ...]:
    rows = tile_rows(turing=turing).items()
    heights = (f"-DROWS_{size}_BY_{stride}={count}" for (size, stride), count in rows)
    return "--std=c++17", f"-DTURING={turing:d}", *heights


class FusedKernels:
    """They are queued on PyTorch's current stream, between its own."""

    def __init__(self, torch: Any, *, turing: bool | None = None) -> None:
        """A T4 needs the `turing` variant, which later cards run too."""
        cupy = require("cupy", GPU_REMEDY)
        if turing is None:
            turing = torch.cuda.get_device_capability() < (8, 0)
        self.tile_rows = tile_rows(turing=turing)
        self.current_stream = torch.cuda.current_stream
        try:
            self._in_cupy = functools.cache(cupy.cuda.Stream.from_external)
            self._kernels = Kernels(cupy, __package__, options=options(turing=turing))
        except Exception as error:
            raise UnavailableError(f"CuPy cannot build the kernels ({describe(error)})") from error

    def each_octet(self, name: str, output: Any, *arguments: Any) -> Any:
        """For a kernel with a thread for each octet of `output`, which it returns."""
        count, octets = output[0].numel() // 8, output.shape[-1] // 8
        self.launch(name, (ceil(count / 256), len(output)), 256, output, count, octets, *arguments)
        return output

    def launch(self, name: str, grid: tuple[int, ...], block: int, *arguments: Any) -> None:
        with self._in_cupy(self.current_stream()):
            self._kernels.launch_grid(name, grid, block, *arguments)
