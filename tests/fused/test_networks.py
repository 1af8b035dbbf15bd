"""Whole networks, with ImageNet weights where they can be had, on the real images."""

import os

import numpy as np
import pytest

import kit
from kit.models.member import Member
from tests.fused.conftest import WITHOUT_EMULATED_TURING
from tests.fused.filling import skeleton, timm, torch

from kit.models.backends.fused.network import Fusion  # isort: skip
from kit.models.backends.fused.scorer import FusedScorer, is_mostly_known
from kit.models.network import Scorer

FULL_SIZE = os.environ.get("KIT_FUSED_NETWORKS", "").split()
WHOLE = [f"{tf}efficientnet_b{n}" for tf in ("", "tf_") for n in (0, 3, 5)]
WHOLE += [f"{tf}efficientnetv2_{size}" for tf in ("", "tf_") for size in "sm"]
WHOLE += [f"convnext{v}_{size}" for v in ("", "v2") for size in ("tiny", "base")]


@pytest.mark.parametrize("name", WHOLE)
def test_no_convolution_of_these_is_left_to_pytorch(name):
    network = skeleton(name)
    rest = set(network.modules()) - set(Fusion(network).modules)
    assert is_mostly_known(network)
    assert not any(isinstance(module, torch.nn.Conv2d) for module in rest)


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "efficientnet_b0_gn",  # Another norm.
        "efficientnet_lite0",  # Another activation, and no excitation.
        "efficientnet_b3_pruned",  # Odd widths.
        "efficientnet_b3_g8_gn",
        "mobilenetv3_large_100",
        "convnext_large",  # Its last stage is too wide for the layer norm.
    ],
)
def test_networks_of_other_blocks(name):
    assert not is_mostly_known(timm.create_model(name) if "pruned" in name else skeleton(name))


def fitted(name, images):
    """Its classifier is solved for scores from 0.1 to 0.9, where a sigmoid hides no error.

    A name with no tag gets random weights.
    """
    torch.manual_seed(0)
    try:
        network = timm.create_model(name, pretrained="." in name, num_classes=1)
    except OSError:
        pytest.skip("the model hub is out of reach")
    scaling = {key: network.pretrained_cfg[key] for key in ("mean", "std")}
    member = Member(name="a", weights="a", network=name, channels=3, **scaling)
    scorer = Scorer(member, network)
    scorer.requires_grad_(False).eval().to(images.device)
    if "." not in name:
        for key, values in network.named_parameters():
            if key.endswith(("gamma", "grn.weight")):
                values.uniform_(0.1, 0.5)  # As created, these switch their layers off.
            elif key.startswith("blocks") and ".bn" in key and key.endswith("bias"):
                values += 1  # Without it, a deep random network is chaotic.
        torch.optim.swa_utils.update_bn([images[::2]], scorer)
    maps = (network.forward_features(scorer.normalise(image[None])) for image in images)
    pooled = torch.cat([network.forward_head(one, pre_logits=True) for one in maps])
    wanted = torch.linspace(0.1, 0.9, 8, device=images.device).logit()
    weight, head = (pooled - pooled.mean(0)).pinverse(1e-4) @ wanted, network.get_classifier()
    head.weight[:], head.bias[:] = weight, -pooled.mean(0) @ weight
    return scorer, member, head(pooled).sigmoid().flatten()


@pytest.fixture(scope="module")
def images(mammograms):
    recipe = kit.Recipe() if FULL_SIZE else kit.Recipe(height=70, width=45)
    return torch.tensor(np.stack([kit.prepare_image(path, recipe) for path in mammograms]))


@WITHOUT_EMULATED_TURING
@pytest.mark.parametrize(
    "name",
    FULL_SIZE
    or [
        "tf_efficientnet_b0.ns_jft_in1k",
        "tf_efficientnetv2_s.in21k_ft_in1k",
        "convnext_tiny.fb_in22k_ft_in1k",
        "convnextv2_atto",  # Its first two stages are left to PyTorch.
    ],
)
def test_scores_are_within_a_hundredth(kernels, images, name, monkeypatch):
    launch, device = kernels
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    scorer, member, expected = fitted(name, images.to(device))
    assert expected.max() - expected.min() > 0.7
    scores = FusedScorer(launch, scorer, member)(images.to(device))
    gap = (scores - expected).abs().max().item()
    print(f"{name}: off by {gap:.2g}")
    assert gap < 0.01
