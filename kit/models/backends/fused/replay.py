"""Replaying a backbone inside a user's module as a CUDA graph."""

import functools
from weakref import WeakSet

import torch
from torch import Tensor

from kit.models.backends.fused.chain import Chain
from kit.system.overlap import MAKERS

# They take turns on one stream, so they can share their activation memory. It ends with the last.
_graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class Replayed:
    """Gives what its chain gives. Python takes longer to launch the kernels than they take to run.

    Only the module knows what it will pass, so the graph is for the largest shape that has come
    twice in a row. Other shapes are launched kernel by kernel.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain, self._last_shape = chain, torch.Size()
        self._graph: _Graph | None = None

    def __call__(self, x: Tensor) -> Tensor:
        is_largest = x.numel() > (self._graph.shape.numel() if self._graph else 0)
        if is_largest and x.shape == self._last_shape:
            # A user's step that waited for the whole GPU, or drew random numbers on it, would fail.
            with MAKERS.held() as are_idle:
                if are_idle:
                    self._graph = _Graph(self._chain, x)
        self._last_shape = x.shape
        return self._graph(x) if self._graph and x.shape == self._graph.shape else self._chain(x)


class _Graph:
    """It is in inference mode within, as only then may it write tensors of either mode."""

    @torch.inference_mode()
    def __init__(self, chain: Chain, x: Tensor) -> None:
        self.shape, self._graph = x.shape, torch.cuda.CUDAGraph()
        self._input = x.to(torch.float32, copy=True, memory_format=torch.channels_last)
        _stream().wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(_stream()):
            self._output = chain(self._input)  # Libraries cannot set themselves up in a capture.
        other = next(iter(_graphs), None)
        pool = other.pool() if other else None
        # The decoders' threads go on using the GPU.
        with torch.cuda.graph(self._graph, pool, _stream(), capture_error_mode="thread_local"):
            self._output.copy_(chain(self._input))  # Other graphs will overwrite the shared memory.
        _graphs.add(self._graph)

    def __call__(self, x: Tensor) -> Tensor:
        callers = torch.cuda.current_stream()
        with torch.inference_mode():
            self._input.copy_(x)
        _stream().wait_stream(callers)
        with torch.cuda.stream(_stream()):
            self._graph.replay()
        callers.wait_stream(_stream())
        return self._output.clone()
