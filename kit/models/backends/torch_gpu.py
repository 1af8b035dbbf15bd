"""Scoring with PyTorch on the GPU, compiled or fused, as CUDA graphs."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.backends.fused import NothingToFuseError
from kit.models.backends.fused.kernels import FusedKernels
from kit.models.backends.torch import as_tensors, exact_float32, import_torch, in_parts, one_each
from kit.models.examples import all_images, column_values
from kit.models.member import Member
from kit.models.outputs import activated
from kit.models.probe import check_runner, probe_example
from kit.models.scores import Fetch, QueuedRunner, Runner, outputs_in
from kit.preprocess.recipe import Recipe
from kit.settings import Settings
from kit.system.errors import InputError, UnavailableError, describe
from kit.system.parent import is_child

_log = logging.getLogger(__name__)
_DEVICE = "cuda"


@contextmanager
def _without_collections() -> Iterator[None]:
    """PyTorch's import makes a million objects that stay, and each collection visits them all."""
    if not is_child():  # A user's own process keeps its garbage collector as it is.
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


class TorchGpu:
    """What the members on one GPU share: input batches, a stream and activation memory.

    Each member is captured as a CUDA graph, so a batch is one launch and needs no Python while
    other threads decode.
    """

    def __init__(self, settings: Settings) -> None:
        with _without_collections():
            self._torch = torch = import_torch()
        if not torch.cuda.is_available():
            raise UnavailableError(f"PyTorch {torch.__version__} cannot use this GPU")
        self.notes: list[str] = []
        self._batch_size, self._compiled = settings.batch_size, settings.compile
        self._half = settings.precision == "fp16"
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[Any] = []  # The pool ends with its last graph, even a rejected one.
        self._batches: dict[tuple[tuple[int, ...], str], Any] = {}
        self._spare: dict[object, Any] = {}  # A fused member keeps only copies of its weights.
        self._not_fused: set[object] = set()
        self._has_compiled = False

    @contextmanager
    def open(
        self, member: Member, folder: Path, recipe: Recipe, *, fused: bool = False
    ) -> Iterator[tuple[Runner, int]]:
        """With `fused`, the member must have the weights of a timm network."""
        from kit.models.network import load_scorer

        torch, kind = self._torch, _architecture(member, recipe)
        if fused and kind in self._not_fused:
            raise NothingToFuseError
        usual_tf32 = torch.backends.cudnn.allow_tf32
        torch.backends.cudnn.allow_tf32 = self._half  # TF32 has only the digits of FP16.
        try:
            with torch.cuda.stream(self._stream), torch.no_grad():
                spare = self._spare.get(kind) if fused else None
                scorer = load_scorer(member, folder, recipe, _DEVICE, spare)
                fewest = scorer.network.fewest if member.program else 1
                size = max(member.examples_in(self._batch_size), fewest)
                batch = self._batch(size, member, recipe)
                if fused:
                    scorer, run = self._fuse(scorer, batch, member, recipe)
                else:
                    run = self._autocast(scorer, batch, member)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"member {member.name}: a batch of {self._batch_size} does not fit the GPU's free "
                "memory"
            ) from error
        except (RuntimeError, AssertionError, OverflowError) as error:
            raise UnavailableError(f"PyTorch fails on the GPU ({describe(error)})") from error
        finally:
            torch.backends.cudnn.allow_tf32 = usual_tf32
        yield run, size  # `scorer` lives on here; the graph holds only its addresses.

    @contextmanager
    def open_in_float32(
        self, member: Member, folder: Path, recipe: Recipe, *, briefly: bool
    ) -> Iterator[tuple[Runner, int]]:
        """Plain PyTorch, one image at a time, which can start in the middle of a run.

        For a few images, `briefly` borrows a spare network and does without cuDNN.
        """
        from kit.models.network import load_scorer

        torch = self._torch
        spare = self._spare.get(_architecture(member, recipe)) if briefly else None
        with torch.cuda.stream(self._stream), torch.no_grad():
            scorer = load_scorer(member, folder, recipe, _DEVICE, spare)
        size = scorer.network.fewest if member.program else 1

        def run(examples: Sequence[Any]) -> NDArray[np.float32]:
            with torch.cuda.stream(self._stream), exact_float32(torch, cudnn=not briefly):
                scores = in_parts(torch, scorer, member, examples, size, _DEVICE)
                return self._on_their_way(scores, member)()

        try:
            yield run, size
        finally:
            torch.cuda.empty_cache()  # The decoders cannot use what PyTorch keeps.

    def _on_their_way(self, scores: Any, member: Member, inputs: Sequence[Any] = ()) -> Fetch:
        """It holds `inputs`, so that their memory is not reused before the GPU has read them."""
        on_host = scores.to("cpu", non_blocking=True)
        done = self._torch.cuda.Event(blocking=True)  # It must not spin: decoders need the core.
        done.record()

        def fetch(_: Sequence[Any]) -> NDArray[np.float32]:
            done.synchronize()
            return activated(on_host.numpy().copy(), member)  # Pinned memory is scarce.

        return partial(fetch, inputs)

    def _fuse(
        self, scorer: Any, batch: list[Any], member: Member, recipe: Recipe
    ) -> tuple[Any, Runner]:
        from kit.models.backends.fused.scorer import FusedScorer, is_mostly_known

        if not is_mostly_known(scorer):
            self._not_fused.add(_architecture(member, recipe))
            raise NothingToFuseError
        self._spare[_architecture(member, recipe)] = scorer.network
        fused = FusedScorer(self._kernels, scorer, member)
        probe = as_tensors(self._torch, member, [probe_example(recipe, member)], _DEVICE)
        with exact_float32(self._torch, cudnn=False):
            (expected,) = outputs_in(member, activated(scorer(*probe).cpu().numpy(), member))
        fused(*batch)  # Libraries cannot set themselves up during a capture.
        run = self._runner(*self._capture(fused, batch), batch, member)
        check_runner(run, len(batch[0]), recipe, expected, member)
        return fused, run

    @cached_property
    def _kernels(self) -> FusedKernels:
        return FusedKernels(self._torch)

    def _autocast(self, scorer: Any, batch: list[Any], member: Member) -> Runner:
        torch = self._torch
        for layer in scorer.modules():  # Normalisation layers keep their float32.
            if self._half and isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                layer.half()
        with torch.autocast(_DEVICE, torch.float16, enabled=self._half, cache_enabled=False):
            replay, output = self._capture(self._warmed_up(scorer, batch, member), batch)
        return self._runner(replay, one_each(output, len(batch[0]), member), batch, member)

    def _runner(
        self, replay: Callable[[], None], output: Any, batch: list[Any], member: Member
    ) -> Runner:
        torch, size = self._torch, len(output)
        pixels = batch[0].flatten(0, -3)  # It is a view, with the slots in line.

        def queue(examples: Sequence[Any]) -> Fetch:
            with torch.cuda.stream(self._stream):
                scores = torch.empty((len(examples), *output.shape[1:]), device=_DEVICE)
                for first in range(0, len(examples), size):
                    part = examples[first : first + size]
                    tensors = [torch.as_tensor(each, device=_DEVICE) for each in all_images(part)]
                    torch.stack(tensors, out=pixels[: len(tensors)])
                    if member.columns:
                        batch[1][: len(part)] = torch.as_tensor(column_values(part), device=_DEVICE)
                    replay()
                    scores[first : first + len(part)] = output[: len(part)]
                return self._on_their_way(scores, member, examples)

        return QueuedRunner(queue)

    def _batch(self, count: int, member: Member, recipe: Recipe) -> list[Any]:
        """The tensors that a member's graph reads: the pixels, and then any columns."""
        slots = (len(member.slots),) if member.slots else ()
        kinds: list[tuple[tuple[int, ...], str]] = [
            ((count, *slots, recipe.height, recipe.width), recipe.dtype)
        ]
        if member.columns:
            kinds.append(((count, len(member.columns)), "float32"))
        for shape, dtype in kinds:
            if (shape, dtype) not in self._batches:
                self._batches[shape, dtype] = self._torch.zeros(
                    shape, dtype=getattr(self._torch, dtype), device=_DEVICE
                )
        return [self._batches[kind] for kind in kinds]

    def _capture(self, forward: Any, batch: list[Any]) -> tuple[Callable[[], None], Any]:
        """What scores the batch again, and where it puts the scores."""
        graph = self._torch.cuda.CUDAGraph()
        # Other threads may go on using the GPU, such as those of a loop that is still open.
        options = {"pool": self._pool, "stream": self._stream, "capture_error_mode": "thread_local"}
        with self._torch.cuda.graph(graph, **options):
            output = forward(*batch)
        self._graphs.append(graph)
        return graph.replay, output

    def _warmed_up(self, scorer: Any, batch: list[Any], member: Member) -> Any:
        torch = self._torch
        if self._compiled:
            if not self._has_compiled:
                _log.info("Compiling a network for the first time takes a minute or two.")
                self._has_compiled = True
            # Weights are inputs to the compiled code, so one architecture compiles once.
            forward = torch.compile(scorer, dynamic=False)
            try:
                with torch._dynamo.config.patch(recompile_limit=64):
                    forward(*batch)
                return forward
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # No C compiler, a card too old for Triton, and so on.
                self._compiled = False
                self.notes.append(
                    f"{member.name} and later members run uncompiled ({describe(error)})"
                )
        scorer(*batch)
        return scorer


def _architecture(member: Member, recipe: Recipe) -> object:
    """All that a member's network is built from."""
    ends = member.slots, len(member.columns), member.outputs, bool(member.embedding)
    return (
        member.network,
        member.channels,
        member.pool,
        member.head,
        ends,
        recipe.height,
        recipe.width,
    )
