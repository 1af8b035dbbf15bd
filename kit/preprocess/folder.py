"""Recipes on disk: a prepared folder's recipe.json, and a saved file of the same format."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kit.preprocess.recipe import Recipe
from kit.settings.fields import from_json
from kit.system.errors import InputError
from kit.system.files import make_output_folder, write_atomically

FORMAT = 1
FILE_NAME = "recipe.json"


def read_recipe(source: Path) -> Recipe:
    """From a file, or from a prepared folder."""
    path = source / FILE_NAME if source.is_dir() else source
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path}: this release reads format {FORMAT} only")
    if content.keys() != {"format", "recipe"}:
        raise InputError(f"{path} is not a saved recipe, which has only the keys format and recipe")
    return from_json(Recipe, content["recipe"], f"{path}: recipe")


def agreed_recipe(source: Path, keys: Mapping[str, Any]) -> Recipe:
    """The recipe that `source` records, unless one of `keys` contradicts it."""
    recorded = read_recipe(source)
    wanted = from_json(Recipe, asdict(recorded) | dict(keys), "recipe")
    if differences := wanted.differences(recorded):
        key, (given, value) = next(iter(differences.items()))
        has = "was prepared with" if source.is_dir() else "has"
        raise InputError(f"recipe.{key} is {given}, but {source} {has} {value}")
    return recorded


def claim_folder(folder: Path, recipe: Recipe) -> None:
    """Record the recipe, unless the folder already holds images that were made by another."""
    if (folder / FILE_NAME).exists():
        earlier = read_recipe(folder)
        if earlier != recipe and any(folder.glob(f"*/*.{earlier.image_format}")):
            changes = [
                f"{key} {old} and not {new}"
                for key, (old, new) in earlier.differences(recipe).items()
            ]
            raise InputError(
                f"{folder} holds images of another recipe ({', '.join(changes)}); "
                "choose another output folder"
            )
    _write(folder / FILE_NAME, recipe)


def save_recipe(path: Path, recipe: Recipe) -> None:
    """It replaces an earlier saved recipe, but no other file."""
    if path.name.lower() == FILE_NAME:
        raise InputError(f"{FILE_NAME} marks a folder as prepared; choose another name")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if path.exists():
        try:
            read_recipe(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a recipe; choose another name") from error
    make_output_folder(path.parent)
    _write(path, recipe)


def _write(path: Path, recipe: Recipe) -> None:
    content = json.dumps({"format": FORMAT, "recipe": asdict(recipe)}, indent=2)
    try:
        write_atomically(path, f"{content}\n".encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
