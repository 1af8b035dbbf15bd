"""The demo: generated phantoms, and toy models that find the masses planted in them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kit.demo.phantoms import write_data
from kit.models.ensemble import FILE_NAME
from kit.system.errors import InputError
from kit.system.files import make_output_folder

NAME = "demo"
_MARKER = "DEMO.txt"

__all__ = ["NAME", "model_folder", "write_data", "write_demo"]


def write_demo(folder: Path) -> None:
    """Write a data folder, with the demo's model folder inside it as `models`."""
    from kit.demo.detectors import write_models

    taken = [
        name
        for name in ("test.csv", "truth.csv", "test_images", "models")
        if (folder / name).exists()
    ]
    if taken and not (folder / _MARKER).exists():
        raise InputError(f"{folder} already has {taken[0]}, and is not a demo; choose a new folder")
    make_output_folder(folder)
    (folder / _MARKER).write_text("Generated phantoms and toy models, written by kit demo.\n")
    write_data(folder)
    write_models(folder / "models")


@contextmanager
def model_folder(name: str) -> Iterator[Path]:
    """The folder that `name` stands for. No name, or the word demo, is the demo's models."""
    if name not in ("", NAME):
        yield Path(name).expanduser()
        return
    if name and Path(name, FILE_NAME).exists():
        raise InputError(
            f"{name!r} could mean the demo's models or the folder of that name; "
            f"write ./{name} for the folder"
        )
    from kit.demo.detectors import write_models

    with tempfile.TemporaryDirectory(prefix="kit-demo-") as folder:
        write_models(Path(folder))
        yield Path(folder)
