"""Enough of CuPy to run the fused kernels on PyTorch's CPU tensors. See emulator.h."""

import ctypes
import platform
from contextlib import nullcontext
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.emulated_cupy import compile_library

HEADER = Path(__file__).with_suffix(".h")
ASSEMBLY = resources.files("kit.models.backends.fused") / "cuda" / "0_assembly.cu"
# A misaligned load is harmless here and fatal on a GPU.
FLAGS = (
    *(
        "-mavx2",
        "-mf16c",
        "-mfma",
        "-fno-strict-aliasing",
        "-fcf-protection=none",
        "-fno-gnu-unique",
    ),
    *("-fsanitize=alignment,bounds", "-fno-sanitize-recover=all"),
)

cuda = SimpleNamespace(Stream=SimpleNamespace(from_external=nullcontext))


class RawModule:
    def __init__(self, code, options):
        self.code, self.options = code.replace(ASSEMBLY.read_text(), HEADER.read_text()), options

    def compile(self):
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            pytest.skip("the emulator needs x86-64 Linux")
        self.library = compile_library(self.code, *self.options, *FLAGS)
        self.library.launch.restype = ctypes.c_bool

    def get_function(self, name):
        def launch(grid, block, values):
            x, y, z = (*grid, 1, 1)[:3]
            assert x > 0 and 0 < y < 2**16 and 0 < z < 2**16 and block[0] % 32 == 0
            arguments = (ctypes.c_longlong * 16)(*map(int, values))
            assert self.library.launch(self.library[name], x, y, z, *block, arguments), "divergence"

        return launch
