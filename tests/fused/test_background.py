"""Skipping the background changes no value."""

import copy

import numpy as np
import pytest

import kit
from tests.fused.filling import assert_agrees, filled, skeleton, torch

from kit.models.backends.fused.background import Background  # isort: skip
from kit.models.backends.fused.network import Fusion

pytestmark = pytest.mark.usefixtures("poisoned_memory")


def shape_for(kernels):
    return (221, 200) if kernels[1] == "cpu" else (1680, 960)


def made_up(kind, shape):
    """Two images, from 0 to 1."""
    images, noise = torch.zeros(2, *shape), torch.rand(2, *shape) + 0.01
    height, width = shape
    if kind == "full":
        return noise
    if kind == "speckled":  # Single pixels, and each must reach every tile that it touches.
        return noise * (torch.rand(2, *shape) < 3 / (height * width) ** 0.9)
    if kind == "breasts":
        images[0, height // 4 : height // 2, : width // 4] = 1
        images[1, : height // 3, -width // 3 :] = 1
    if kind == "two greys":  # Flat is not enough: only one value is background.
        images[:, height // 2 :] = 0.5
        return images
    return images * noise


def run(kernels, monkeypatch, name, images, channels=1):
    """Compares skipping with not skipping, and with PyTorch. Returns the share of skipped tiles."""
    launch, device = kernels
    network = skeleton(name, channels)
    stages = network.blocks[:2] if device == "cpu" else network.blocks[:4]
    reference = filled(network.conv_stem, network.bn1, stages, gain=1)
    inputs = (images[:, None] - torch.linspace(0.2, 0.4, channels)[:, None, None]) * 3
    own, plans, plan = copy.deepcopy(reference).to(device), [], Background.plan
    monkeypatch.setattr(Background, "plan", lambda *a: plans.append(plan(*a)) or plans[-1])
    chain = Fusion(own).stand_ins(launch)[own, "forward"]
    skipping = chain(inputs.to(device))
    copies = torch.cat([each[..., 0].flatten() for each in plans])
    assert copies.sum() == len(copies)
    monkeypatch.setattr(Background, "of", lambda *_: None)
    whole = chain(inputs.to(device))
    assert torch.equal(skipping, whole)
    assert_agrees(skipping, reference(inputs), limit=0.02)
    return (copies == 0).float().mean().item()


@pytest.mark.parametrize(
    ("kind", "name", "channels", "least", "most"),
    [
        ("empty", "efficientnet_b0", 1, 0.5, 1),
        ("full", "efficientnet_b0", 1, 0, 0),
        ("speckled", "tf_efficientnet_b0", 1, 0.1, 0.99),
        ("breasts", "tf_efficientnet_b0", 3, 0.3, 0.99),
        ("two greys", "efficientnet_b0", 1, 0.15, 0.5),
    ],
)
def test_made_up_images(kernels, monkeypatch, kind, name, channels, least, most):
    torch.manual_seed(1)
    images = made_up(kind, shape_for(kernels))
    assert least <= run(kernels, monkeypatch, name, images, channels) <= most


def test_real_images(kernels, monkeypatch, mammograms):
    recipe = kit.Recipe(*shape_for(kernels))
    paths = mammograms[::4] if kernels[1] == "cpu" else mammograms
    images = torch.tensor(np.stack([kit.prepare_image(path, recipe) for path in paths])) / 255
    assert run(kernels, monkeypatch, "efficientnet_b0", images) > 0.05
