"""Each layer against PyTorch in float32 on the CPU."""

import copy
import functools

import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from kit.models.backends.fused.layers import (  # noqa: E402
    Block,
    Head,
    Stem,
)

# Only a stride of 2 is padded differently in a tf_ network.
NETWORKS = [*(f"efficientnet_b{n}" for n in range(6)), "tf_efficientnet_b0"]


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """A value that is read before it is written then shows."""
    empty = torch.Tensor.new_empty

    def poisoned(*arguments, **options):
        tensor = empty(*arguments, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@functools.cache
def skeleton(name, channels=1):
    with torch.device("meta"):
        return timm.create_model(name, in_chans=channels)


def every_shape():
    found = {}
    for name in NETWORKS:
        for block in (block for stage in skeleton(name).blocks for block in stage):
            conv = block.conv_dw
            last = getattr(block, "conv_pwl", block.conv_pw)
            shape = inputs_of(block), conv.out_channels, last.out_channels
            found.setdefault((*shape, conv.kernel_size, conv.stride, type(conv)), block)
    return found


def inputs_of(block):
    return block.conv_pw.in_channels


def filled(*modules):
    """With weights under which no bias, scale or gate could be left out unnoticed."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*copy.deepcopy(modules)).to_empty(device="cpu")
    for name, tensor in layers.requires_grad_(False).eval().state_dict().items():
        if tensor.ndim == 4:
            tensor.normal_(0, 1.5 * tensor[0].numel() ** -0.5)
        elif name.endswith(("running_var", "weight")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.ndim:
            tensor.normal_(0, 0.5)
    return layers


def features(channels, height, width, images=2):
    """Each image has its own means, and so its own gates."""
    noise, means = torch.randn(images, height, width, channels), torch.randn(images, 1, 1, channels)
    return (noise + means).half()


def assert_agrees(actual, expected, what=""):
    error = (actual.cpu().permute(0, 3, 1, 2) - expected).abs() / (expected.std() + expected.abs())
    assert error.max() < 0.005, what


def test_every_shape_of_block(kernels):
    launch, device = kernels
    shapes = every_shape()
    assert len(shapes) > 50
    for shape, block in shapes.items():
        channels = inputs_of(block)
        # Emulation is slow, so there only narrow blocks get several tiles.
        sizes = [(3, 2)] if device == "cpu" else [(1, 1), (3, 2), (37, 50), (64, 33)]
        if channels <= 24 or not hasattr(block, "conv_pwl"):
            sizes += [(19, 22), (18, 17)]
        reference = filled(block)
        fused = Block(launch, copy.deepcopy(reference)[0].to(device))
        for size in sizes:
            inputs = features(channels, *size)
            expected = reference(inputs.permute(0, 3, 1, 2).float())
            assert_agrees(fused(inputs.to(device)), expected, (shape, size))


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("efficientnet_b0", [0.0], [1.0]),
        ("tf_efficientnet_b3", [0.2], [0.3]),
        ("efficientnet_b4", [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]),
    ],
)
def test_the_stem_pads_after_normalising(kernels, name, mean, std):
    launch, device = kernels
    network = skeleton(name, len(mean))
    reference = filled(network.conv_stem, network.bn1)
    mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (mean, std))
    fused = Stem(launch, *copy.deepcopy(reference).to(device), mean.to(device), std.to(device))
    for size in (33, 270), (32, 35):
        images = torch.randint(256, (2, *size), dtype=torch.uint8)
        assert_agrees(fused(images.to(device)), reference((images[:, None] / 255 - mean) / std))


def test_the_head(kernels):
    launch, device = kernels
    network = skeleton("efficientnet_b2")
    reference, inputs = filled(network.conv_head, network.bn2), features(352, 13, 11)
    fused = Head(launch, *copy.deepcopy(reference).to(device))
    assert_agrees(fused(inputs.to(device)), reference(inputs.permute(0, 3, 1, 2).float()))


def test_an_overflow_reaches_the_output_of_its_own_image_alone(kernels):
    launch, device = kernels
    block = filled(skeleton("efficientnet_b0").blocks[1][0])[0]
    fused, inputs = Block(launch, block.to(device)), features(16, 9, 9, images=3).to(device)
    before = fused(inputs)
    inputs[1, 4, 4] = 60000
    after = fused(inputs)
    assert not after[1].isfinite().all() and torch.equal(after[::2], before[::2])
