import importlib

import pytest

from kit.models.backends.fused.kernels import FusedKernels
from tests.fused import emulator

KINDS = [
    "emulated",
    "emulated turing",
    pytest.param("real", marks=pytest.mark.gpu),
    pytest.param("real turing", marks=pytest.mark.gpu),
]


@pytest.fixture(params=KINDS)
def kernels(request):
    """The kernels, and the device of the tensors that they take."""
    torch, turing = pytest.importorskip("torch"), "turing" in request.param
    if "emulated" in request.param:
        return FusedKernels(emulator, None, turing=turing), "cpu"
    if not turing and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card runs only the Turing variant")
    cupy = importlib.import_module("cupy")
    return FusedKernels(cupy, torch.cuda.current_stream(), turing=turing), "cuda"
