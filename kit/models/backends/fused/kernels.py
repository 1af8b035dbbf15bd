"""The variant of the fused kernels that suits a card."""

from typing import Any

from kit.system.errors import UnavailableError, describe
from kit.system.kernels import Kernels


def tile_rows(*, turing: bool) -> dict[tuple[int, int], int]:
    """For each size and stride of filter. Two of Turing's tiles fit its 64 KB of shared memory."""
    if turing:
        return {(3, 1): 15, (3, 2): 4, (5, 1): 12, (5, 2): 3}
    return {(3, 1): 19, (3, 2): 5, (5, 1): 15, (5, 2): 5}


def options(*, turing: bool) -> tuple[str, ...]:
    rows = tile_rows(turing=turing).items()
    heights = (f"-DROWS_{size}_BY_{stride}={count}" for (size, stride), count in rows)
    return "--std=c++17", f"-DTURING={turing:d}", *heights


class FusedKernels(Kernels):
    def __init__(self, cupy: Any, stream: Any, *, turing: bool) -> None:
        """`stream` is PyTorch's. A T4 needs the `turing` variant, which later cards run too."""
        self.tile_rows = tile_rows(turing=turing)
        try:
            shared = cupy.cuda.Stream.from_external(stream)
            super().__init__(cupy, __package__, options=options(turing=turing), stream=shared)
        except Exception as error:
            raise UnavailableError(f"CuPy cannot build the kernels ({describe(error)})") from error
