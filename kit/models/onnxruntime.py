"""Scoring an ONNX graph on the CPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.errors import InputError, describe, require
from kit.models.voting import Runner
from kit.preprocess.recipe import Recipe

_TYPES = {"float": "f4", "float16": "f2", "double": "f8", "uint8": "u1", "int32": "i4"}


def on_host(image: Any) -> NDArray[np.uint8]:
    return image if isinstance(image, np.ndarray) else image.get()


@contextmanager
def open_onnx(path: Path, recipe: Recipe, threads: int) -> Iterator[tuple[Runner, int]]:
    """A runner and its batch size. Layout, channels, type and batch size come from the graph.

    A graph with a free batch size gets one image at a time. At this image size one already
    fills every core, and a batch would only multiply the memory.
    """
    session = _load(path, threads)
    if len(session.get_inputs()) != 1:
        raise InputError(f"{path} has {len(session.get_inputs())} inputs; it must have one")
    (source,) = session.get_inputs()
    dtype = _TYPES.get(source.type.removeprefix("tensor(").removesuffix(")"))
    if dtype is None:
        raise InputError(f"{path} takes {source.type}, which is not a type for pixels")
    batch_size, shape, channel_axis = _layout(path, source.shape, recipe)

    def run(images: Sequence[Any]) -> NDArray[np.float32]:
        scores = []
        for first in range(0, len(images), batch_size):
            part = images[first : first + batch_size]
            batch = np.empty((batch_size, *shape), dtype)
            for slot in range(batch_size):  # Spare slots repeat an image: zeros could give NaN.
                batch[slot] = np.expand_dims(on_host(part[slot % len(part)]), channel_axis)
            output = np.asarray(session.run(None, {source.name: batch})[0], np.float32)
            if output.size != batch_size:
                raise InputError(
                    f"{path} returns shape {output.shape} for {batch_size} image(s); "
                    "it must return one probability for each"
                )
            scores.append(output.ravel()[: len(part)])
        return np.concatenate(scores)

    try:
        run([np.zeros((recipe.height, recipe.width), np.uint8)])
    except InputError:
        raise
    except Exception as error:
        size = f"{recipe.height}x{recipe.width}"
        raise InputError(f"{path} fails on a {size} image ({describe(error)})") from error
    yield run, batch_size


def _load(path: Path, threads: int) -> Any:
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    # Members take turns, so none may keep its activations or spin on the cores between calls.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load {path} ({describe(error)})") from error


def _layout(path: Path, declared: list[Any], recipe: Recipe) -> tuple[int, tuple[int, ...], int]:
    """The batch size, the shape of one image, and its channel axis."""
    sizes = [size if isinstance(size, int) and size > 0 else None for size in declared]
    if len(sizes) == 4:
        for axis in (0, 2):
            if (channels := sizes[1 + axis]) not in (1, 3):
                continue
            shape = [recipe.height, recipe.width]
            shape.insert(axis, channels or 1)
            if all(size in (None, wanted) for size, wanted in zip(sizes[1:], shape, strict=True)):
                return sizes[0] or 1, tuple(shape), axis
    raise InputError(
        f"{path} takes {declared}, but the recipe's height and width are "
        f"{recipe.height}x{recipe.width}; it must be NCHW or NHWC with 1 or 3 channels"
    )
