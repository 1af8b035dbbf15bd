"""The runners by name, and opening a member in one of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from kit.models.backends.onnxruntime import has_gpu_build, open_onnx, open_onnx_gpu
from kit.models.backends.tensorrt import library
from kit.models.backends.tensorrt.provider import EngineProvider
from kit.models.backends.torch import open_torch_cpu
from kit.models.backends.torch_gpu import TorchGpu
from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.models.probe import check_runner
from kit.models.program_outputs import outputs_beside_graph
from kit.models.reference import reference_score
from kit.models.scores import Runner
from kit.settings import Settings

TORCH_FUSED, TORCH_GPU, ONNX_GPU = "torch fused (GPU)", "torch (GPU)", "onnxruntime (GPU)"
ONNX_CPU, TORCH_CPU = "onnxruntime (CPU)", "torch (CPU)"
TENSORRT_RUNNERS = tuple(f"{name} (GPU)" for name in library.MODULES)

Opened = AbstractContextManager[tuple[Runner, int]]
"""A runner and its batch size."""


def is_on_gpu(runner: str) -> bool:
    return runner.endswith("(GPU)")


class RunnerOpener:
    """Keeps what the members of one ensemble share. It loads a library only when that is needed."""

    def __init__(self, ensemble: Ensemble, settings: Settings, threads: int) -> None:
        self.ensemble, self.settings, self._threads = ensemble, settings, threads
        self._engines = EngineProvider(ensemble.folder, settings)
        self._gpu: TorchGpu | None = None

    @property
    def notes(self) -> list[str]:
        return self._engines.notes + (self._gpu.notes if self._gpu else [])

    def is_ready(self, runner: str, member: Member) -> bool:
        """Whether it would start on the GPU in seconds, with nothing to build or compile."""
        if runner in TENSORRT_RUNNERS:
            return self._engines.has_engine(member, self.ensemble.recipe_of(member))
        if runner == ONNX_GPU:
            return has_gpu_build()
        return runner == TORCH_FUSED or (runner == TORCH_GPU and not self.settings.compile)

    @contextmanager
    def open(self, runner: str, member: Member) -> Iterator[tuple[Runner, int]]:
        with self._open(runner, member) as (run, size):
            if runner.startswith("torch") and outputs_beside_graph(member, self.ensemble.folder):
                check_runner(
                    run, size, self.ensemble.recipe_of(member), self._expected(member), member
                )
            yield run, size

    def open_in_float32(self, runner: str, member: Member, *, briefly: bool = False) -> Opened:
        """For one image at a time, so that it fits beside a run. `briefly` is for only a few."""
        if runner != TORCH_GPU:
            return self._in_float32.open(runner, member)
        folder, recipe = self.ensemble.folder, self.ensemble.recipe_of(member)
        return self._torch_gpu().open_in_float32(member, folder, recipe, briefly=briefly)

    @cached_property
    def _in_float32(self) -> "RunnerOpener":
        settings = replace(self.settings, precision="fp32", batch_size=1)
        return RunnerOpener(self.ensemble, settings, self._threads)

    def _open(self, runner: str, member: Member) -> Opened:
        folder, recipe = self.ensemble.folder, self.ensemble.recipe_of(member)
        reference = partial(self._expected, member)
        if runner == ONNX_CPU:
            return open_onnx(folder / member.onnx, recipe, self._threads, member)
        if runner == TORCH_CPU:
            return open_torch_cpu(member, folder, recipe, self._threads)
        if runner == ONNX_GPU:
            return open_onnx_gpu(folder / member.onnx, recipe, self.settings, reference, member)
        if runner in (TORCH_FUSED, TORCH_GPU):
            return self._torch_gpu().open(member, folder, recipe, fused=runner == TORCH_FUSED)
        return self._engines.open(member, recipe, reference)

    def _expected(self, member: Member) -> Any:
        ensemble = self.ensemble
        return reference_score(member, ensemble.folder, ensemble.recipe_of(member), self._threads)

    def _torch_gpu(self) -> TorchGpu:
        self._gpu = self._gpu or TorchGpu(self.settings)
        return self._gpu
