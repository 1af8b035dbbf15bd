"""A member in float32 on the CPU, and the score that its faster forms must give the probe image."""

from contextlib import AbstractContextManager
from pathlib import Path

from kit.models.backends.onnxruntime import open_onnx
from kit.models.backends.torch import open_torch_cpu
from kit.models.member import Member
from kit.models.probe import probe_score
from kit.models.scores import Runner, is_probability
from kit.preprocess.recipe import Recipe
from kit.system.errors import InputError, UnavailableError


def open_on_cpu(
    member: Member, folder: Path, recipe: Recipe, threads: int
) -> AbstractContextManager[tuple[Runner, int]]:
    """Its ONNX graph, or else its weights or program."""
    if member.only_engine:
        raise UnavailableError(f"member {member.name} has only an engine, which no CPU can run")
    if member.onnx:
        return open_onnx(folder / member.onnx, recipe, threads)
    return open_torch_cpu(member, folder, recipe, threads)


def reference_score(member: Member, folder: Path, recipe: Recipe, threads: int) -> float:
    with open_on_cpu(member, folder, recipe, threads) as (run, _):
        score = probe_score(run, recipe, f"member {member.name}")
    if not is_probability(score):
        raise InputError(
            f"member {member.name} scores {score:.4g} on the probe image, which is not a "
            "probability; is a sigmoid missing?"
        )
    return score
