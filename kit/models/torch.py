"""Scoring timm weights with PyTorch: FP16 CUDA graphs on the GPU, float32 on the CPU."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from kit.errors import TORCH_REMEDY, InputError, UnavailableError, describe, require
from kit.models.ensemble import Member
from kit.models.onnxruntime import on_host
from kit.models.voting import Runner
from kit.preprocess.recipe import Recipe


def import_torch() -> Any:
    # PyTorch's own default is under /tmp, which does not outlive a reboot.
    cache = platformdirs.user_cache_path("mammo-kit") / "inductor"
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
    modules = [require(name, TORCH_REMEDY) for name in ("torch", "timm", "safetensors")]
    return modules[0]


@contextmanager
def open_torch_cpu(
    member: Member, folder: Path, recipe: Recipe, threads: int
) -> Iterator[tuple[Runner, int]]:
    torch = import_torch()
    from kit.models.network import load_scorer

    torch.set_num_threads(threads)
    scorer = load_scorer(member, folder)

    def run(images: Sequence[Any]) -> NDArray[np.float32]:
        with torch.inference_mode():
            scores = [scorer(torch.tensor(on_host(image))[None]) for image in images]
        return torch.cat(scores).numpy()

    try:
        run([np.zeros((recipe.height, recipe.width), np.uint8)])
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"member {member.name} fails on an image ({describe(error)})") from error
    yield run, 1


class TorchGpu:
    """What the members on one GPU share: an input batch, a stream and activation memory.

    Each member is captured as a CUDA graph, so a batch is one launch and needs no Python while
    other threads decode. Capturing must be over before those threads start.
    """

    def __init__(self, recipe: Recipe, batch_size: int, *, compiled: bool) -> None:
        self._torch = torch = import_torch()
        if not torch.cuda.is_available():
            raise UnavailableError(f"PyTorch {torch.__version__} cannot use this GPU")
        self.notes: list[str] = []
        self._compiled = compiled
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        shape = batch_size, recipe.height, recipe.width
        with torch.cuda.stream(self._stream):
            self._batch = torch.zeros(shape, dtype=torch.uint8, device="cuda")

    @contextmanager
    def open(self, member: Member, folder: Path) -> Iterator[tuple[Runner, int]]:
        from kit.models.network import load_scorer

        torch, batch = self._torch, self._batch
        scorer = load_scorer(member, folder)
        for layer in scorer.modules():  # Normalisation layers keep their float32.
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                layer.half()
        try:
            graph, output = self._capture(scorer, member)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"member {member.name}: batch size {len(batch)} does not fit the GPU; lower it"
            ) from error
        except (RuntimeError, AssertionError) as error:
            raise UnavailableError(f"PyTorch fails on the GPU ({describe(error)})") from error

        def run(images: Sequence[Any]) -> NDArray[np.float32]:
            with torch.cuda.stream(self._stream):
                scores = torch.empty(len(images), device="cuda")
                for first in range(0, len(images), len(batch)):
                    part = images[first : first + len(batch)]
                    tensors = [torch.as_tensor(image, device="cuda") for image in part]
                    torch.stack(tensors, out=batch[: len(part)])
                    graph.replay()
                    scores[first : first + len(part)] = output[: len(part)]
                # Sleep, not spin, until it is done: the decoders need the core.
                done = torch.cuda.Event(blocking=True)
                done.record()
                done.synchronize()
                return scores.cpu().numpy()

        yield run, len(batch)  # `scorer` lives on here; the graph holds only its addresses.

    def _capture(self, scorer: Any, member: Member) -> tuple[Any, Any]:
        torch = self._torch
        autocast = torch.autocast("cuda", torch.float16, cache_enabled=False)
        with torch.cuda.stream(self._stream), torch.no_grad(), autocast:
            forward = self._warmed_up(scorer.cuda(), member)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                output = forward(self._batch)
        return graph, output

    def _warmed_up(self, scorer: Any, member: Member) -> Any:
        torch = self._torch
        if self._compiled:
            # Weights are inputs to the compiled code, so one architecture compiles once.
            forward = torch.compile(scorer, dynamic=False)
            try:
                with torch._dynamo.config.patch(recompile_limit=64):
                    forward(self._batch)
                return forward
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # No C compiler, a card too old for Triton, and so on.
                self._compiled = False
                self.notes.append(
                    f"{member.name} and later members run uncompiled ({describe(error)})"
                )
        scorer(self._batch)
        return scorer
