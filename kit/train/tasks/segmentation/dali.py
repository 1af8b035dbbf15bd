"""The DALI patch pipeline, for 2-D and 3-D, on the GPU or on DALI's CPU operators.

Threads cut each patch's voxels from the stored volumes. One warp then pads, flips, turns and zooms
the image, and the same matrix moves its labels, by nearest neighbour.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from kit.system.errors import GPU_REMEDY, KitError, UnavailableError, describe, require
from kit.system.overlap import begun_early
from kit.train.loaders import BATCHES_AHEAD
from kit.train.tasks.segmentation.patches import Cut, Patches
from kit.train.tasks.segmentation.plan import Patch
from kit.train.tasks.segmentation.volume import Array

_TOLERANCE = 0.002  # of the largest value. DALI's coordinates are float32.


class DaliPatches:
    def __init__(
        self, patches: Patches, probe: Sequence[Patch], threads: int, device: torch.device
    ) -> None:
        """`probe` is a whole batch, which must come out as it does from the plain loader."""
        self._dali = require("nvidia.dali", GPU_REMEDY)
        self._patches, self._device, self._on_gpu = patches, device, device.type == "cuda"
        self._cut = partial(patches.cut, empty=_pinned if self._on_gpu else np.empty)
        self._uploads = torch.cuda.Stream(device) if self._on_gpu else None
        self._cutters, self._runner = ThreadPoolExecutor(threads), ThreadPoolExecutor(1)
        try:
            self._pipeline = self._build(len(probe), threads)
            self._check(probe)
        except Exception as error:
            self.close()
            if isinstance(error, KitError):
                raise
            raise UnavailableError(describe(error)) from error

    def _check(self, probe: Sequence[Patch]) -> None:
        images, targets = (each.cpu() for each in next(self([probe])))
        wanted, labels = default_collate([self._patches[patch] for patch in probe])
        gap = (images - wanted).abs().max()
        if not gap <= _TOLERANCE * wanted.abs().max():
            raise UnavailableError(f"its first batch differs from the plain loader's by {gap:.3g}")
        if not torch.allclose(targets, labels, rtol=0, atol=0, equal_nan=True):
            raise UnavailableError("its first labels differ from the plain loader's")

    def __call__(self, batches: Sequence[Sequence[Patch]]) -> Iterator[list[torch.Tensor]]:
        begun = (
            self._runner.submit(self._run, batch, self._cutters.map(self._cut, batch))
            for batch in batches
        )
        return map(Future.result, begun_early(begun, BATCHES_AHEAD))

    def close(self) -> None:
        self._runner.shutdown(cancel_futures=True)
        self._cutters.shutdown(cancel_futures=True)
        self._pipeline = None

    def _run(self, batch: Sequence[Patch], coming: Iterator[Cut]) -> list[torch.Tensor]:
        cuts = [*coming]
        with torch.cuda.device(self._device) if self._on_gpu else nullcontext():
            # On a stream of their own, uploads do not wait for the training step.
            with torch.cuda.stream(self._uploads) if self._on_gpu else nullcontext():
                parts = self._pipeline.run(
                    images=[self._moved(cut.image) for cut in cuts],
                    targets=[self._moved(cut.target) for cut in cuts],
                    matrices=np.stack([*map(_matrix, batch, cuts)]),
                    # A float32 holds every place in the noise exactly.
                    changes=np.array(
                        [(p.gain, p.offset, p.noise, p.noise_start) for p in batch], np.float32
                    ),
                )
            samples = ([torch.from_dlpack(part[at]) for at in range(len(batch))] for part in parts)
            return [torch.stack(each).movedim(-1, 1) for each in samples]

    def _moved(self, values: Array) -> Any:
        """It waits for the copy, because the pinned memory is used again once it is let go."""
        return torch.from_numpy(values).to(self._device) if self._on_gpu else values

    def _build(self, batch_size: int, threads: int) -> Any:
        patches, fn, types = self._patches, self._dali.fn, self._dali.types
        device, layout = "gpu" if self._on_gpu else "cpu", "DHW"[-len(patches.size) :] + "C"
        pipeline = self._dali.Pipeline(
            batch_size=batch_size,
            num_threads=threads,
            device_id=self._device.index if self._on_gpu else None,
            prefetch_queue_depth=1,
            exec_dynamic=True,
        )
        with pipeline:
            matrices = fn.external_source(name="matrices", dtype=types.FLOAT, ndim=2)
            changes = fn.external_source(name="changes", dtype=types.FLOAT, ndim=1)

            def warped(name: str, kind: Any, interpolation: Any, outside: float) -> Any:
                dtype = types.to_dali_type(kind)
                return fn.warp_affine(
                    fn.external_source(name=name, dtype=dtype, layout=layout, device=device),
                    matrix=matrices,
                    size=patches.size,
                    interp_type=interpolation,
                    fill_value=outside,
                )

            images = warped("images", np.float32, types.INTERP_LINEAR, 0) * changes[0] + changes[1]
            if patches.noise.size:
                noise = types.Constant(patches.noise, device=device)
                start = fn.cast(changes[3], dtype=types.INT64)
                noise = noise[start : start + math.prod(patches.shape)]
                images += changes[2] * fn.reshape(noise, shape=patches.shape, layout=layout)
            targets = warped("targets", patches.target_type, types.INTERP_NN, patches.padding)
            pipeline.set_outputs(images, targets)
        pipeline.build()
        return pipeline


def _pinned(shape: tuple[int, ...], kind: Any) -> Array:
    """Patches are cut straight into this. Another copy on the host would be the slowest step."""
    return torch.empty(shape, dtype=getattr(torch, np.dtype(kind).name), pin_memory=True).numpy()


def _matrix(patch: Patch, cut: Cut) -> Array:
    """From a place in the patch to one in the cut. DALI counts the axes from the last."""
    dims = len(patch.axes)
    matrix = np.zeros((dims, dims + 1), np.float32)
    for row, origin, step, axis in zip(
        matrix[::-1], cut.origin, patch.step, patch.axes, strict=True
    ):
        row[dims - 1 - axis], row[dims] = step, origin - step / 2
    return matrix
