"""Whole networks with ImageNet weights, on the real images."""

import os

import numpy as np
import pytest

import kit
from kit.models.backends import fused
from kit.models.member import Member
from tests.fused.conftest import KINDS

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from kit.models.backends.fused.network import FusedScorer  # noqa: E402
from kit.models.network import Scorer  # noqa: E402

FULL_SIZE = os.environ.get("KIT_FUSED_NETWORKS", "").split()


def test_the_networks_that_are_covered():
    names = [*timm.list_models("*net*"), *timm.models.get_deprecated_models("efficientnet")]
    names += ["tf_efficientnet_b5.ns_jft_in1k", "efficientnet_b0_gn.untrained"]
    covered = {n for n in names if fused.covers(Member(name="a", weights="a", network=n))}
    plain = {f"{tf}efficientnet_b{n}" for tf in ("", "tf_") for n in range(6)}
    aliases = {f"tf_efficientnet_b{n}_{tag}" for n in range(6) for tag in ("ap", "ns")}
    aliases |= {"efficientnet_b2a", "efficientnet_b3a", "tf_efficientnet_b5.ns_jft_in1k"}
    assert plain <= covered <= plain | aliases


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
    scorer = Scorer(Member(name="a", weights="a", network=name, channels=3, **scaling), network)
    scorer.requires_grad_(False).eval().to(images.device)
    if "." not in name:
        for layer in network.blocks.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.bias += 1  # Without it, a deep random network is chaotic.
        torch.optim.swa_utils.update_bn([images], scorer)
    maps = (network.forward_features(scorer.normalise(image[None])) for image in images)
    pooled = torch.cat([network.global_pool(one) for one in maps])
    wanted = torch.linspace(0.1, 0.9, 8, device=images.device).logit()
    weight = (pooled - pooled.mean(0)).pinverse(1e-4) @ wanted
    network.classifier.weight[:], network.classifier.bias[:] = weight, -pooled.mean(0) @ weight
    return scorer, network.classifier(pooled).sigmoid().flatten()


@pytest.fixture(scope="module")
def images(mammograms):
    recipe = kit.Recipe() if FULL_SIZE else kit.Recipe(height=70, width=45)
    return torch.tensor(np.stack([kit.prepare_image(path, recipe) for path in mammograms]))


@pytest.mark.parametrize(
    "kernels", [kind for kind in KINDS if kind != "emulated turing"], indirect=True
)
@pytest.mark.parametrize("name", FULL_SIZE or ["tf_efficientnet_b0.ns_jft_in1k"])
def test_scores_are_within_a_hundredth(kernels, images, name, monkeypatch):
    launch, device = kernels
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # It would round to TF32.
    scorer, expected = fitted(name, images.to(device))
    assert expected.max() - expected.min() > 0.7
    gap = (FusedScorer(launch, scorer)(images.to(device)) - expected).abs().max().item()
    print(f"{name}: off by {gap:.2g}")
    assert gap < 0.01
