"""Losses, sampling, augmentation, pooling, the user's own parts and memory."""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("timm")

import torch
from torch.nn import functional

import kit
from kit import train
from kit.cases.samples import Sample
from kit.cli import main
from kit.models.pooling import GeM, timm_network
from kit.system.errors import InputError
from kit.train.learner import Learner
from kit.train.memory import checkpoint_gradients, saved_bytes
from kit.train.opening import read_config
from kit.train.parts import LOSS, Part
from kit.train.tasks.classification.augment import draw_holes, mixed, with_holes
from kit.train.tasks.classification.config import ImageAugment, ImageSchedule
from kit.train.tasks.classification.heads import Heads, sample_labels, weighted
from kit.train.tasks.classification.record import ClassificationRecord
from kit.train.tasks.classification.sampling import draw_order
from tests.sets import layouts
from tests.train.conftest import (
    CONFIG,
    HEADS,
    PARTS,
    fails,
    fit,
    largest_gap,
    weights,
    write_prepared,
)
from tests.train.test_loop import CHECKOUT, CPU, SGD
from tests.train.test_sources import FIRST, OTHER, add_heads

WINNER = Path(__file__).parents[2] / "examples/rsna_winner/train.toml"
VALUES = [(1, 0, 50), (0, None, 70), (None, 2, None), (0, 1, 60)]
OUTPUTS = torch.linspace(-2, 2, 20).view(4, 5)


def heads_of(config, parts=None):
    samples = [Sample(patient="", image="", values=values) for values in VALUES]
    found = read_config(Path(config(targets=HEADS)))
    labels = sample_labels(
        record := ClassificationRecord(found, kit.Recipe(), ("cancer",), samples)
    )
    heads = Heads(record, labels[:, None], parts or {}, torch.device("cpu"))
    return heads, weighted(torch.from_numpy(labels[:, None]))


def test_the_loss_is_pytorchs_over_the_labelled_rows_of_each_head(config):
    heads, targets = heads_of(config)
    outputs = OUTPUTS.clone().requires_grad_()
    cancer = functional.binary_cross_entropy_with_logits(
        outputs[[0, 1, 3], 0], torch.tensor([0.9, 0, 0]), reduction="sum"
    )
    density = functional.cross_entropy(
        outputs[:, 1:4], torch.tensor([0, -100, 2, 1]), reduction="sum"
    )
    ages = torch.tensor([50.0, 70, 60])
    age = functional.mse_loss(outputs[[0, 1, 3], 4], ages, reduction="sum") / ages.var(correction=0)
    loss = heads.loss(outputs, targets)
    assert loss.item() == pytest.approx((cancer + 0.5 * density + age).item() / 4)
    loss.backward()
    assert (outputs.grad == 0).nonzero().tolist() == [[1, 1], [1, 2], [1, 3], [2, 0], [2, 4]]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_loss_of_ones_own_may_be_reduced_or_not(config, reduction):
    own = Part("mine", torch.nn.BCEWithLogitsLoss(reduction=reduction))
    (usual, targets), (mine, _) = heads_of(config), heads_of(config, {LOSS: own})
    outputs = OUTPUTS.clone().requires_grad_()
    assert mine.loss(outputs, targets).item() == pytest.approx(usual.loss(outputs, targets).item())


def test_mixup_has_the_gradient_of_both_labels_by_their_shares(config):
    heads, targets = heads_of(config)
    images, outputs = torch.rand(4, 1, 3, 3), OUTPUTS.clone().requires_grad_()
    (blend,), both = mixed((images,), targets, torch.full((4,), 0.3))
    assert blend.allclose(0.3 * images + 0.7 * images[[1, 0, 3, 2]])
    apart = 0.3 * heads.loss(outputs, targets) + 0.7 * heads.loss(outputs, targets[[1, 0, 3, 2]])
    found, expected = (
        torch.autograd.grad(each, outputs)[0] for each in (heads.loss(outputs, both), apart)
    )
    assert found.allclose(expected, atol=1e-6)


def test_holes_are_black_rectangles_in_their_share_of_the_images():
    keys = ImageAugment(coarse_dropout=0.25, holes=1, hole_size=0.3)
    holes = torch.from_numpy(draw_holes(keys, 400, np.random.default_rng(0)))
    black = with_holes(torch.ones(400, 1, 60, 40), holes)[:, 0] == 0
    heights, widths = black.any(2).sum(1), black.any(1).sum(1)
    assert black.sum((1, 2)).equal(heights * widths) and 75 < (heights > 0).sum() < 125
    assert (heights.max(), heights[heights > 0].min(), widths.max()) == (18, 6, 12)


def test_every_batch_has_a_positive_and_sources_come_by_their_weights():
    labels, random = (np.arange(1000) % 50 == 0)[:, None], np.random.default_rng(0)
    for share, counts in ((0.01, {1}), (0.125, {1}), (0.2, {1, 2}), (0.999, {7})):
        keys = ImageSchedule(balance="batch", positive_share=share)
        assert {*labels[draw_order(labels, 1000, keys, random)].reshape(-1, 8).sum(1)} == counts
    heavier = np.where(np.arange(1000) < 500, 3.0, 1.0)
    for balance in ("none", "sampler", "batch"):
        order = draw_order(labels, 8000, ImageSchedule(balance=balance), random, heavier)
        assert (order < 500).mean() == pytest.approx(0.75, abs=0.01)


def test_gem_is_scipys_power_mean_and_stays_finite_in_fp16():
    from scipy.stats import pmean

    maps, pool = torch.rand(2, 3, 4, 5) * 900 + 0.1, GeM(torch.nn.Flatten())
    expected = pmean(maps.flatten(2).double().numpy(), 3, axis=2)
    np.testing.assert_allclose(pool(maps).detach(), expected, rtol=1e-5)
    np.testing.assert_allclose(pool.half()(maps.half()).detach(), expected, rtol=2e-3)
    for name in ("test_resnet", "test_convnext"):
        network = timm_network(name, "gem", num_classes=2)
        network(torch.rand(2, 3, 64, 64)).square().sum().backward()
        (layer,) = (each for each in network.modules() if isinstance(each, GeM))
        assert layer.p.grad.abs() > 0


@pytest.mark.slow
def test_the_fused_kernels_pool_by_gem(monkeypatch):
    from kit.models.backends.fused.kernels import FusedKernels
    from kit.models.backends.fused.scorer import FusedScorer
    from kit.models.member import Member
    from kit.models.network import Scorer, create_network
    from tests.fused import emulator

    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    torch.manual_seed(0)
    member = Member(name="a", weights="a", network="efficientnet_b0", pool="gem")
    scorer = Scorer(member, create_network(member)).requires_grad_(False)
    images = (torch.rand(4, 70, 45) * torch.arange(1, 5).view(-1, 1, 1) * 60).to(torch.uint8)
    for layer in scorer.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    scorer(images)
    scorer.eval().network.classifier.weight /= 30
    monkeypatch.setitem(sys.modules, "cupy", emulator)
    expected, fused = (
        scorer(images),
        FusedScorer(FusedKernels(Mock(), turing=False), scorer, member),
    )
    assert 0.05 < expected.min() < expected.max() < 0.95
    assert fused(images).allclose(expected, atol=0.01)


def test_code_runs_only_when_it_is_trusted_and_may_not_change(config, capsys):
    Path("parts.py").write_text(PARTS + "open('ran', 'w').close()")
    config(augment={"function": "parts.py:noisy"}, train=SGD)
    assert "--trust-code" in fails(capsys, "train run.toml", 2) and not Path("ran").exists()
    own = fit("run.toml", folds=[0], trust_code=True)
    assert largest_gap(weights(own), weights(fit(config("plain", train=SGD), folds=[0]))) > 1e-4
    Path("parts.py").write_text(PARTS.replace("0.1 *", "0.2 *"))
    assert "differs in augment.function" in fails(capsys, "train run.toml --trust-code", 2)
    Path("parts.py").unlink()
    assert main(["export", "run.toml"]) == 0


@pytest.mark.parametrize(
    ("section", "key", "code", "message"),
    [
        ("train", "loss", "def mine(a, b):\n    return 1 / 0", "mine fails at line 2"),
        ("train", "loss", "def mine(a, b):\n    return 1.0", "must return a tensor with a grad"),
        ("augment", "function", "mine = lambda x: x[:, 1:]", r"keep the shape \[1, 48, 32\]"),
        ("augment", "function", "mine = lambda x: x.numpy()", "must return a tensor of floats"),
        ("model", "module", "mine = lambda: 3", "must give an nn.Module"),
        ("model", "module", PARTS + "mine = Small(2)", r"returns \[N, 2\], but .* \[N, 1\]"),
        ("model", "module", "", "has no mine"),
    ],
)
def test_a_part_that_does_not_fit_is_named(config, section, key, code, message):
    Path("parts.py").write_text(code)
    base = {name: keys for name, keys in CONFIG.items() if name != section or name != "model"}
    with pytest.raises(InputError, match=message):
        fit(config(base=base, **{section: {key: "parts.py:mine"}}), trust_code=True)
    assert not [*Path("runs").rglob("checkpoint.pt")]


def test_an_object_cannot_reach_other_processes(config):
    with pytest.raises(InputError, match=r'train\.loss = "parts\.py:name"'):
        train.train(train.TrainSettings(config=config(), processes=2), loss=functional.mse_loss)


def test_gradient_checkpointing_changes_no_weight_or_statistic(config):
    path = config(machine=CPU, train=SGD, model={"drop_path": 0.3})
    plain = fit(path, output_dir="plain", folds=[0])
    again = fit(path, folds=[0], set=["machine.gradient_checkpointing=true"])
    assert largest_gap(weights(plain), weights(again)) == 0
    network, images = timm_network("test_efficientnet", "avg"), torch.rand(2, 3, 64, 64)
    before = saved_bytes(lambda: network(images), network)
    checkpoint_gradients(network)
    assert images.nbytes < saved_bytes(lambda: network(images), network) < before / 2
    with pytest.raises(InputError, match="set_grad_checkpointing"):
        checkpoint_gradients(torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_running_out_of_memory_names_the_settings_that_are_left(config, capsys, monkeypatch, error):
    def take_step(*_):
        raise error

    monkeypatch.setattr(Learner, "take_step", take_step)
    config()
    message = fails(capsys, "train run.toml", 1)
    for key in ("machine.gradient_checkpointing", "train.batch_size from 4", "recipe.height"):
        assert key in message
    message = fails(capsys, "train run.toml --set machine.gradient_checkpointing=true", 1)
    assert "ran out of memory" in message and "checkpointing" not in message


@pytest.mark.gpu
def test_b3_at_full_size_trains_eight_images_within_a_t4(config, capsys):
    write_prepared(Path("large"), size=(1680, 960))
    keys = {"data": {"images": "large/prepared"}, "model": {"network": "efficientnet_b3"}}
    path = config(train={"batch_size": 8}, machine={"device": "gpu", "memory_gb": 15}, **keys)
    assert "machine.gradient_checkpointing" in fails(capsys, "train run.toml", 1)
    changes = ["machine.gradient_checkpointing=true"]
    assert (fit(path, folds=[0], set=changes) / "fold0/scores.npy").exists()
    folder = fit(path, benchmark=True, warmup_steps=1, steps=2, set=changes)
    assert json.loads((folder / "benchmark.json").read_text())["kit"]["gpu_gb"] < 15


def everything(config):
    """A training with every new thing that draws random numbers or divides a batch."""
    write_prepared(Path("other"))
    add_heads()
    Path("parts.py").write_text(PARTS)
    return config(
        data=[FIRST, OTHER | {"train_only": True, "weight": 0.5}],
        targets=HEADS,
        model={"slots": ["L-CC", "R-CC", "L-MLO", "R-MLO"], "pool": "gem", "columns": ["site_id"]},
        train=SGD | {"epochs": 2, "balance": "batch", "loss": "parts.py:focal", "ema": 0.9},
        augment={"mixup": 0.4, "coarse_dropout": 0.5, "function": "parts.py:noisy"},
        machine=CPU | {"gradient_checkpointing": True, "checkpoint_minutes": 0},
    )


@pytest.mark.slow
def test_two_processes_match_one_with_everything_on(config, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", CHECKOUT["PYTHONPATH"])
    one = fit(path := everything(config), output_dir="one", folds=[0], trust_code=True)
    flags = ["--out", "two", "--processes", "2", "--folds", "0", "--trust-code"]
    assert main(["train", path, *flags]) == 0
    assert largest_gap(weights(one), weights(Path("two"))) < 1e-4
    scores = [np.load(f"{name}/fold0/scores.npy") for name in ("one", "two")]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_stopping_changes_nothing_with_everything_on(config, monkeypatch):
    flags, take_step = {"folds": [0], "trust_code": True}, Learner.take_step
    whole = fit(path := everything(config), output_dir="whole", **flags)

    def stop_at_the_third(self, *arguments):
        if self.step == 2:
            raise KeyboardInterrupt
        return take_step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "take_step", stop_at_the_third)
        fit(path, **flags)
    assert largest_gap(weights(fit(path, **flags)), weights(whole)) == 0
    figures = fit(path, benchmark=True, warmup_steps=0, steps=1, **flags) / "benchmark.json"
    assert json.loads(figures.read_text())["kit"]["saved_gb"] > 0


def test_the_winners_config_states_his_method():
    config = read_config(WINNER)
    assert kit.Recipe(**config.recipe) == kit.Recipe.preset("rsna-winner")
    assert config.train.positive_share * config.train.batch_size == 1
    assert [source.train_only for source in config.sources] == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_winners_config_takes_some_steps(tmp_path, device):
    """On stand-ins for his data, from random weights. Only a GPU takes his full size."""
    from kit.demo.training import write_training_demo

    write_training_demo(tmp_path / "demo")
    (tmp_path / "demo/data").rename(tmp_path / "rsna")
    layouts.vindr(tmp_path / "vindr", layouts.image)
    layouts.cmmd(tmp_path / "cmmd", layouts.image)
    changes = ["model.pretrained=false", "data.vindr.positive=[4]", f"machine.device={device}"]
    changes += (
        ["machine.memory_gb=15"] if device == "gpu" else ["recipe.height=64", "recipe.width=32"]
    )
    path = shutil.copy(WINNER, tmp_path)
    folder = fit(path, set=changes, benchmark=True, warmup_steps=1, steps=3)
    assert json.loads((folder / "benchmark.json").read_text())["kit"]["images_per_second"] > 0
