"""How `auto` chooses among the runners that are ready. Each is a stand-in with a given time."""

import time
from contextlib import contextmanager

import numpy as np
import pytest

import kit
from kit.models import clock, opener
from kit.models.backends.fused import NothingToFuseError
from kit.models.backends.tensorrt import library
from kit.models.backends.tensorrt.provider import EngineProvider
from kit.models.ensemble_file import read_ensemble
from kit.models.opener import ONNX_GPU, TORCH_FUSED, TORCH_GPU, RunnerOpener
from kit.models.runners import open_models
from kit.system.devices import Gpu
from kit.system.errors import UnavailableError
from tests.builders import write_ensemble, write_onnx

TENSORRT = "tensorrt (GPU)"


class Machine:
    """`runners` has the seconds of each, or its error."""

    def __init__(self, folder):
        self.folder, self.card, self.has_engine = folder, "Tesla T4", True
        self.runners = {TENSORRT: 0.02, TORCH_FUSED: 0.001, TORCH_GPU: 0.04, ONNX_GPU: 0.04}
        self.opened, self.now = [], 0.0

    @contextmanager
    def open(self, runner, member):
        if isinstance(seconds := self.runners[runner], Exception):
            raise seconds
        self.opened.append(runner)

        def run(examples):
            self.now += seconds
            return np.full(len(examples), 0.5, np.float32)

        yield run, 2

    def load(self, **settings):
        """The runner of the two members, and the notes."""
        self.opened.clear()
        ensemble, settings = read_ensemble(self.folder), kit.Settings(**settings)
        with open_models(ensemble, settings, on_gpu=True, threads=1) as models:
            (runner,) = set(models.runners.values())
            return runner, models.notes


@pytest.fixture
def machine(tmp_path, monkeypatch):
    write_onnx(tmp_path / "m.onnx")
    (tmp_path / "m.pth").write_bytes(b"never read")
    member = {"threshold": 0.5, "onnx": "m.onnx", "weights": "m.pth", "network": "any"}
    machine = Machine(write_ensemble(tmp_path, [member | {"name": name} for name in "ab"]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(library, "installed", lambda: ["tensorrt"])
    monkeypatch.setattr(opener, "has_gpu_build", lambda: False)
    monkeypatch.setattr(clock, "visible_gpus", lambda: [Gpu("0", machine.card)])
    monkeypatch.setattr(time, "perf_counter", lambda: machine.now)
    monkeypatch.setattr(EngineProvider, "has_engine", lambda *_: machine.has_engine)
    monkeypatch.setattr(RunnerOpener, "open", machine.open)
    return machine


def test_the_fastest_is_kept_reported_and_remembered_for_the_card(machine):
    note = f"auto takes the fastest runner for a, b: {TORCH_FUSED} 0.5 ms, {TENSORRT} 10 ms"
    assert machine.load() == (TORCH_FUSED, [note])
    assert machine.opened == [TENSORRT, TORCH_FUSED, TORCH_FUSED, TORCH_FUSED]
    machine.runners[TENSORRT] = 0.0001
    assert machine.load() == (TORCH_FUSED, [note]) and len(machine.opened) == 2
    machine.card = "NVIDIA L4"
    assert machine.load()[0] == TENSORRT


def test_nothing_is_built_or_compiled_to_be_compared(machine, monkeypatch):
    machine.has_engine = False
    assert machine.load() == (TORCH_FUSED, []) and machine.opened == [TORCH_FUSED] * 2
    machine.runners[TORCH_FUSED] = NothingToFuseError()
    monkeypatch.setattr(opener, "has_gpu_build", lambda: True)
    assert machine.load() == (TENSORRT, []) and machine.opened == [TENSORRT] * 2


def test_uncompiled_pytorch_and_onnx_runtime_take_part(machine, monkeypatch):
    monkeypatch.setattr(opener, "has_gpu_build", lambda: True)
    machine.runners |= {TORCH_FUSED: NothingToFuseError(), ONNX_GPU: 0.01}
    runner, (note,) = machine.load(compile=False)
    assert runner == ONNX_GPU and note.endswith(f"5 ms, {TENSORRT} 10 ms, {TORCH_GPU} 20 ms")


def test_a_failure_is_not_remembered(machine):
    machine.runners[TORCH_FUSED] = UnavailableError("no CuPy")
    assert machine.load()[0] == TENSORRT
    machine.runners[TORCH_FUSED] = 0.001
    assert machine.load()[0] == TORCH_FUSED


def test_a_named_backend_is_not_timed(machine):
    assert machine.load(backend="tensorrt") == (TENSORRT, []) and len(machine.opened) == 2


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}', '{"format": 1, "milliseconds": 3}'])
def test_a_file_that_cannot_be_read_is_replaced(machine, content):
    first = machine.load()
    (path,) = machine.folder.glob("cache/mammo-kit/runners/*.json")
    path.write_text(content)
    assert machine.load() == first and TENSORRT in machine.opened
    assert machine.load() == first and TENSORRT not in machine.opened
