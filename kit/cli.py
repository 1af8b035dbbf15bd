"""The `kit` command. Its flags are made from the fields of the settings classes."""

import argparse
import dataclasses
import io
import shlex
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, get_args, get_origin

from kit import api, demo
from kit.errors import InputError, KitError
from kit.fields import convert_field, nearest, without_none
from kit.inference.rescoring import RescoreSettings, rescore
from kit.models.pack.folder import pack
from kit.models.pack.settings import PackSettings
from kit.models.rules import RuleChanges
from kit.models.tensorrt.ahead import EngineSettings
from kit.preprocess.recipe import Recipe
from kit.settings import BenchSettings, PrepareSettings, Settings

_SHORT_NAMES = {"model_dir": "--models", "output_dir": "--out", "thresholds": "--threshold"}
_COMMANDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "infer": ("score a data folder into submission.csv", (Settings,)),
    "prepare": ("write model inputs to a folder, for training", (PrepareSettings, Recipe)),
    "pack": ("make a model folder from your models", (PackSettings, Recipe, RuleChanges)),
    "engines": ("build TensorRT engines ahead of time", (EngineSettings,)),
    "rescore": ("apply other rules to a finished run's scores", (RescoreSettings, RuleChanges)),
    "bench": ("measure speed and memory on a data folder", (BenchSettings,)),
    "demo": ("write generated phantoms and toy models to a folder", ()),
    "doctor": ("try every decoder and runner, and say how to get the rest", ()),
}
# The field that a command also takes with no flag, and what its help calls it.
_POSITIONAL = dict.fromkeys(("infer", "prepare", "bench"), ("data_dir", "DATA")) | {
    "pack": ("sources", "FILE"),
    "engines": ("model_dir", "MODELS"),
    "rescore": ("run_dir", "RUN"),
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
    elif command == "pack":
        pack(*values)
    elif command == "engines":
        api.build_engines(*values)
    elif command == "rescore":
        rescore(*values)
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
            field, shown = _POSITIONAL[name]
            count, same = "*" if name == "pack" else "?", f"the same as {_flag(field)}"
            command.add_argument("first", nargs=count, metavar=shown, help=same)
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
    if given.get("first") not in (None, []):
        field, shown = _POSITIONAL[parsed.command]
        if field in given:
            raise InputError(f"give {shown} once: with {_flag(field)} or without")
        given[field] = given["first"]
    values = []
    for owner in _COMMANDS[parsed.command][1]:
        keys = _converted(owner, given)
        # Packing must know which keys of a recipe were given, and which were left out.
        values.append(keys if (parsed.command, owner) == ("pack", Recipe) else owner(**keys))
    return parsed.command, values


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_flags(command: argparse.ArgumentParser, owner: type) -> list[str]:
    added = []
    for field in dataclasses.fields(owner):
        names = [name for name in (_SHORT_NAMES.get(field.name), _flag(field.name)) if name]
        has_default = field.default not in ("", None, ())
        text = field.metadata["help"] + f" (default: {field.default})" * has_default
        common: dict[str, Any] = {"dest": field.name, "default": argparse.SUPPRESS}
        kind = without_none(field.type)
        if kind is bool:
            command.add_argument(*names, nargs="?", const=True, metavar="BOOL", help=text, **common)
            names.append(_flag(f"no_{field.name}"))
            command.add_argument(names[-1], action="store_false", help="the opposite", **common)
        elif get_origin(kind) is tuple:
            shape = _shape(field.name, get_args(kind)[0])
            common |= {"nargs": "+", "action": "extend"}
            command.add_argument(*names, metavar=shape, help=text, **common)
        else:
            command.add_argument(*names, metavar=_shape(field.name, kind), help=text, **common)
        added += names
    return added


def _shape(name: str, kind: Any) -> str:
    if kind is str:
        paths = {"prepared": "DIR", "boxes": "FILE", "sources": "FILE"}
        return "DIR" if name.endswith("_dir") else paths.get(name, "NAME")
    return "|".join(get_args(kind)) or ("N" if kind is int else "X")


def _converted(owner: type, given: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for field in (field for field in dataclasses.fields(owner) if field.name in given):
        value = given[field.name]
        if field.type == tuple[float, ...]:  # So that commas work as well as spaces.
            value = " ".join(value)
        values[field.name] = convert_field(owner, field, value, _flag(field.name))
    return values
