"""Decoding on the GPU with one long-lived DALI pipeline."""

from collections.abc import Sequence
from typing import Any

from kit.decode.codestream import Bytes
from kit.system.errors import GPU_REMEDY, require

MAX_BATCH = 256


class Dali:
    def __init__(self, threads: int) -> None:
        self._dali = require("nvidia.dali", GPU_REMEDY)
        self._threads = threads
        self._pipeline: Any = self._build()

    def _build(self) -> Any:
        dali = self._dali
        pipeline = dali.Pipeline(
            batch_size=MAX_BATCH,
            num_threads=self._threads,
            device_id=0,
            prefetch_queue_depth=1,
            exec_dynamic=True,  # Outputs then stay valid for as long as we hold them.
        )
        with pipeline:
            images = dali.fn.decoders.image(
                dali.fn.external_source(name="streams", dtype=dali.types.UINT8, ndim=1),
                device="mixed",
                output_type=dali.types.ANY_DATA,
                dtype=dali.types.UINT16,
                adjust_orientation=False,
                affine=False,
            )
            pipeline.set_outputs(images)
        pipeline.build()
        return pipeline

    def __call__(self, streams: Sequence[Bytes]) -> list[Any]:
        """A device image for each 16-bit stream. One that is damaged fails the whole call."""
        # A pipeline that has failed once is spent, so it is put back only after success.
        pipeline, self._pipeline = self._pipeline or self._build(), None
        (images,) = pipeline.run(streams=list(streams))
        self._pipeline = pipeline
        return [images[index] for index in range(len(streams))]

    def close(self) -> None:
        self._pipeline = None
        self._dali.backend.ReleaseUnusedMemory()
