import importlib
import sys
from contextlib import ExitStack, nullcontext
from unittest.mock import Mock

import pytest

import kit
from kit import pipeline
from kit.models.backends import python
from kit.models.backends import torch_gpu as runner
from kit.models.backends.fused.kernels import FusedKernels
from kit.models.backends.tensorrt import library
from kit.system.devices import Gpu
from tests.builders import SMALL, good_rows, write_data
from tests.fused import emulator

RECIPE = kit.Recipe(**SMALL)
KINDS = [
    "emulated",
    "emulated turing",
    pytest.param("real", marks=pytest.mark.gpu),
    pytest.param("real turing", marks=pytest.mark.gpu),
]


WITHOUT_EMULATED_TURING = pytest.mark.parametrize(
    "kernels", [kind for kind in KINDS if kind != "emulated turing"], indirect=True
)


@pytest.fixture(params=KINDS)
def kernels(request, monkeypatch):
    """The kernels, and the device of the tensors that they take."""
    torch, turing = pytest.importorskip("torch"), "turing" in request.param
    if "emulated" in request.param:
        monkeypatch.setitem(sys.modules, "cupy", emulator)
        return FusedKernels(Mock(), turing=turing), "cpu"
    if not turing and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card runs only the Turing variant")
    return FusedKernels(torch, turing=turing), "cuda"


@pytest.fixture
def poisoned_memory(monkeypatch):
    """A value that is read before it is written then shows."""
    torch = importlib.import_module("torch")
    empty = torch.Tensor.new_empty

    def poisoned(*arguments, **options):
        tensor = empty(*arguments, **options)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else 2**30)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


def replayed_in_python(self, forward, batch):
    torch = importlib.import_module("torch")
    output, half = forward(*batch), torch.is_autocast_enabled("cpu")

    def replay():
        with torch.autocast("cpu", torch.float16, enabled=half):
            output.copy_(forward(*batch))

    return replay, output


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def opened(request, monkeypatch, tmp_path):
    """Opens members with FUSED. Emulated, PyTorch has no streams and no graphs."""
    from tests.models.test_torch import load_members

    # With a backend of auto, an installed TensorRT would come first.
    monkeypatch.setattr(library, "installed", lambda: [])
    if request.param == "emulated":
        monkeypatch.setitem(sys.modules, "cupy", emulator)
        monkeypatch.setattr(runner, "_DEVICE", "cpu")
        monkeypatch.setattr(runner.TorchGpu, "_capture", replayed_in_python)
        cuda = Mock(stream=nullcontext, get_device_capability=lambda: (9, 0))
        monkeypatch.setattr(runner, "import_torch", lambda: WithCuda(cuda))
    settings = {"backend": "torch", "fused": True, "compile": False, "batch_size": 2}
    with ExitStack() as stack:
        yield lambda *members, **changes: load_members(
            stack, tmp_path, list(members), on_gpu=True, **settings | changes
        )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    cases = kit.read_cases(write_data(tmp_path_factory.mktemp("data"), good_rows(4)))
    return list(kit.prepare_images(kit.decode_images(cases, device="cpu"), RECIPE))


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def load_module(request, monkeypatch):
    torch = pytest.importorskip("torch")
    if request.param == "emulated":
        monkeypatch.setitem(sys.modules, "cupy", emulator)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
        monkeypatch.setattr(python, "_DEVICE", "cpu")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(pipeline, "visible_gpus", lambda: [Gpu("0", "Tesla T4")])
    return lambda module, **settings: kit.load_models({"m": module}, recipe=RECIPE, **settings)


class WithCuda:
    def __init__(self, cuda):
        self.cuda = cuda

    def __getattr__(self, name):
        return getattr(importlib.import_module("torch"), name)
