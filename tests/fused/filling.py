"""Small networks and inputs under which no bias, scale or gate could be left out unnoticed."""

import copy
import functools

import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")


@functools.cache
def skeleton(name, channels=1):
    with torch.device("meta"):
        return timm.create_model(name, in_chans=channels)


def filled(*modules, gain=1.5):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*copy.deepcopy(modules)).to_empty(device="cpu")
    for name, tensor in layers.requires_grad_(False).eval().state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, gain * tensor[0].numel() ** -0.5)
        elif name.endswith(("running_var", "weight", "gamma")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.ndim:
            tensor.normal_(0, 0.5)
    return layers


def features(channels, height, width, images=2):
    """Each image has its own means, and so its own gates."""
    noise, means = torch.randn(images, channels, height, width), torch.randn(images, channels, 1, 1)
    return (noise + means).half().float()


def assert_agrees(actual, expected, what="", limit=0.005):
    assert actual.shape == expected.shape, what
    error = (actual.cpu() - expected).abs() / (expected.std() + expected.abs())
    assert error.max() < limit, what
