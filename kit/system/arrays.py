"""Arrays that may be on the host, as NumPy, or on the GPU, as CuPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.system.errors import GPU_REMEDY, require


def on_host(array: Any) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.get()


def as_array(values: Any) -> Any:
    """NumPy or CuPy, wherever `values` is. A PyTorch tensor is not copied."""
    if hasattr(values, "detach"):
        values = values.detach()
    if hasattr(values, "__cuda_array_interface__"):
        return require("cupy", GPU_REMEDY).asarray(values)
    return np.asarray(values)


def stack(images: Sequence[Any], *, on_gpu: bool) -> Any:
    """A new array of them all. On the GPU it is complete, so any stream may read it."""
    if not on_gpu:
        return np.stack([on_host(image) for image in images])
    cupy = require("cupy", GPU_REMEDY)
    stacked = cupy.stack([cupy.asarray(image) for image in images])
    wait_for_gpu()
    return stacked


def wait_for_gpu() -> None:
    """Until the current stream is idle. By default, CuPy and PyTorch share that stream."""
    require("cupy", GPU_REMEDY).cuda.get_current_stream().synchronize()
