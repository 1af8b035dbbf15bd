"""A user's own module around a timm backbone."""

import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest

import kit
from kit.models.opener import TORCH_FUSED
from kit.system.overlap import ahead
from tests.fused.conftest import KINDS, WITHOUT_EMULATED_TURING
from tests.fused.filling import filled, timm, torch

from kit.models.backends.fused.module import FusedModule  # isort: skip
from kit.models.backends.fused import replay
from kit.models.pooling import GeM

nn = torch.nn


def efficientnet(**options):
    """B0, with one block in each stage."""
    network = timm.create_model("efficientnet_b0", in_chans=1, **options)
    network.blocks = nn.Sequential(*(stage[:1] for stage in network.blocks))
    return network


def convnext(**options):
    sizes = {"depths": (1, 2, 1, 1), "dims": (32, 32, 64, 64)}
    return timm.create_model("convnext_tiny", in_chans=1, **sizes, **options)


class Around(nn.Module):
    """GeM and two heads on the maps that `call` gets from the backbone."""

    def __init__(self, backbone, call):
        super().__init__()
        self.backbone, self.call, self.pool = backbone, call, GeM(nn.Flatten())
        width = call(backbone.eval(), torch.zeros(1, 1, 32, 32)).shape[1]
        self.cancer, self.density = nn.Linear(width, 1), nn.Linear(width, 4)

    def forward(self, images):
        features = self.pool(self.call(self.backbone, images))
        return torch.cat([self.cancer(features), self.density(features)], 1).sigmoid()


def by_hand(backbone, images):
    maps = backbone.bn1(backbone.conv_stem(images))
    for stage in backbone.blocks:
        for block in stage:
            maps = block(x=maps).relu_()
    return maps


WAYS = {
    "features": lambda: Around(efficientnet(), lambda net, x: net.forward_features(x)),
    "no head": lambda: Around(convnext(num_classes=0, global_pool=""), nn.Module.__call__),
    "features only": lambda: Around(convnext(features_only=True), lambda net, x: net(x)[-1]),
    "stages": lambda: Around(efficientnet(features_only=True), lambda net, x: net(x)[-2]),
    "children": lambda: Around(
        nn.Sequential(*[*efficientnet().children()][:-2]), nn.Module.__call__
    ),
    "by hand": lambda: Around(efficientnet(), by_hand),
}


@pytest.fixture
def fuse(kernels, monkeypatch):
    """Gives a module, and a function that compares it with its fused form and counts launches."""
    launcher, device = kernels
    monkeypatch.setattr(launcher, "launch", Mock(wraps=launcher.launch))

    def fused(way):
        module = filled(WAYS[way](), gain=1)[0].to(device)
        call, images = FusedModule(launcher, module), torch.rand(2, 1, 40, 36, device=device)

        def compare():
            launcher.launch.reset_mock()
            with torch.no_grad(), torch.autocast(device, torch.float16):
                scores = call(images)
            torch.testing.assert_close(scores.float(), module(images), atol=0.005, rtol=0)
            return scores, launcher.launch.call_count

        return module, compare

    return fused


@WITHOUT_EMULATED_TURING
@pytest.mark.parametrize("way", WAYS)
def test_blocks_are_fused_wherever_they_stand(fuse, way):
    module, compare = fuse(way)
    before = [dict(vars(part)) for part in module.modules()]
    assert compare()[1] >= 10
    assert [vars(part) for part in module.modules()] == before


@WITHOUT_EMULATED_TURING
def test_later_changes_and_hooks_count(fuse):
    module, compare = fuse("features")
    scores, launches = compare()
    module.backbone.blocks[-1][0].bn3.bias.data += 3
    assert (compare()[0] - scores).abs().max() > 0.02

    hook = Mock(return_value=None)
    module.backbone.blocks[2][0].se.register_forward_hook(hook)
    assert 0 < compare()[1] < launches and hook.call_count == 2


@WITHOUT_EMULATED_TURING
def test_a_part_that_turns_autocast_off_is_left_to_pytorch(fuse):
    module, compare = fuse("features")

    def in_float32(backbone, images):
        with torch.autocast(images.device.type, enabled=False):
            return backbone.forward_features(images)

    module.call = in_float32
    assert compare()[1] == 0


@WITHOUT_EMULATED_TURING
def test_a_norm_that_is_put_in_training_mode_is_left_to_pytorch(fuse):
    module, compare = fuse("features")
    launches = compare()[1]
    module.backbone.blocks[1][0].bn2.train()
    assert 0 < compare()[1] < launches


def test_no_graph_is_captured_while_a_step_of_the_users_runs(monkeypatch):
    inside, go_on, images = threading.Event(), threading.Event(), torch.zeros(2, 1, 8, 8)

    def step():
        yield 1
        inside.set()
        go_on.wait(30)

    capture = Mock(return_value=Mock(shape=images.shape))
    monkeypatch.setattr(replay, "_Graph", capture)
    replayed, batches = replay.Replayed(Mock()), ahead(step())
    assert next(batches) and inside.wait(30)
    replayed(images), replayed(images)
    assert not capture.called

    go_on.set()
    assert not list(batches)
    replayed(images), replayed(images)
    assert capture.call_count == 1 and capture.return_value.call_count == 2


ON_A_GPU = pytest.mark.parametrize("kernels", KINDS[2:], indirect=True)


@ON_A_GPU
@pytest.mark.parametrize("way", ["features", "no head", "children"])
def test_a_backbone_is_replayed_until_its_weights_change(fuse, way):
    module, compare = fuse(way)
    scores, launches = compare()
    compare()
    replayed, launches_left = compare()
    assert launches >= 10 and launches_left == 0 and torch.equal(replayed, scores)

    [*module.backbone.parameters()][1].data += 1
    assert compare()[1] == launches


@ON_A_GPU
def test_replays_keep_their_results_apart(kernels):
    """Two backbones take turns on new images, in batches of any size and in either mode."""
    backbones = efficientnet(num_classes=0, global_pool=""), convnext(num_classes=0, global_pool="")
    modules = [filled(each, gain=1)[0].cuda() for each in backbones]
    calls, results = [FusedModule(kernels[0], module) for module in modules], []
    for turn, count in enumerate([1, 1, 1, 3, 3, 3, 2, 3, 2, 2, 3, 3]):
        images = torch.rand(count, 1, 40, 36, device="cuda")
        mode = torch.inference_mode if turn % 2 else torch.no_grad
        with mode(), torch.autocast("cuda", torch.float16):
            for module, call in zip(modules, calls, strict=True):
                results.append((call(images), FusedModule(kernels[0], module)(images)))
    assert all(torch.equal(replayed, launched) for replayed, launched in results)


@pytest.mark.parametrize(("fused", "runner"), [(True, TORCH_FUSED), (False, "module (GPU)")])
def test_in_the_stages(load_module, inputs, fused, runner):
    module = filled(convnext(num_classes=1), nn.Sigmoid(), gain=1)
    pixels = torch.tensor(np.concatenate([batch.pixels for batch in inputs]))[:, None] / 255
    expected, models = module(pixels).flatten().numpy(), load_module(module, fused=fused)
    np.testing.assert_allclose(kit.score_images(inputs, models).m, expected, atol=0.005)
    assert models.runners == {"m": runner} and not models.notes


def test_beside_a_timm_that_lacks_the_known_blocks_it_runs_as_it_is(load_module, monkeypatch):
    module = convnext(num_classes=1)
    for name in [name for name in sys.modules if name.startswith("kit.models.backends.fused.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "timm.layers", None)
    models = load_module(module)
    assert models.runners == {"m": "module (GPU)"} and not models.notes


def test_without_cupy_it_runs_as_it_is(load_module, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    models = load_module(convnext(num_classes=1))
    assert models.runners == {"m": "module (GPU)"}
    assert models.notes[0].startswith(f"not using {TORCH_FUSED} for m")
