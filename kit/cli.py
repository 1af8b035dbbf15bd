"""The `kit` command. Its flags are made from the fields of the settings classes."""

import argparse
import dataclasses
import io
import shlex
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

from kit import api, demo
from kit.errors import InputError, KitError
from kit.fields import convert_field, nearest
from kit.preprocess.recipe import Recipe
from kit.settings import BenchSettings, PrepareSettings, Settings

_SHORT_NAMES = {"model_dir": "--models", "output_dir": "--out"}
_COMMANDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "infer": ("score a data folder into submission.csv", (Settings,)),
    "prepare": ("write model inputs to a folder, for training", (PrepareSettings, Recipe)),
    "bench": ("measure speed and memory on a data folder", (BenchSettings,)),
    "demo": ("write generated phantoms and toy models to a folder", ()),
    "doctor": ("try every decoder and runner, and say how to get the rest", ()),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0, with 2 for bad input, and with 1 for any other failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Ids may not fit the console's encoding.
    try:
        return _run(*_parse(arguments))
    except KitError as error:
        print(f"kit: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("kit: interrupted", file=sys.stderr)
        return 130


def _run(command: str, values: list[Any]) -> int:
    if command == "infer":
        api.infer(*values)
    elif command == "prepare":
        api.prepare(*values)
    elif command == "bench":
        from kit.benchmark import bench

        bench(*values)
    elif command == "demo":
        demo.write_demo(folder := values[0])
        score = ["kit", "infer", folder, "--models", folder / "models", "--out", folder / "results"]
        print(
            f"Wrote demo phantoms and toy models. Score them with:\n{shlex.join(map(str, score))}"
        )
    else:
        from kit.doctor import doctor

        return 0 if doctor() else 1
    return 0


def _parse(arguments: Sequence[str] | None) -> tuple[str, list[Any]]:
    parser = argparse.ArgumentParser(
        prog="kit", description="From mammography DICOMs to predictions. For research only."
    )
    parser.add_argument("--version", action="version", version=metadata.version("mammo-kit"))
    commands = parser.add_subparsers(dest="command", required=True)
    flags: dict[str, list[str]] = {}
    for name, (text, owners) in _COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        flags[name] = ["--help", *(flag for owner in owners for flag in _add_flags(command, owner))]
        if owners:
            command.add_argument("data", nargs="?", metavar="DATA", help="the same as --data-dir")
        elif name == "demo":
            command.add_argument("folder", type=Path, metavar="DIR")

    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = f"; did you mean {nearest(flag, flags[parsed.command])}?" * flag.startswith("-")
        raise InputError(f"unknown argument {flag}{hint}")
    if parsed.command == "demo":
        return "demo", [parsed.folder]
    given = vars(parsed)
    if given.get("data") is not None:
        if "data_dir" in given:
            raise InputError("give the data folder once: as DATA or as --data-dir")
        given["data_dir"] = given["data"]
    return parsed.command, [_build(owner, given) for owner in _COMMANDS[parsed.command][1]]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_flags(command: argparse.ArgumentParser, owner: type) -> list[str]:
    added = []
    for field in dataclasses.fields(owner):
        names = [name for name in (_SHORT_NAMES.get(field.name), _flag(field.name)) if name]
        text = field.metadata["help"] + f" (default: {field.default})" * (field.default != "")
        common: dict[str, Any] = {"dest": field.name, "default": argparse.SUPPRESS}
        if field.type is bool:
            command.add_argument(*names, nargs="?", const=True, metavar="BOOL", help=text, **common)
            names.append(_flag(f"no_{field.name}"))
            command.add_argument(names[-1], action="store_false", help="the opposite", **common)
        else:
            shape = "|".join(get_args(field.type)) or ("N" if field.type is int else "DIR")
            command.add_argument(*names, metavar=shape, help=text, **common)
        added += names
    return added


def _build(owner: type, given: dict[str, Any]) -> Any:
    fields = [field for field in dataclasses.fields(owner) if field.name in given]
    return owner(**{f.name: convert_field(owner, f, given[f.name], _flag(f.name)) for f in fields})
