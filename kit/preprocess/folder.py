"""recipe.json, which says how the images in a prepared folder were made."""

import json
from dataclasses import asdict
from pathlib import Path

from kit.atomic import write_atomically
from kit.errors import InputError
from kit.fields import from_json
from kit.preprocess.recipe import Recipe

FORMAT = 1
FILE_NAME = "recipe.json"


def read_recipe(folder: Path) -> Recipe:
    path = folder / FILE_NAME
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path}: this release reads format {FORMAT} only")
    return from_json(Recipe, content.get("recipe"), f"{path}: recipe")


def claim_folder(folder: Path, recipe: Recipe) -> None:
    """Record the recipe, unless the folder already holds images that were made by another."""
    if (folder / FILE_NAME).exists():
        earlier = read_recipe(folder)
        if earlier != recipe and any(folder.glob(f"*/*.{earlier.image_format}")):
            changes = [
                f"{key} {old} and not {asdict(recipe)[key]}"
                for key, old in asdict(earlier).items()
                if old != asdict(recipe)[key]
            ]
            raise InputError(
                f"{folder} holds images of another recipe ({', '.join(changes)}); "
                "choose another output folder"
            )
    content = json.dumps({"format": FORMAT, "recipe": asdict(recipe)}, indent=2)
    write_atomically(folder / FILE_NAME, f"{content}\n".encode())
