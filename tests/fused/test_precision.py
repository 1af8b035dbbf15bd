"""Networks that FP16 really moves: fused, under autocast, and as a user's own module."""

import numpy as np
import pytest

import kit
from kit.models.opener import TORCH_FUSED, TORCH_GPU
from kit.models.probe import probe_image
from tests.fused.conftest import RECIPE
from tests.models.test_torch import save_file, timm, torch


def magnifying(name, inputs, gain):
    """A network, and its float32 scores. `gain` magnifies its rounding, and changes no score.

    The probe's score is so near 0 that it shows no error.
    """
    images = [probe_image(RECIPE), *(image for batch in inputs for image in batch.pixels)]
    pixels = torch.tensor(np.stack(images))[:, None] / 255
    torch.manual_seed(0)
    network = timm.create_model(name, in_chans=1, num_classes=1).requires_grad_(False)
    torch.optim.swa_utils.update_bn([pixels], network)
    features = network.eval().forward_head(network.forward_features(pixels), pre_logits=True)
    logits = torch.linspace(-1, 1, len(images))
    logits[0] = -30 if gain else 0
    weight, inverse = gain * torch.randn(features.shape[1]), features.pinverse()
    head = network.get_classifier()
    head.weight[:], head.bias[:] = weight + inverse @ (logits - features @ weight), 0
    return network, network(pixels[1:]).sigmoid().flatten().numpy()


@pytest.mark.parametrize(
    ("name", "runner"),
    [
        pytest.param("efficientnet_b0", TORCH_FUSED, marks=pytest.mark.slow),
        ("test_resnet", TORCH_GPU),
    ],
)
def test_a_member_moves_to_float32(opened, tmp_path, inputs, name, runner):
    network, expected = magnifying(name, inputs, gain=10)
    save_file(network.state_dict(), tmp_path / "m.safetensors")
    entry = {"name": "m", "threshold": 0.5, "weights": "m.safetensors", "network": name}
    models = opened(entry, backend="auto")
    assert models.runners == {"m": runner}
    np.testing.assert_allclose(kit.score_images(inputs, models).m, expected, atol=0.002)
    assert models.runners == {"m": "torch float32 (GPU)"}
    assert models.notes[-1].startswith(f"m moved to torch float32 (GPU) from {runner}")


@pytest.mark.parametrize(
    ("gain", "backend", "runner", "limits", "note"),
    [
        (0, "auto", "module (GPU)", (1e-6, 0.005), ""),
        (30, "auto", "module float32 (GPU)", (0, 0.002), "m moved to"),
        (30, "torch", "module (GPU)", (0.005, 1), "m stays in module (GPU), although"),
    ],
)
def test_a_module_of_ones_own(load_module, inputs, gain, backend, runner, limits, note):
    network, expected = magnifying("test_resnet", inputs, gain)
    models = load_module(torch.nn.Sequential(network, torch.nn.Sigmoid()), backend=backend)
    assert limits[0] <= abs(kit.score_images(inputs, models).m - expected).max() < limits[1]
    assert models.runners == {"m": runner}
    assert [each[: len(note)] for each in models.notes] == ([note] if note else [])


class SeesTf32(torch.nn.Module):
    def forward(self, images):
        return images.new_full((len(images),), float(torch.backends.cudnn.allow_tf32))


def test_a_module_in_float32_gets_no_tf32(load_module, inputs):
    assert torch.backends.cudnn.allow_tf32
    assert set(kit.score_images(inputs, load_module(SeesTf32(), precision="fp32")).m) == {0}
    assert torch.backends.cudnn.allow_tf32


class NeedsAutocast(torch.nn.Conv2d):
    def forward(self, images):
        return super().forward(images.half()).mean((1, 2, 3)).sigmoid()


@pytest.mark.parametrize(
    ("dtype", "reason"),
    [(torch.float32, "fails without autocast"), (torch.float16, "weights of 16 bits")],
)
def test_a_module_with_no_float32_form(load_module, inputs, dtype, reason):
    models = load_module(NeedsAutocast(1, 1, 1, dtype=dtype))
    assert set(kit.score_images(inputs, models).status) == {"scored"}
    (note,) = models.notes
    assert "not checked against float32" in note and reason in note
