"""Ensembles for timing: real architectures with random weights. Their scores mean nothing."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kit.models.backends.torch import import_torch
from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.models.rules import Rules
from kit.preprocess.cpu import prepare_image
from kit.preprocess.recipe import Recipe
from kit.system.child import call_in_child
from kit.system.errors import ImageError, RunError

ORIGINAL, WINNER = "original", "rsna-winner"
_IMAGES, _POSITIVE = 8, 2  # Each member's threshold makes two of the first eight images positive.
# timm starts a head with one output some 60 times as large as `kit train` does. It would magnify
# rounding until the members left FP16. A smaller one ranks the images alike, so no vote changes.
_HEAD_SCALE = 64
_LAYER_SCALE = 0.3  # timm starts a ConvNeXt's near 0, and a GPU multiplies zeros faster.
_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def build_reference_ensemble(folder: Path, paths: Sequence[str], name: str = ORIGINAL) -> None:
    """`name` may also be one timm network. A child builds it, so that its memory goes again."""
    call_in_child(_build, _described(folder, name), paths)


def _described(folder: Path, name: str) -> Ensemble:
    if name == WINNER:
        members = _members(["convnext_small"] * 4, channels=3, pool="max", **_IMAGENET)
        rules = Rules(combine="mean", breast="mean")
        return Ensemble(folder=folder, members=members, recipe=Recipe.preset(name), rules=rules)
    networks = ["efficientnet_b3"] * 5 + ["efficientnet_b4"] * 5 if name == ORIGINAL else [name]
    return Ensemble(folder=folder, members=_members(networks))


def _members(networks: Sequence[str], **keys: Any) -> tuple[Member, ...]:
    names = [f"{network.partition('.')[0]}_{fold}" for fold, network in enumerate(networks)]
    return tuple(
        Member(name=name, network=network, weights=f"{name}.safetensors", threshold=0.5, **keys)
        for name, network in zip(names, networks, strict=True)
    )


def _build(ensemble: Ensemble, paths: Sequence[str]) -> None:
    torch = import_torch()
    from safetensors.torch import save_file

    from kit.models.network import Scorer, create_network

    images = list(itertools.islice(_readable(paths, ensemble.recipe), _IMAGES))
    if not images:
        raise RunError("none of the images can be read")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batch = torch.from_numpy(np.stack(images)).to(device)
    members = []
    for fold, member in enumerate(ensemble.members):
        torch.manual_seed(fold)
        scorer = Scorer(member, create_network(member, ensemble.recipe)).to(device)
        with torch.no_grad():
            for name, values in scorer.named_parameters():
                if name.endswith(".gamma"):
                    values.fill_(_LAYER_SCALE)
            # With its initial statistics, a deep network gives every image the same score.
            torch.optim.swa_utils.update_bn([batch], scorer)
            scorer.network.get_classifier().weight /= _HEAD_SCALE
            ranked = scorer.eval()(batch).sort(descending=True).values
        save_file(scorer.network.cpu().state_dict(), ensemble.folder / member.weights)
        members.append(replace(member, threshold=ranked[: _POSITIVE + 1][-2:].mean().item()))
    replace(ensemble, members=tuple(members)).write()


def _readable(paths: Iterable[str], recipe: Recipe) -> Iterator[Any]:
    for path in paths:
        with contextlib.suppress(ImageError):
            yield prepare_image(path, recipe)
