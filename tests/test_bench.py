"""What `kit bench` makes and compares. The command itself is in test_cli.py."""

import pytest

import kit
from kit.benchmark.baseline import milliseconds_compiled
from kit.benchmark.reference import build_reference_ensemble
from kit.cases.table import read_split
from kit.models.ensemble_file import read_ensemble
from kit.models.opener import TORCH_FUSED, TORCH_GPU
from kit.run.plans import plan_workers
from kit.run.stamps import PinnedModels
from tests.builders import good_rows, write_data, write_ensemble
from tests.models.test_torch import write_member


def test_the_baseline_times_the_first_fused_member_of_each_network(tmp_path):
    networks = {"a": "test_resnet", "b": "test_resnet", "c": "test_resnet", "d": "test_convnext"}
    members = [write_member(tmp_path, name, network)[0] for name, network in networks.items()]
    models = PinnedModels.of(read_ensemble(write_ensemble(tmp_path, members)))
    (plan,) = plan_workers(kit.Settings(device="cpu"), kit.Recipe(), models)
    cases = read_split(write_data(tmp_path / "data", good_rows(1)))
    runners = dict.fromkeys(networks, TORCH_GPU)
    assert milliseconds_compiled(plan, runners, cases) == {}
    times = milliseconds_compiled(plan, runners | dict.fromkeys("bcd", TORCH_FUSED), cases)
    assert times.keys() == {"b", "d"} and min(times.values()) > 0


def test_an_unknown_reference_is_refused_with_a_near_name(tmp_path):
    (case,) = read_split(write_data(tmp_path / "data", good_rows(1)))
    with pytest.raises(kit.KitError, match="did you mean 'efficientnetv2_s'"):
        build_reference_ensemble(tmp_path, [case.path], "efficientnet_v2_s")
