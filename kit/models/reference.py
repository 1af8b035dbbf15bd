"""The score that a member's faster forms must give the probe image."""

from pathlib import Path

from kit.errors import InputError
from kit.models.member import Member
from kit.models.onnxruntime import open_onnx
from kit.models.probe import probe_score
from kit.models.torch import open_torch_cpu
from kit.models.voting import is_probability
from kit.preprocess.recipe import Recipe


def reference_score(member: Member, folder: Path, recipe: Recipe, threads: int) -> float:
    """On the CPU, from its ONNX graph, or else from its weights or program."""
    if member.onnx:
        opened = open_onnx(folder / member.onnx, recipe, threads)
    else:
        opened = open_torch_cpu(member, folder, recipe, threads)
    with opened as (run, _):
        score = probe_score(run, recipe, f"member {member.name}")
    if not is_probability(score):
        raise InputError(
            f"member {member.name} scores {score:.4g} on the probe image, which is not a "
            "probability; is a sigmoid missing?"
        )
    return score
