"""A GPU decoder that is never taken at its word.

A file comes back as pixels only if they are plausible and its kind has matched the CPU in this
process. Every other file is handed on.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from kit.decode import codestream, synthetic
from kit.decode.backends.dali import Dali
from kit.decode.backends.nvimgcodec import NvImageCodec
from kit.decode.dicom import parse_image
from kit.decode.encoded import Allocate, Encoded
from kit.decode.library import LibraryDecoder
from kit.decode.own import OwnDecoder
from kit.decode.results import Decoded, DevicePixels
from kit.decode.vetting import Vetting
from kit.system.devices import cuda_is_broken
from kit.system.errors import GPU_REMEDY, UnavailableError, describe, require

OWN, LIBRARIES = "cupy", ("nvimgcodec", "dali")
GPU_DECODERS = (OWN, *LIBRARIES)
LANES = 2
"""Batches at once: one is in a library while another is checked."""
_MAX_THREADS = 8  # Each of a library's holds about 0.3 GB of the GPU, and more are no faster.
_LARGE_BYTES = 2**26  # Handing memory back waits for the whole GPU, so it is done only for these.
_NOT_TRIED = object()


class GpuDecoder:
    """Threads may share it. `named` means that the user chose it; see `Vetting`."""

    def __init__(self, name: str, threads: int, *, named: bool = False) -> None:
        self.name, self.is_own = name, name == OWN
        self._cupy = cupy = require("cupy", GPU_REMEDY)
        self._vetting = Vetting(name, named=named)
        self.notes = self._vetting.notes
        self._streams: SimpleQueue[Any] = SimpleQueue()
        self._engine: OwnDecoder | LibraryDecoder
        try:
            # CuPy keeps free memory apart for each stream, so there are no more than are needed.
            for _ in range(1 if self.is_own else LANES):
                self._streams.put(cupy.cuda.Stream(non_blocking=True, priority=-1))
            self._trimming = _trimming(cupy)
            self._finishing = cupy.cuda.Stream(non_blocking=True, priority=-1)
            if self.is_own:
                self._engine = OwnDecoder(cupy)
            else:
                backend = (Dali if name == "dali" else NvImageCodec)(min(threads, _MAX_THREADS))
                self._engine = LibraryDecoder(cupy, name, backend)
            if not any(self.reproduces(codec, 12) for codec in codestream.CODECS):
                raise UnavailableError(f"it cannot decode a test image; {GPU_REMEDY}")
        except UnavailableError:
            raise
        except Exception as error:
            raise UnavailableError(describe(error)) from error

    @property
    def allocate(self) -> Allocate | None:
        return getattr(self._engine, "allocate", None)

    def takes(self, file: Encoded) -> bool:
        return file.plan is not None if self.is_own else file.plain

    def reproduces(self, codec: str, bits: int) -> bool:
        """Whether a generated image comes back exactly."""
        pixels = synthetic.noise_pattern(bits)
        dicom = parse_image(Path("trial.dcm"), synthetic.encode_dicom(pixels, codec, bits))
        files = [Encoded.of(dicom, own=self.is_own)]
        with self._lane():
            begun: list[Any] = self._engine.begin(files)
            (result,) = self._engine.finish(files, begun)
            if not isinstance(result, DevicePixels):
                return False
            return np.array_equal(self._cupy.asnumpy(result.values), pixels)

    def begin(self, files: Sequence[Encoded]) -> list[Any]:
        """The work that is quick only in a large batch. What it returns is for `finish`."""
        tried = {i: f for i, f in enumerate(files) if self.takes(f) and self._vetting.may_try(f)}
        with self._lane():
            begun = dict(zip(tried, self._engine.begin(list(tried.values())), strict=True))
        return [begun.get(index, _NOT_TRIED) for index in range(len(files))]

    def finish(self, files: Sequence[Encoded], begun: Sequence[Any]) -> list[Decoded]:
        """For any of the files of one batch."""
        places = [index for index, each in enumerate(begun) if each is not _NOT_TRIED]
        tried = [files[index] for index in places]
        with self._finishing, self._trimming:
            results = self._engine.finish(tried, [begun[index] for index in places])
            found = dict(zip(places, self._vetting.checked(tried, results), strict=True))
        return [found.get(index) for index in range(len(files))]

    def decode(self, files: Sequence[Encoded]) -> list[Decoded]:
        return self.finish(files, self.begin(files))

    def decode_and_discard(self, files: Sequence[Encoded]) -> None:
        """The decoder's share of `decode`, for timing."""
        with self._lane():
            self._engine.decode_and_discard(files)
        self._cupy.cuda.Device().synchronize()

    def close(self) -> None:
        """Hand the library's memory, and what the pools keep for later batches, back to the GPU."""
        self._vetting.close()
        if cuda_is_broken():
            return
        self._cupy.cuda.Device().synchronize()
        self._engine.close()
        self._cupy.get_default_memory_pool().free_all_blocks()

    @contextmanager
    def _lane(self) -> Iterator[None]:
        """A stream of its own, so that one batch's checks do not wait for the next batch."""
        stream = self._streams.get()
        try:
            with stream, self._trimming:
                yield
        finally:
            self._streams.put(stream)


def _trimming(cupy: Any) -> Any:
    """While it is entered, a stream hands back its idle memory before it takes more from the GPU.

    Batches differ in size, so CuPy's pool would fill with blocks that are each a little too small.
    """

    class Trimming(cupy.cuda.MemoryHook):
        name = "kit trimming"

        def alloc_preprocess(self, *, mem_size: int, **_: int) -> None:
            if mem_size >= _LARGE_BYTES:
                cupy.get_default_memory_pool().free_all_blocks(cupy.cuda.get_current_stream())

    return Trimming()
