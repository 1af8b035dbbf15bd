from contextlib import ExitStack

import numpy as np
import pytest

import kit
from kit.benchmark.reference import build_reference_ensemble
from kit.models.ensemble_file import read_ensemble
from kit.models.opener import TORCH_CPU, TORCH_GPU
from kit.models.runners import open_models
from tests.builders import write_ensemble, write_onnx

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
save_file = pytest.importorskip("safetensors.torch").save_file

RGB = {"channels": 3, "pool": "max", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}


def images(count):
    random = np.random.default_rng(0)
    return [random.integers(0, 40 + 20 * n, (96, 64), np.uint8) for n in range(count)]


def write_member(folder, name, network="resnet10t", seed=0, **keys):
    """The member's entry, and what plain timm scores with its weights."""
    channels, pool = keys.get("channels", 1), keys.get("pool", "avg")
    torch.manual_seed(seed)
    model = timm.create_model(network, in_chans=channels, num_classes=1, global_pool=pool)
    mean, std = (torch.tensor(keys.get(k, d)).view(-1, 1, 1) for k, d in (("mean", 0), ("std", 1)))
    batch = (torch.tensor(np.stack(images(11)))[:, None] / 255 - mean) / std
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([batch], model)
        expected = model.eval()(batch).sigmoid().flatten().numpy()
    save_file(model.state_dict(), folder / f"{name}.safetensors")
    entry = {"name": name, "threshold": 0.5, "weights": f"{name}.safetensors", "network": network}
    return entry | keys, expected


def load_members(stack, folder, members, on_gpu=False, ensemble=None, **settings):
    ensemble = read_ensemble(write_ensemble(folder, members, **ensemble or {}))
    return stack.enter_context(
        open_models(ensemble, kit.Settings(**settings), on_gpu=on_gpu, threads=2)
    )


@pytest.mark.parametrize("keys", [{}, RGB])
def test_weights_on_the_cpu(tmp_path, keys):
    entry, expected = write_member(tmp_path, "a", **keys)
    with ExitStack() as stack:
        (loaded,) = load_members(stack, tmp_path, [entry]).members
        np.testing.assert_allclose(loaded.run(images(11)), expected, atol=1e-5)


def test_the_backend_setting_and_the_order_of_members(tmp_path):
    large, small = (
        write_member(tmp_path, "large", "resnet18")[0],
        write_member(tmp_path, "small")[0],
    )
    large["onnx"] = write_onnx(tmp_path / "m.onnx").name
    with ExitStack() as stack:
        auto = load_members(stack, tmp_path, [large, small])
        assert auto.runners == {"large": "onnxruntime (CPU)", "small": TORCH_CPU}
        named = load_members(stack, tmp_path, [large, small], backend="torch")
        assert [loaded.member.name for loaded in named.members] == ["small", "large"]
        with pytest.raises(kit.KitError, match="small has no onnx"):
            load_members(stack, tmp_path, [large, small], backend="onnxruntime")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that sees no GPU")
def test_auto_falls_back_and_a_named_device_does_not(tmp_path):
    entry, _ = write_member(tmp_path, "a")
    with ExitStack() as stack:
        auto = load_members(stack, tmp_path, [entry], on_gpu=True)
        assert auto.runners == {"a": TORCH_CPU} and "cannot use this GPU" in str(auto.notes)
        with pytest.raises(kit.KitError, match="cannot use this GPU"):
            load_members(stack, tmp_path, [entry], on_gpu=True, device="gpu")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"channels": 3}, "do not load into resnet10t"), ({"network": "resnet10"}, "did you mean")],
)
def test_weights_that_do_not_fit(tmp_path, change, message):
    entry, _ = write_member(tmp_path, "a")
    with ExitStack() as stack, pytest.raises(kit.KitError, match=message):
        load_members(stack, tmp_path, [entry | change])


@pytest.mark.slow
def test_the_reference_ensemble_votes_for_two_images_in_eight(tmp_path, demo_folder):
    paths = sorted(map(str, demo_folder.glob("test_images/*/*.dcm")))[:8]
    build_reference_ensemble(tmp_path, paths, "test_efficientnet")
    with ExitStack() as stack:
        settings, ensemble = kit.Settings(), read_ensemble(tmp_path)
        (loaded,) = stack.enter_context(
            open_models(ensemble, settings, on_gpu=False, threads=2)
        ).members
        scores = loaded.run([kit.prepare_image(path) for path in paths])
    assert len(set(scores)) == 8
    assert 1 <= (scores > loaded.member.threshold).sum() <= 3


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_members_that_share_a_gpu_keep_their_own_scores(tmp_path, compiled):
    import cupy

    built = [
        write_member(tmp_path, f"m{n}", seed=n, **keys) for n, keys in enumerate([{}, {}, RGB])
    ]
    # Device and host images mixed, in two full batches and a part of one.
    inputs = [cupy.asarray(x, blocking=True) if n % 3 else x for n, x in enumerate(images(11))]
    torch._dynamo.reset()
    stats = torch._dynamo.utils.counters["stats"]
    stats.clear()
    with ExitStack() as stack:
        entries = [entry for entry, _ in built]
        settings = {"backend": "torch", "batch_size": 4, "compile": compiled}
        opened = load_members(stack, tmp_path, entries, on_gpu=True, **settings)
        assert set(opened.runners.values()) == {TORCH_GPU} and not opened.notes
        expected = {entry["name"]: scores for entry, scores in built}
        for loaded in opened.members * 2:
            np.testing.assert_allclose(loaded.run(inputs), expected[loaded.member.name], atol=0.01)
    assert stats["unique_graphs"] == (2 if compiled else 0)
