"""Choosing the fused kernels, proving them on the probe, and doing without them."""

from unittest.mock import Mock

import numpy as np
import pytest

import kit
from kit.cli import doctor
from kit.models.backends.torch import open_torch_cpu
from kit.models.examples import each_image
from kit.models.member import Member
from kit.models.opener import TORCH_FUSED, TORCH_GPU
from kit.models.probe import probe_example
from kit.models.runners import candidates
from kit.run.plans import plan_workers
from kit.run.recovery import Recovery
from kit.system.errors import CrashError, UnavailableError
from tests.models.test_torch import RGB, images, save_file, write_member


def test_a_wrong_kernel_leaves_only_its_member_on_the_ordinary_path(opened, tmp_path, monkeypatch):
    from kit.models.backends.fused import weights

    wrong, right = (
        write_member(tmp_path, name, "efficientnet_b0", **keys)
        for name, keys in (("wrong", {}), ("right", RGB))
    )
    stem = weights.stem
    monkeypatch.setattr(weights, "stem", lambda own: stem(own) * (own.weights.shape[1] - 2))
    result = opened(wrong[0], right[0])
    assert result.runners == {"wrong": TORCH_GPU, "right": TORCH_FUSED}
    (note,) = result.notes
    assert note.startswith(f"not using {TORCH_FUSED} for wrong: it scores") and "probe" in note
    (loaded,) = (loaded for loaded in result.members if loaded.member.name == "right")
    np.testing.assert_allclose(loaded.run(images(3)), right[1][:3], atol=0.01)


def test_members_of_one_network_keep_their_own_weights(opened, tmp_path):
    built = {f"m{n}": write_member(tmp_path, f"m{n}", "efficientnet_b0", seed=n) for n in range(2)}
    result = opened(*(entry for entry, _ in built.values()))
    assert set(result.runners.values()) == {TORCH_FUSED}
    assert abs(built["m0"][1] - built["m1"][1])[:2].max() > 0.05
    for loaded in result.members:
        np.testing.assert_allclose(
            loaded.run(images(2)), built[loaded.member.name][1][:2], atol=0.01
        )


@pytest.mark.usefixtures("opened")
@pytest.mark.slow
def test_the_doctor_tells_right_kernels_from_wrong_ones(tmp_path, monkeypatch):
    from kit.models.backends.fused import weights

    assert "agrees" in doctor.try_fused(TORCH_FUSED, tmp_path)
    stem = weights.stem
    monkeypatch.setattr(weights, "stem", lambda *arguments: -stem(*arguments))
    with pytest.raises(UnavailableError, match="it scores"):
        doctor.try_fused(TORCH_FUSED, tmp_path)


def test_a_network_of_other_blocks_gets_no_note(opened, tmp_path):
    result = opened(*(write_member(tmp_path, name)[0] for name in "ab"))
    assert set(result.runners.values()) == {TORCH_GPU} and not result.notes


@pytest.mark.parametrize(
    ("keys", "depth"),
    [
        ({"pool": "gem", "standardize": True, "embedding": "features"}, 16),
        ({"pool": "max", "channels": 3, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}, 16),
        ({"slots": ["CC", "MLO"], "outputs": ["a", "b"], "activation": "softmax"}, 8),
        ({"head": "joint", "slots": ["CC", "MLO"], "columns": ["age"], "channels": 3}, 16),
    ],
)
def test_other_inputs_and_outputs(opened, tmp_path, keys, depth):
    from kit.models.network import create_network
    from tests.fused.filling import filled

    keys = {"name": "m", "weights": "m.safetensors", "network": "convnext_pico"} | keys
    member, recipe = Member(**keys), {"height": 65, "width": 33, "depth": depth}
    save_file(filled(create_network(member), gain=1)[0].state_dict(), tmp_path / member.weights)
    rules = {"combine": "mean"} | ({"target": "b"} if member.outputs else {})
    result = opened(keys, ensemble={"recipe": recipe, **rules})
    assert result.runners == {"m": TORCH_FUSED} and not result.notes
    (loaded,) = result.members
    example = probe_example(loaded.recipe, member)
    examples = [example, each_image(lambda image: image[::-1] // 3, example), example]
    with open_torch_cpu(member, tmp_path, loaded.recipe, 0) as (on_cpu, _):
        np.testing.assert_allclose(loaded.run(examples), on_cpu(examples), atol=0.01)


@pytest.mark.parametrize(
    ("settings", "first"),
    [({}, TORCH_FUSED), ({"fused": False}, TORCH_GPU), ({"precision": "fp32"}, TORCH_GPU)],
)
def test_when_they_are_tried(settings, first):
    member = Member(name="a", weights="a.pth", network="efficientnet_b3")
    settings = kit.Settings(backend="torch", device="gpu", **settings)
    assert candidates(member, settings, on_gpu=True) == [*dict.fromkeys([first, TORCH_GPU])]


def test_they_are_blamed_for_a_death_before_any_file_is():
    (plan,) = plan_workers(kit.Settings(device="cpu"), kit.Recipe(), None)
    recovery = Recovery(plan)
    recovery.started(Mock(runners={"a": TORCH_FUSED}))
    verdict = recovery.after(CrashError("SIGSEGV"), ready=True, opening="", on_one_image=True)
    assert recovery.plan.given_up.keys() == {TORCH_FUSED} and not verdict.set_aside
