"""Each layer against PyTorch in float32 on the CPU."""

import copy
from unittest.mock import Mock

import pytest

from tests.fused.filling import assert_agrees, features, filled, skeleton, torch

from kit.models.backends.fused.chain import Chain  # isort: skip
from kit.models.backends.fused.convnext import ConvNeXtBlock, LayerNorm
from kit.models.backends.fused.convolutions import Convolution, Patches, Stem
from kit.models.backends.fused.efficientnet import ConvolutionBlock, EdgeBlock, InvertedBlock
from kit.models.backends.fused.excitation import Excitation

pytestmark = pytest.mark.usefixtures("poisoned_memory")

# Only a stride of 2 is padded differently in a tf_ network.
EFFICIENTNETS = [*(f"efficientnet_b{n}" for n in range(6)), "tf_efficientnet_b0"]
EFFICIENTNETS += ["efficientnetv2_s", "tf_efficientnetv2_s", "tf_efficientnetv2_m"]
CONVNEXTS = ["convnext_small", "convnext_base", "convnextv2_tiny", "convnextv2_base"]
CONVNEXTS += ["convnext_pico"]  # Its products are 1x1 convolutions.


def compare(kernels, layer, modules, sizes, what=""):
    launch, device = kernels
    reference = filled(*modules)
    assert layer.takes(*reference), what
    with torch.no_grad():
        fused = layer(launch, *copy.deepcopy(reference).to(device))
    for size in sizes:
        inputs = features(fused.channels, *size)
        assert_agrees(Chain([fused])(inputs.to(device)), reference(inputs), (what, size))


def sizes_for(kernels, *, narrow):
    """Emulation is slow, so there only narrow blocks get several tiles."""
    sizes = [(3, 2)] if kernels[1] == "cpu" else [(1, 1), (3, 2), (37, 50), (64, 33)]
    return sizes + ([(19, 22), (18, 17)] if narrow else [])


def shapes_of(blocks):
    """One block of each shape."""
    return {repr(block) + type(block).__name__: block for block in blocks}.values()


def test_every_shape_of_an_efficientnets_blocks(kernels):
    blocks = shapes_of(
        b for name in EFFICIENTNETS for stage in skeleton(name).blocks for b in stage
    )
    assert len(blocks) > 80
    for block in blocks:
        (layer,) = (
            each for each in (InvertedBlock, EdgeBlock, ConvolutionBlock) if each.takes(block)
        )
        first = next(block.children())
        narrow = first.in_channels <= 24 or first.out_channels == first.in_channels
        compare(kernels, layer, [block], sizes_for(kernels, narrow=narrow), block)


@pytest.mark.parametrize("place", [(3, 0), (3, 1), (4, 1), (5, 0)])
def test_a_later_block_of_several_tiles(kernels, place):
    block = skeleton("tf_efficientnet_b0").blocks[place[0]][place[1]]
    compare(kernels, InvertedBlock, [block], [(21, 35) if place[1] == 0 else (20, 17)])


@pytest.mark.parametrize("name", CONVNEXTS)
def test_every_shape_of_a_convnexts_layers(kernels, name):
    for number, stage in enumerate(skeleton(name).stages):
        compare(kernels, ConvNeXtBlock, [stage.blocks[0]], sizes_for(kernels, narrow=not number))
        if number:
            compare(kernels, LayerNorm, stage.downsample[:1], [(1, 1), (5, 7)])
            compare(kernels, Patches, stage.downsample[1:], [(2, 2), (5, 7), (8, 6)])


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("efficientnet_b0", 1),
        ("tf_efficientnet_b3", 2),
        ("efficientnet_b4", 3),
        ("convnext_tiny", 3),
    ],
)
def test_the_stem(kernels, name, channels):
    network = skeleton(name, channels)
    modules = network.stem[:1] if "next" in name else [network.conv_stem, network.bn1]
    compare(kernels, Stem, modules, [(33, 270), (32, 35)])


def test_the_last_convolution(kernels):
    network = skeleton("efficientnet_b2")
    compare(kernels, Convolution, [network.conv_head, network.bn2], [(13, 11)])


@pytest.mark.parametrize("stage", [1, 4])
def test_an_overflow_reaches_the_output_of_its_own_image_alone(kernels, stage):
    launch, device = kernels
    block = filled(skeleton("efficientnet_b0").blocks[stage][0])[0]
    fused = InvertedBlock(launch, block.to(device))
    inputs = features(fused.channels, 9, 9, images=3).to(device)
    before = Chain([fused])(inputs)
    inputs[1, :, 4, 4] = 60000
    after = Chain([fused])(inputs)
    assert not after[1].isfinite().all() and torch.equal(after[::2], before[::2])


def test_an_interrupted_call_leaves_no_sums_for_the_next(kernels, monkeypatch):
    launch, device = kernels
    block = filled(skeleton("efficientnet_b0").blocks[1][0])[0]
    chain, inputs = Chain([InvertedBlock(launch, block.to(device))]), features(16, 9, 9).to(device)
    before = chain(inputs)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Excitation, "gates", Mock(side_effect=KeyboardInterrupt))
        chain(inputs)
    assert torch.equal(chain(inputs), before)


def test_a_map_of_another_width_is_refused(kernels):
    launch, device = kernels
    block = filled(skeleton("efficientnet_b0").blocks[1][0])[0]
    with pytest.raises(RuntimeError, match="expected 16 channels, but got 8"):
        Chain([InvertedBlock(launch, block.to(device))])(features(8, 4, 4).to(device))
