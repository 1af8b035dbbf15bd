"""Enough of CuPy to run the real kernels with no GPU: g++ compiles them, threads run in turn."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from filelock import FileLock

stack = np.stack
arange, where, count_nonzero = np.arange, np.where, np.count_nonzero
array = asnumpy = np.array
get_default_memory_pool = get_default_pinned_memory_pool = Mock()
cumsum = np.cumsum

BUILT = Path(__file__).parent.parent / "build" / "emulated-kernels"
SANITIZERS = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
PRELUDE = """
#include <algorithm>
#include <cmath>
using std::abs; using std::max; using std::min;
#define __device__
#define __global__
#define __shared__ static thread_local
#define __forceinline__ inline
#define __launch_bounds__(...)
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
template <typename T> static T __ldg(const T* place) { return *place; }
static int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
static int __ffs(unsigned x) { return __builtin_ffs(x); }
static unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
static int __popc(unsigned x) { return __builtin_popcount(x); }
static unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
static thread_local struct { int x; } blockIdx, blockDim, threadIdx;
static void atomicAdd(unsigned* target, unsigned value) { *target += value; }
static void atomicMax(unsigned* target, unsigned value) { *target = max(*target, value); }
"""
LAUNCHER = """
extern "C" void launch_{name}(int grid_size, int block_size, {parameters}) {{
  blockDim.x = block_size;
  for (blockIdx.x = 0; blockIdx.x < grid_size; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < block_size; threadIdx.x++) {name}({arguments});
}}
"""


class Array(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def set(self, values):
        assert (self.shape, self.dtype) == (values.shape, values.dtype)
        self[...] = values


def empty(shape, dtype):
    return np.empty(shape, dtype).view(Array)


def zeros(shape, dtype):
    return np.zeros(shape, dtype).view(Array)


def ascontiguousarray(values):
    return np.ascontiguousarray(values).view(Array)


def asarray(values, blocking=False):
    return np.asarray(values).view(Array)


class Stream(contextlib.nullcontext):
    ptr = 0
    mem_info = 2**34, 2**34  # as a Device

    def __init__(self, **options):
        super().__init__(self)

    def record(self, stream):
        pass

    def synchronize(self):
        pass


class Memory:
    def __init__(self, size):
        self._bytes = empty(size, np.uint8)
        self.ptr, self.size = self._bytes.data.ptr, size


cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=Stream,
    Device=Stream,
    Event=Stream,
    Memory=Memory,
    MemoryHook=contextlib.nullcontext,
    alloc_pinned_memory=bytearray,
)


@functools.cache
def build(code):
    launchers = [
        LAUNCHER.format(
            name=name,
            parameters=parameters,
            arguments=", ".join(part.split()[-1] for part in parameters.split(",")),
        )
        for name, parameters in re.findall(
            r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(([^)]*)\)", code
        )
    ]
    return compile_library(PRELUDE + code + "".join(launchers), "-ffp-contract=off")


def compile_library(source, *options):
    if not shutil.which("g++"):
        pytest.skip("no g++")
    if os.environ.get("KIT_SANITIZE"):
        options += SANITIZERS
    flags = ["-O2", "-shared", "-fPIC", "-fno-strict-aliasing", *options, "-xc++", "-"]
    digest = hashlib.sha256(f"{flags}{source}".encode()).hexdigest()
    library = BUILT / f"{digest}.so"  # Workers are new processes, and would each compile it again.
    BUILT.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            partial = library.with_suffix(".partial")
            plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            command = ["g++", *flags, "-o", partial]
            subprocess.run(command, input=source, text=True, check=True, env=plain)
            partial.rename(library)
    return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, code, options):
        self.code = code

    def compile(self):
        self.library = build(self.code)

    def get_function(self, name):
        def launch(grid, block, values):
            arguments = [
                int(value) if type(value) is np.int32 else ctypes.c_void_p(value.ctypes.data)
                for value in values
            ]
            self.library[f"launch_{name}"](*grid, *block, *arguments)

        return launch
