"""Compiling and launching the CUDA kernels in a package's `cuda` folder.

Every kernel takes its thread count first, and all its scalars are `int`. None uses shared
memory or a barrier, so the tests can also run them as plain C++ where there is no GPU.
"""

from importlib import resources
from typing import Any

import numpy as np

OPTIONS = ("--std=c++17", "--fmad=false")
_BLOCK = 128


def source(package: str) -> str:
    files = sorted((resources.files(package) / "cuda").iterdir(), key=lambda file: file.name)
    return "\n".join(file.read_text("utf-8") for file in files if file.name.endswith(".cu"))


class Kernels:
    def __init__(self, cupy: Any, package: str) -> None:
        self._module = cupy.RawModule(code=source(package), options=OPTIONS)
        self._module.compile()
        self._functions: dict[str, Any] = {}

    def launch(self, name: str, threads: int, *arguments: Any) -> None:
        """Queue a kernel on the current stream."""
        if name not in self._functions:
            self._functions[name] = self._module.get_function(name)
        values = tuple(
            np.int32(value) if isinstance(value, int) else value for value in (threads, *arguments)
        )
        self._functions[name]((-(-threads // _BLOCK),), (_BLOCK,), values)
