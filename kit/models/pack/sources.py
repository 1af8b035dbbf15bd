"""The files given to `kit pack`: what kind each is, and which member it becomes."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from kit.models.member import Member
from kit.models.pack.settings import PackSettings
from kit.system.errors import InputError

_KINDS = {
    **dict.fromkeys((".safetensors", ".pth", ".ckpt", ".pt", ".bin", ".tar"), "weights"),
    **{".pt2": "program", ".onnx": "onnx"},
    **dict.fromkeys((".engine", ".eng", ".plan", ".trt"), "engine"),
}


@dataclass(frozen=True)
class PackSource:
    files: dict[str, Path]
    """By the key of ensemble.json that each will have."""
    member: Member
    """As far as it is known before any file is read."""


def plan_sources(settings: PackSettings) -> list[PackSource]:
    groups = _grouped([Path(name).expanduser() for name in settings.sources])
    names = _names(groups, settings.names)
    checkpoints = sum("weights" in files for files in groups)
    if checkpoints and not settings.network:
        raise InputError("a checkpoint needs --network, its timm name, such as efficientnet_b3")
    if settings.network and (not checkpoints or len(settings.network) not in (1, checkpoints)):
        raise InputError(
            f"network has {len(settings.network)} name(s) for {checkpoints} checkpoint(s)"
        )
    networks, sources = iter(settings.network * checkpoints), []
    for name, files in zip(names, groups, strict=True):
        stem = re.sub(r"[^\w.-]+", "_", name).lstrip(".")
        targets = {"onnx": f"{stem}.onnx"} if files.keys() != {"engine"} else {}
        for key, suffix in (("weights", "safetensors"), ("program", "pt2"), ("engine", "engine")):
            if key in files:
                targets[key] = f"{stem}.{suffix}"
        network = next(networks) if "weights" in files else ""
        member = Member(name=name, network=network, **targets)  # type: ignore[arg-type]
        sources.append(
            PackSource(files, replace(member, pool=settings.pool) if network else member)
        )
    return sources


def _grouped(paths: list[Path]) -> list[dict[str, Path]]:
    """An engine joins the model that has its name. Every other file is a member of its own."""
    if not paths:
        raise InputError("name the files to pack, such as kit pack fold0.pth fold1.pth")
    groups: dict[Path, dict[str, Path]] = {}
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        if (kind := _KINDS.get(path.suffix.lower())) is None:
            raise InputError(f"{path} is not a kind of model that is known: {', '.join(_KINDS)}")
        group = groups.setdefault(path.absolute().with_suffix(""), {})
        others = [other for key, other in group.items() if (key == "engine") == (kind == "engine")]
        if others:
            raise InputError(
                f"{others[0]} and {path} look like one model, which would count twice; give one. "
                "A checkpoint or program is best, as its ONNX graph is made for you"
            )
        group[kind] = path
    return list(groups.values())


def _names(groups: list[dict[str, Path]], given: tuple[str, ...]) -> list[str]:
    if given and len(given) != len(groups):
        raise InputError(f"names has {len(given)} values for {len(groups)} member(s)")
    paths = [next(iter(files.values())).absolute() for files in groups]
    stems = [path.stem.removesuffix(".pth") for path in paths]
    counts = Counter(stems)  # Folds are often fold0/best.pth, fold1/best.pth and so on.
    found = [
        f"{p.parent.name}_{s}" if counts[s] > 1 else s for p, s in zip(paths, stems, strict=True)
    ]
    return list(given or found)
