"""A GPU decoder that is never taken at its word.

A file comes back as pixels only if they are plausible and its kind has matched the CPU in this
process. Every other file is handed back for the CPU to decode.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import numpy as np

from kit.decode import codestream, synthetic
from kit.decode.backends.dali import Dali
from kit.decode.backends.nvimgcodec import NvImageCodec
from kit.decode.codestream import Bytes
from kit.decode.cpu import read_pixels
from kit.decode.encoded import Encoded
from kit.decode.header import Header
from kit.decode.survey import Surveyor
from kit.system.devices import cuda_is_broken, is_out_of_memory
from kit.system.errors import GPU_REMEDY, ImageError, UnavailableError, describe, require

GPU_DECODERS = ("nvimgcodec", "dali")
LANES = 2
"""Batches at once: one is in the library while another is checked."""
_MAX_THREADS = 8  # Each holds about 0.3 GB of the GPU, and more of them are no faster.
_VETTERS = 4  # threads that decode the first files of their kinds on the CPU
_REFUSALS_ALLOWED = 3  # files of a kind that has never worked, before it stays on the CPU
_NEARLY_FULL = 2**29  # free bytes
_WORKING_BYTES = 4  # for each pixel of a batch

Backend = Callable[[Sequence[Bytes]], list[Any]]


@dataclass(frozen=True)
class DevicePixels:
    header: Header
    values: Any
    """Stored values: a contiguous uint16 CuPy array."""
    low: int
    high: int


class GpuDecoder:
    """`named` means that the user chose this decoder, so wrong pixels from it end the run."""

    def __init__(self, name: str, threads: int, *, named: bool = False) -> None:
        self.name, self._named = name, named
        self.notes: list[str] = []
        self._trusted: dict[str, bool] = {}
        self._refusals: Counter[str] = Counter()
        self._cupy = require("cupy", GPU_REMEDY)
        self._decoding, self._vetting = threading.Lock(), threading.Lock()
        self._streams: SimpleQueue[Any] = SimpleQueue()
        threads = min(threads, _MAX_THREADS)
        try:
            for _ in range(LANES):
                self._streams.put(self._cupy.cuda.Stream(non_blocking=True, priority=-1))
            self._surveyor = Surveyor(self._cupy)
            self._backend: Backend = Dali(threads) if name == "dali" else NvImageCodec(threads)
            if not any(self.reproduces(codec, 12) for codec in codestream.CODECS):
                raise UnavailableError(f"it cannot decode a test image; {GPU_REMEDY}")
        except UnavailableError:
            raise
        except Exception as error:
            raise UnavailableError(describe(error)) from error

    def reproduces(self, codec: str, bits: int) -> bool:
        """Whether a generated image comes back exactly."""
        pixels = synthetic.noise_pattern(bits)
        stream = codestream.inspect(codec, synthetic.encode_frame(pixels, codec, bits))
        assert stream is not None
        with self._lane():
            (image,) = self._attempt([stream.widened()])
            self._check_memory([image], pixels.size)
            values = self._stored_values(image, pixels.shape, stream.offset)
            return values is not None and np.array_equal(self._cupy.asnumpy(values), pixels)

    def decode(self, files: Sequence[Encoded]) -> list[DevicePixels | None]:
        """Pixels for each file, or None where the CPU has to do it. Threads may share it."""
        tried = {i: file for i, file in enumerate(files) if self._trusted.get(file.kind, True)}
        new = {f.kind: f.path for f in reversed(files) if f.kind not in self._trusted}
        with self._lane(), ThreadPoolExecutor(_VETTERS) as cpu:
            early = {path: cpu.submit(read_pixels, path) for path in new.values()}
            decoded = self._clean_batch(tried)
            with self._vetting:
                for index, file in tried.items():
                    if file.kind not in self._trusted:
                        on_cpu = early.pop(file.path, None) or cpu.submit(read_pixels, file.path)
                        self._vet(file, decoded.get(index), on_cpu)
        return [decoded.get(i) if self._trusted.get(f.kind) else None for i, f in enumerate(files)]

    def decode_and_discard(self, files: Sequence[Encoded]) -> None:
        """The library's share of `decode`, for timing."""
        with self._lane():
            self._attempt([file.data for file in files])
        self._cupy.cuda.Device().synchronize()

    def close(self) -> None:
        """Hand the library's memory, and what the pools keep for later batches, back to the GPU."""
        if cuda_is_broken():
            return
        self._cupy.cuda.Device().synchronize()
        if hasattr(self._backend, "close"):
            self._backend.close()
        self._cupy.get_default_memory_pool().free_all_blocks()

    @contextmanager
    def _lane(self) -> Iterator[None]:
        """A stream of its own, so that one batch's checks do not wait for the next batch."""
        stream = self._streams.get()
        try:
            with stream:
                yield
        finally:
            self._streams.put(stream)

    def _clean_batch(self, files: dict[int, Encoded]) -> dict[int, DevicePixels]:
        """Pixels from a batch in which every file was plausible. The others are left out.

        One file can harm another: in nvJPEG, a blank JPEG Lossless image spoils later ones.
        """
        while len(decoded := self._plausible_batch(files)) < len(files):
            files = {index: files[index] for index in decoded}
            del decoded  # Its memory serves the next try.
        return decoded

    def _plausible_batch(self, files: dict[int, Encoded]) -> dict[int, DevicePixels]:
        images = self._attempt([file.data for file in files.values()])
        self._check_memory(images, sum(f.header.rows * f.header.columns for f in files.values()))
        queued = {i: self._queue(files[i], image) for i, image in zip(files, images, strict=True)}
        found = {i: self._plausible(files[i], *survey) for i, survey in queued.items() if survey}
        return {index: pixels for index, pixels in found.items() if pixels}

    def _attempt(self, streams: Sequence[Bytes]) -> list[Any]:
        """Decode, halving a batch that fails as a whole until the culprits stand alone."""
        try:
            with self._decoding:
                return self._backend(streams) if streams else []
        except RuntimeError as error:
            if is_out_of_memory(error):  # No file's fault; a worker with smaller batches follows.
                raise
            self._cupy.cuda.get_current_stream().synchronize()  # Raises if CUDA itself is broken.
        if len(streams) == 1:
            return [None]
        half = len(streams) // 2
        return self._attempt(streams[:half]) + self._attempt(streams[half:])

    def _check_memory(self, images: Sequence[Any], pixels: int) -> None:
        """nvImageCodec answers a lack of memory as it answers damage, but damage comes singly."""
        if refused := sum(image is None for image in images):
            needed = _WORKING_BYTES * pixels if refused >= _REFUSALS_ALLOWED else 0
            if (free := self._cupy.cuda.Device().mem_info[0]) < max(needed, _NEARLY_FULL):
                raise MemoryError(f"{self.name} is out of memory: {free / 1e9:.1f} GB are free")

    def _stored_values(self, image: Any, shape: tuple[int, ...], offset: int) -> Any:
        if image is None:
            return None
        values = self._cupy.asarray(image)
        if values.dtype != np.uint16 or values.shape not in (shape, (*shape, 1)):
            return None
        values = self._cupy.ascontiguousarray(values.reshape(shape))
        if offset:
            values -= np.uint16(offset)
        return values

    def _queue(self, file: Encoded, image: Any) -> tuple[Any, Any] | None:
        values = self._stored_values(image, (file.header.rows, file.header.columns), file.offset)
        return None if values is None else (values, self._surveyor.queue(values, file.scan))

    def _plausible(self, file: Encoded, values: Any, found: Any) -> DevicePixels | None:
        low, high, whole = self._surveyor.collect(found, file.scan)
        # Constant is what a silent failure looks like; too high is a stretch.
        if whole and low < high < 2**file.precision:
            return DevicePixels(file.header, values, low, high)
        return None

    def _vet(self, file: Encoded, pixels: DevicePixels | None, on_cpu: Future[Any]) -> None:
        """Compare the first file of a kind with the CPU's result."""
        try:
            expected = on_cpu.result()
        except ImageError:
            return  # A damaged file says nothing about its kind,
        if expected.min() == expected.max():
            return  # and neither does a blank one.
        if pixels is None:
            self._refusals[file.kind] += 1
            if self._refusals[file.kind] >= _REFUSALS_ALLOWED:
                self._distrust(file, f"{self.name} cannot decode {file.kind}")
        elif np.array_equal(self._cupy.asnumpy(pixels.values), expected):
            self._trusted[file.kind] = True
        else:
            problem = f"{self.name} gives wrong pixels for {file.kind} ({file.path})"
            if self._named:
                raise UnavailableError(f"{problem}; choose the decoder auto")
            self._distrust(file, problem)

    def _distrust(self, file: Encoded, problem: str) -> None:
        self._trusted[file.kind] = False
        self.notes.append(f"{problem}, so the CPU decodes such files")
