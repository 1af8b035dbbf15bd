"""From chunks of cases to model inputs: reading, decoding and preprocessing, overlapped."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

from kit.cases.case import Case
from kit.decode.cpu import CPU_DECODERS
from kit.decode.encoded import Encoded
from kit.decode.gpu import GPU_DECODERS, LANES, DevicePixels, GpuDecoder
from kit.preprocess.gpu import GpuPreprocessor
from kit.preprocess.recipe import Recipe
from kit.run.cpu_pool import CpuPool, Loaded
from kit.run.messages import BATCH_FILES, Chunk, Plan
from kit.run.reading import Reader
from kit.system.errors import ImageError, UnavailableError, require
from kit.system.old_child import Attempt
from kit.system.overlap import Clock, ahead, begun_early

# A batch of JPEG Lossless takes about as long whatever its size, so batches are as large as 12 GB
# allows: one is decoded while another is preprocessed, at two bytes a pixel.
BATCH_PIXELS = 1_100_000_000
_USUAL_PIXELS = BATCH_PIXELS // 64
_FILES_TO_A_THREAD = 8  # A decoding thread holds GPU memory too, so they shrink together.


@dataclass
class Item:
    case: Case
    state: Encoded | DevicePixels | Future[Loaded] | Loaded | None
    """How far it has come. None is a file that has yet to be sent to the CPU."""


class Loader:
    def __init__(
        self,
        plan: Plan,
        clock: Clock,
        attempt: Attempt = nullcontext,
        beat: Callable[..., object] = lambda *_: None,
    ) -> None:
        """`beat` is called whenever files have been read, or one is decoded on the CPU."""
        self._clock, self._threads, self._beat = clock, plan.threads, beat
        self._files, shrunk = plan.batch_files, plan.batch_files < BATCH_FILES
        self._pixels = min(BATCH_PIXELS, self._files * _USUAL_PIXELS) if shrunk else BATCH_PIXELS
        self._notes: list[str] = []
        self._gpu: tuple[GpuDecoder, GpuPreprocessor] | None = None
        # A file gets two tries before the main process takes this worker for hung.
        choice, patience = plan.settings.decoder, plan.settings.hang_timeout / 3
        name = choice if choice in CPU_DECODERS else CPU_DECODERS[0]
        self._cpu, self._lanes = CpuPool(plan.threads, name, patience), ThreadPoolExecutor(LANES)
        self._reader = Reader(plan.threads, patience, beat)
        if choice in CPU_DECODERS:
            require(choice)
        elif plan.gpu:
            self._reader.start()
            try:
                self._open_gpu(choice, attempt)
            finally:
                if not self._gpu:
                    self._reader.close()

    def _open_gpu(self, choice: str, attempt: Attempt) -> None:
        for name in GPU_DECODERS if choice == "auto" else (choice,):
            try:
                with attempt(name):
                    threads = min(self._threads, math.ceil(self._files / _FILES_TO_A_THREAD))
                    decoder = GpuDecoder(name, threads, named=choice != "auto")
                    self._gpu = decoder, GpuPreprocessor()
                return
            except UnavailableError as error:
                if choice != "auto":
                    raise UnavailableError(f"decoder {name} does not work: {error}") from error
                self._notes.append(f"not using {name}: {error}")

    @property
    def on_gpu(self) -> bool:
        return self._gpu is not None

    @property
    def decoder(self) -> str:
        return self._gpu[0].name if self._gpu else self._cpu.decoder

    @property
    def notes(self) -> list[str]:
        return self._notes + (self._gpu[0].notes if self._gpu else [])

    def close(self) -> None:
        self._reader.close()
        self._lanes.shutdown(wait=False, cancel_futures=True)
        self._cpu.close()

    def load(
        self, chunks: Iterable[Chunk], recipes: Sequence[Recipe]
    ) -> Iterator[list[tuple[Case, Loaded]]]:
        """Batches of results, in order. While one is decoded, another is checked and finished."""

        def finish(items: list[Item]) -> list[tuple[Case, Loaded]]:
            return self._preprocess(self._decode(items, recipes), recipes)

        begun = (self._lanes.submit(finish, items) for items in ahead(self._read(chunks)))
        return map(Future.result, begun_early(begun, LANES))

    def decode_only(self, chunks: Iterable[Chunk]) -> Iterator[list[Case]]:
        """The ceiling for `load`: the decoder alone, unchecked, with nothing running beside it."""
        for chunk in chunks:
            for items in (
                self._read([chunk]) if self._gpu else [[Item(c, None) for c in chunk.cases]]
            ):
                with self._clock("decode"):
                    unread = [item.case for item in items if item.state is None]
                    futures = [self._cpu.submit(case, ()) for case in unread]
                    if self._gpu:
                        files = [item.state for item in items if isinstance(item.state, Encoded)]
                        self._gpu[0].decode_and_discard(files)
                    for future in futures:
                        future.result()
                yield [item.case for item in items]

    def _read(self, chunks: Iterable[Chunk]) -> Iterator[list[Item]]:
        for chunk in chunks:
            on_gpu = self.on_gpu and not chunk.retry
            size = self._files if on_gpu else self._threads
            for first in range(0, len(chunk.cases), size):
                cases = chunk.cases[first : first + size]
                if on_gpu:
                    with self._clock("read"):
                        items = list(map(Item, cases, self._reader(cases)))
                    yield from split_by_pixels(items, self._pixels)
                else:
                    yield [Item(case, None) for case in cases]

    def _decode(self, items: list[Item], recipes: Sequence[Recipe]) -> list[Item]:
        if encoded := [(item, item.state) for item in items if isinstance(item.state, Encoded)]:
            assert self._gpu is not None
            with self._clock("decode"):
                results = self._gpu[0].decode([file for _, file in encoded])
            for (item, _), pixels in zip(encoded, results, strict=True):
                item.state = pixels
        for item in items:
            if item.state is None:
                item.state = self._cpu.submit(item.case, recipes)
                item.state.add_done_callback(self._beat)
        return items

    def _preprocess(
        self, items: list[Item], recipes: Sequence[Recipe]
    ) -> list[tuple[Case, Loaded]]:
        if decoded := [
            (item, item.state) for item in items if isinstance(item.state, DevicePixels)
        ]:
            assert self._gpu is not None
            batch = [(pixels, item.case.hints) for item, pixels in decoded]
            with self._clock("preprocess"):
                by_recipe = [self._gpu[1](batch, recipe) for recipe in recipes]
            for (item, _), *results in zip(decoded, *by_recipe, strict=True):
                if errors := [result for result in results if isinstance(result, ImageError)]:
                    item.state = Loaded(decoder=self.decoder, error=str(errors[0]))
                else:
                    inputs = zip(recipes, ((r.image, r.note) for r in results), strict=True)
                    item.state = Loaded.of(dict(inputs), decoder=self.decoder)
        pairs = []
        for item in items:
            loaded = item.state.result() if isinstance(item.state, Future) else item.state
            assert isinstance(loaded, Loaded)
            self._clock.add(loaded.stage_seconds)
            pairs.append((item.case, loaded))
        return pairs


def split_by_pixels(items: list[Item], most: int) -> Iterator[list[Item]]:
    """Batches of about equal size, none above `most` pixels, whatever the chunk size."""
    sizes = [
        item.state.header.rows * item.state.header.columns if isinstance(item.state, Encoded) else 0
        for item in items
    ]
    share = sum(sizes) / max(1, math.ceil(sum(sizes) / most))
    batch: list[Item] = []
    pixels = 0
    for item, size in zip(items, sizes, strict=True):
        if pixels and (pixels >= share or pixels + size > most):
            yield batch
            batch, pixels = [], 0
        batch.append(item)
        pixels += size
    yield batch
