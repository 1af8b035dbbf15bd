"""Reading the config of a classification."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit.results.training_files import beside
from kit.system.errors import InputError
from kit.train.config import Config
from kit.train.toml_file import PATCH_TASKS, build_config, read_content, refuse_keys

_ONLY_FOR = {
    "mammography": (
        "data.positive",
        "data.views",
        "data.boxes",
        "model.channels",
        "train.positive_share",
    ),
    "multilabel": ("data.channels", "data.classes"),
}


def read_config(path: Path, changes: Sequence[str] = ()) -> Config:
    content = read_content(path, changes)
    if content["task"] in PATCH_TASKS:
        raise InputError(f"{path} is for {content['task']}, and this needs a classification")
    config = build_config(Config, content, str(path))
    _check(config, content, path)
    paths = {key: beside(path, getattr(config.data, key)) for key in ("table", "images", "boxes")}
    return replace(
        config,
        data=replace(config.data, **paths),  # type: ignore[arg-type]
        model=replace(config.model, weights=beside(path, config.model.weights)),
    )


def _check(config: Config, given: dict[str, Any], path: Path) -> None:
    for task, names in _ONLY_FOR.items():
        if task != config.task:
            refuse_keys(names, given, task, path)
    if config.task == "multilabel":
        for key in ("channels", "classes"):
            values = [value.casefold() for value in getattr(config.data, key)]
            if not values or len({*values}) < len(values):
                raise InputError(f"{path}: multilabel needs data.{key}, each of them once")
        if others := config.recipe.keys() - {"height", "width"}:
            raise InputError(f"{path}: multilabel takes only height and width, not {min(others)}")
    if (config.export.combine, config.export.breast) == ("vote", "mean"):
        raise InputError(f'{path}: export.breast = "mean" needs combine = "mean"')
