"""Decoding on the GPU with nvImageCodec."""

import ctypes
from collections.abc import Sequence
from typing import Any

from kit.decode.codestream import Bytes
from kit.system.errors import GPU_REMEDY, require

KEPT_BYTES = 2**32


class NvImageCodec:
    def __init__(self, threads: int) -> None:
        self._library = library = require("nvidia.nvimgcodec", GPU_REMEDY)
        # Its own CPU codecs are left out: what the GPU cannot take goes to ours, in a child.
        kinds = (library.BackendKind.GPU_ONLY, library.BackendKind.HYBRID_CPU_GPU)
        self._decoder = library.Decoder(
            device_id=0,
            max_num_cpu_threads=threads,
            backends=[library.Backend(kind) for kind in kinds],
        )
        self._params = library.DecodeParams(
            allow_any_depth=True,
            color_spec=library.ColorSpec.UNCHANGED,
            apply_exif_orientation=False,
        )
        self._cuda = require("cupy").cuda

    def __call__(self, streams: Sequence[Bytes]) -> list[Any]:
        """A device image for each, or None where it fails. They belong to the current stream."""
        # An image frees its memory on its stream, and crashes the process if the stream has
        # gone first. Python promises no order, so the stream is never released.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(lane := self._cuda.get_current_stream()))
        # Images come from CUDA's pool, which would otherwise be unmapped after every batch.
        runtime = self._cuda.runtime
        pool = runtime.deviceGetMemPool(0)
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, KEPT_BYTES)
        sources = [self._library.CodeStream(stream) for stream in streams]
        return self._decoder.decode(sources, params=self._params, cuda_stream=lane.ptr)

    def close(self) -> None:
        del self._decoder
        runtime = self._cuda.runtime
        pool = runtime.deviceGetMemPool(0)
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, 0)
        runtime.deviceSynchronize()
        runtime.memPoolTrimTo(pool, 0)
