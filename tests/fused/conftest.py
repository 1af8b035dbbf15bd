import importlib

import pytest

from kit.models.backends.fused.launch import Launcher
from tests.fused import emulator

KINDS = [
    "emulated",
    "emulated turing",
    pytest.param("real", marks=pytest.mark.gpu),
    pytest.param("real turing", marks=pytest.mark.gpu),
]


@pytest.fixture(params=KINDS)
def kernels(request):
    """A launcher, and the device of the tensors that it takes."""
    torch, turing = pytest.importorskip("torch"), "turing" in request.param
    if "emulated" in request.param:
        return Launcher(emulator, None, turing=turing), "cpu"
    if not turing and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card runs only the Turing variant")
    cupy = importlib.import_module("cupy")
    return Launcher(cupy, torch.cuda.current_stream(), turing=turing), "cuda"
