"""Scoring with PyTorch in float32 on the CPU, and what its other runners share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.examples import all_images, column_values
from kit.models.member import Member
from kit.models.outputs import activated
from kit.models.scores import Runner
from kit.preprocess.recipe import Recipe
from kit.system.arrays import on_host
from kit.system.cache import cache_path
from kit.system.errors import (
    TORCH_REMEDY,
    InputError,
    require,
)


def import_torch(remedy: str = TORCH_REMEDY) -> Any:
    # PyTorch's own default is under /tmp, which does not outlive a reboot.
    cache = cache_path("inductor")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
    modules = [require(name, remedy) for name in ("torch", "timm", "safetensors")]
    return modules[0]


@contextmanager
def open_torch_cpu(
    member: Member, folder: Path, recipe: Recipe, threads: int
) -> Iterator[tuple[Runner, int]]:
    """With `threads` 0, PyTorch chooses."""
    torch = import_torch()
    from kit.models.network import load_scorer

    if threads:
        torch.set_num_threads(threads)
    scorer = load_scorer(member, folder, recipe)
    size = scorer.network.fewest if member.program else 1

    def run(examples: Sequence[Any]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return activated(in_parts(torch, scorer, member, examples, size, "cpu").numpy(), member)

    yield run, size


def as_tensors(torch: Any, member: Member, examples: Sequence[Any], device: str) -> list[Any]:
    """What a `Scorer` takes: the pixels, and then any columns."""
    images = all_images(examples)
    if device == "cpu":
        images = [on_host(image) for image in images]
    pixels = torch.stack([torch.as_tensor(image, device=device) for image in images])
    tensors = [pixels.unflatten(0, (-1, len(member.slots))) if member.slots else pixels]
    if member.columns:
        tensors.append(torch.as_tensor(column_values(examples), device=device))
    return tensors


def in_parts(
    torch: Any, scorer: Any, member: Member, examples: Sequence[Any], size: int, device: str
) -> Any:
    scores = []
    for first in range(0, len(examples), size):
        part = examples[first : first + size]
        scores.append(one_each(scorer(*as_tensors(torch, member, part, device)), len(part), member))
    return torch.cat(scores)


def one_each(scores: Any, count: int, member: Member) -> Any:
    if len(scores) != count:
        raise InputError(
            f"member {member.name} returns {len(scores)} values for {count} image(s); "
            "it must return one score for each"
        )
    return scores


@contextmanager
def exact_float32(torch: Any, *, cudnn: bool) -> Iterator[None]:
    """No autocast, and no TF32 in cuDNN. That takes seconds to start, too long for a few images."""
    flags = torch.backends.cudnn
    usual = flags.enabled, flags.allow_tf32
    flags.enabled, flags.allow_tf32 = cudnn and flags.enabled, False
    try:
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            yield
    finally:
        flags.enabled, flags.allow_tf32 = usual
