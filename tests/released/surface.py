"""A description of the public surface: names, signatures, flags and notebook parameters."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import runpy
import sys
import warnings
from unittest import mock

EXPORTING = ("kit", "kit.train")
# The docs or the notebooks show these modules, so all that they define in public counts.
SHOWN = ("kit.metrics", "kit.notebook", "kit.train.display", "kit.train.segment.display")
SINGLE_NAMES = ("kit.preprocess.cpu:preprocess", "kit.cli:main")
COMMANDS = (
    *("infer", "prepare", "train", "evaluate", "predict", "export"),
    *("pack", "engines", "rescore", "bench", "demo", "doctor"),
)
PROGRAMS = (
    "-m kit",
    *(f"-m kit {command}" for command in COMMANDS),
    "-m kit.benchmark.soak",
    "-m kit.explore.benchmark",
    "build_offline_bundle.py",
)


def describe_release(checkout):
    names = [*SINGLE_NAMES]
    for module in map(importlib.import_module, EXPORTING):
        names += [f"{module.__name__}:{name}" for name in module.__all__]
    for module in map(importlib.import_module, SHOWN):
        for name, value in vars(module).items():
            if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__:
                names.append(f"{module.__name__}:{name}")
    script = (checkout / "build_offline_bundle.py").read_text()
    imports = re.findall(r"from (kit\S*) import (.*)", script)
    notebooks = [checkout / "infer.ipynb", *sorted(checkout.glob("notebooks/*.ipynb"))]
    return {
        "exports": {name: importlib.import_module(name).__all__ for name in EXPORTING},
        "names": {name: describe_name(name) for name in names},
        "bundle script": {module: listed.split(", ") for module, listed in imports},
        "programs": {program: describe_program(program, checkout) for program in PROGRAMS},
        "notebooks": {str(p.relative_to(checkout)): notebook_parameters(p) for p in notebooks},
    }


def describe_name(dotted):
    module, name = dotted.split(":")
    value = getattr(importlib.import_module(module), name)
    if inspect.ismodule(value):
        return {"module": True}
    if inspect.isclass(value) and issubclass(value, Exception):
        return {"exception": True}
    description = describe_signature(value)
    if inspect.isclass(value):
        description["attributes"] = attributes(value)
        methods = inspect.getmembers(value, inspect.isroutine)
        description["methods"] = {n: describe_signature(m) for n, m in methods if n[0] != "_"}
    if dataclasses.is_dataclass(value):
        description["fields"] = {"at least": [field.name for field in dataclasses.fields(value)]}
    return description


def describe_signature(function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in named if p.kind != p.KEYWORD_ONLY]
    return {
        "positions": {name: position for position, name in enumerate(positional)},
        "keywords": {"at least": [p.name for p in named if p.kind != p.POSITIONAL_ONLY]},
        "variadic": {"at least": [p.kind.name for p in parameters if p not in named]},
        "required": {"at most": [p.name for p in named if p.default is p.empty]},
        "defaults": {p.name: _plain(p.default) for p in named if p.default is not p.empty},
    }


def _plain(default):
    if default is None or isinstance(default, str | int | float | tuple):
        return repr(default)
    return "an object"


def attributes(value):
    return {"at least": [name for name in dir(value) if not name.startswith("_")]}


def describe_program(program, checkout):
    """From its help: the flags, and the words that each flag with a choice takes."""
    words, text = program.split(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["program", *words[2:], "--help"]),
        contextlib.redirect_stdout(text),
        contextlib.suppress(SystemExit),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # Already imported.
    ):
        if words[0] == "-m":
            runpy.run_module(words[1], run_name="__main__")
        else:
            runpy.run_path(str(checkout / program), run_name="__main__")
    flags, choices = [], {}
    for spellings in re.findall(r"^  (-\S+(?: \S+)*)", text.getvalue(), re.MULTILINE):
        found = re.findall(r"(?<!\S)--[a-z][\w-]*", spellings)
        flags += found
        if choice := re.search(r"[\w-]+(\|[\w-]+)+", spellings):
            choices[found[-1]] = {"at least": choice[0].split("|")}
    return {"flags": {"at least": flags}, "choices": choices}


def code_cells(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def has_parameters(cell):
    return "parameters" in cell["metadata"].get("tags", [])


def notebook_parameters(path):
    (cell,) = filter(has_parameters, code_cells(path))
    exec("".join(cell["source"]), values := {})
    return {name: repr(value) for name, value in values.items() if name.isupper()}
