"""Scoring an ONNX graph with ONNX Runtime, on the CPU or through its CUDA provider."""

import importlib.metadata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kit.models.examples import all_images
from kit.models.layout import Layout, batch_size_of, in_batches, read_inputs
from kit.models.member import PLAIN, Member
from kit.models.outputs import chosen_outputs
from kit.models.probe import check_runner
from kit.models.scores import Runner
from kit.preprocess.recipe import Recipe
from kit.settings import Settings
from kit.system.arrays import on_host
from kit.system.errors import InputError, UnavailableError, describe, require

_TYPES = {"float": "float32", "double": "float64"}
_CUDA = "CUDAExecutionProvider"
_FATAL = 4


@contextmanager
def open_onnx(
    path: Path, recipe: Recipe, threads: int, member: Member = PLAIN
) -> Iterator[tuple[Runner, int]]:
    """A runner and its batch size. Layout, channels, type and batch size come from the graph.

    A graph with a free batch size gets one image at a time. At this image size one already
    fills every core, and a batch would only multiply the memory.
    """
    session = _on_cpu(path, threads)
    types = {each.name: each.type.removeprefix("tensor(")[:-1] for each in session.get_inputs()}
    declared = {
        each.name: (each.shape, _TYPES.get(types[each.name], types[each.name]))
        for each in session.get_inputs()
    }
    layouts = read_inputs(path, declared, recipe, member)
    wanted = chosen_outputs(path, [each.name for each in session.get_outputs()], member)
    size = batch_size_of(layouts) or 1

    def score(examples: Sequence[Any]) -> dict[str, Any]:
        inputs = _filled(layouts, size, examples, np, on_host)
        return dict(zip(wanted, session.run(wanted, inputs), strict=True))

    yield in_batches(path, score, size, member), size


def _filled(
    layouts: Mapping[str, Layout],
    size: int,
    examples: Sequence[Any],
    library: Any,
    place: Callable[[Any], Any],
) -> dict[str, Any]:
    inputs = {
        name: library.empty((size, *each.shape), each.dtype) for name, each in layouts.items()
    }
    for name, layout in layouts.items():
        layout.fill(inputs[name], examples, place)
    return inputs


@contextmanager
def open_onnx_gpu(
    path: Path,
    recipe: Recipe,
    settings: Settings,
    reference: Callable[[], Any],
    member: Member = PLAIN,
) -> Iterator[tuple[Runner, int]]:
    """`reference` gives the score that the probe image must get."""
    runtime = require("onnxruntime")
    if _CUDA not in runtime.get_available_providers():
        raise UnavailableError("it has no CUDA provider; install onnxruntime-gpu in its place")
    from kit.models.graph.files import load_graph, pin_layouts
    from kit.models.graph.half import to_half

    model = load_graph(path, member)
    layouts = pin_layouts(model, path, recipe, member)
    wanted = chosen_outputs(path, [each.name for each in model.graph.output], member)
    size = batch_size_of(layouts) or member.examples_in(settings.batch_size)
    expected = reference()
    try:
        content = (to_half(model) if settings.precision == "fp16" else model).SerializeToString()
        score = _cuda_scorer(runtime, content, layouts, wanted, size)
        run = in_batches(path, score, size, member)
        del model, content
        check_runner(run, size, recipe, expected, member)
    except Exception as error:
        raise UnavailableError(describe(error)) from error
    yield run, size


def has_gpu_build() -> bool:
    """It has the import name of the build for the CPU."""
    return any(importlib.metadata.distributions(name="onnxruntime-gpu"))


def run_once(path: Path, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Every output, for inputs that are not pixels, such as normalised images."""
    session = _on_cpu(path, threads=0)
    names = [each.name for each in session.get_outputs()]
    try:
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))
    except Exception as error:
        shapes = ", ".join(str(each.shape) for each in inputs.values())
        raise InputError(f"{path} fails on shape {shapes} ({describe(error)})") from error


def _on_cpu(path: Path, threads: int) -> Any:
    runtime = require("onnxruntime")
    options = _options(runtime, threads)
    options.enable_cpu_mem_arena = False  # Members take turns, so none keeps its activations.
    try:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load {path} ({describe(error)})") from error
    return session


def _options(runtime: Any, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _cuda_scorer(
    runtime: Any, content: bytes, layouts: Mapping[str, Layout], wanted: list[str], size: int
) -> Callable[[Sequence[Any]], Any]:
    runtime.preload_dlls()  # Finds CUDA and cuDNN where pip puts them.
    provider = {"use_tf32": 0, "arena_extend_strategy": "kSameAsRequested"}
    provider |= {"cudnn_conv_algo_search": "HEURISTIC"}
    options = _options(runtime, threads=1)
    options.enable_mem_pattern = False
    session = runtime.InferenceSession(content, options, providers=[(_CUDA, provider)])
    if _CUDA not in session.get_providers():  # It only logs that, and goes on with the CPU.
        raise UnavailableError("its CUDA provider does not load; it must match CUDA and cuDNN")
    session.disable_fallback()
    # It logs an error for each cuDNN plan that it tries in vain. A real failure raises.
    runtime.set_default_logger_severity(_FATAL)
    each_run = runtime.RunOptions()  # Members take turns, so none keeps its activations.
    each_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")

    def score(examples: Sequence[Any]) -> dict[str, Any]:
        if all(isinstance(image, np.ndarray) for image in all_images(examples)):
            inputs = _filled(layouts, size, examples, np, on_host)
            return dict(zip(wanted, session.run(wanted, inputs, each_run), strict=True))
        cupy = require("cupy")
        inputs = _filled(layouts, size, examples, cupy, cupy.asarray)
        cupy.cuda.get_current_stream().synchronize()
        binding = session.io_binding()
        for name, batch in inputs.items():
            binding.bind_input(name, "cuda", 0, batch.dtype, batch.shape, batch.data.ptr)
        for name in wanted:
            binding.bind_output(name, "cpu")
        session.run_with_iobinding(binding, each_run)
        return dict(zip(wanted, binding.copy_outputs_to_cpu(), strict=True))

    return score
