"""Which engine a member gets: given, prebuilt, cached or built now. Against the stand-in."""

import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto

import kit
from kit.models.backends.tensorrt import builder, library
from kit.models.ensemble_file import read_ensemble
from kit.models.opener import RunnerOpener
from tests.builders import write_convolution, write_ensemble, write_mean_models, write_onnx

pytestmark = pytest.mark.usefixtures("emulated_gpu")
ON_TENSORRT = {"m0": "tensorrt (GPU)"}


@pytest.fixture
def models(tmp_path):
    return write_mean_models(tmp_path / "models", [0.5])


def build(folder, **settings):
    return kit.build_engines(kit.EngineSettings(model_dir=folder, **settings), quiet=True)


def upgrade(trt, version):
    trt.__version__ = version
    library.load_library.cache_clear()


def test_first_use_builds_with_progress_and_later_use_does_not(
    trt, load, models, monkeypatch, caplog
):
    slow_clock = SimpleNamespace(monotonic=itertools.count(step=60).__next__)
    monkeypatch.setattr(builder, "time", slow_clock)
    assert load(models).runners == ON_TENSORRT
    lines = [line for line in caplog.messages if "m0" in line]
    assert "Building an engine for m0" in lines[0] and "step 2 of 2" in lines[2]
    caplog.clear()
    moved = shutil.copytree(models, models.with_name("moved"))
    assert load(moved).runners == ON_TENSORRT
    assert len(trt.STATE.builds) == 1 and not caplog.messages


def test_an_engine_is_ready_once_it_is_cached_or_prebuilt(trt, load, models):
    def is_ready(**settings):
        ensemble = read_ensemble(models)
        opener = RunnerOpener(ensemble, kit.Settings(**settings), 1)
        return opener.is_ready("tensorrt (GPU)", ensemble.members[0])

    assert not is_ready() and not trt.STATE.builds
    load(models)
    assert is_ready() and not is_ready(precision="fp32")
    build(models, precision="fp32")
    assert is_ready(precision="fp32")


def test_the_cache_is_keyed_by_all_that_matters(trt, load, models, engine_cache):
    changes = [
        lambda: None,
        lambda: write_onnx(models / "mean.onnx", gain=1 / 300),
        lambda: setattr(trt.STATE, "gpu", "NVIDIA L4"),
        lambda: upgrade(trt, "11.4.0.106"),
        lambda: {"precision": "fp32"},
        lambda: {"batch_size": 3},
    ]
    for count, change in enumerate(changes, 1):
        settings = result if isinstance(result := change(), dict) else {}
        assert load(models, **settings).runners == ON_TENSORRT
        assert len(trt.STATE.builds) == len(list(engine_cache.glob("*.engine"))) == count


def test_a_damaged_engine_in_the_cache_is_replaced(trt, load, models, engine_cache):
    load(models)
    (path,) = engine_cache.glob("*.engine")
    path.write_bytes(b"cut")
    assert load(models).runners == ON_TENSORRT and path.stat().st_size > 3


def test_a_cache_that_cannot_be_written_does_not_cost_the_engine(trt, load, models, engine_cache):
    engine_cache.parent.write_text("a file, where the folder should be")
    panel = load(models)
    assert panel.runners == ON_TENSORRT and "cannot keep an engine" in panel.notes[0]


def test_precision_goes_into_the_graph(trt, load, tmp_path):
    write_convolution(tmp_path / "c.onnx")
    folder = write_ensemble(tmp_path, [{"name": "m0", "threshold": 0.5, "onnx": "c.onnx"}])
    assert load(folder).runners == load(folder, precision="fp32").runners == ON_TENSORRT
    half, full = trt.STATE.builds
    assert TensorProto.FLOAT16 in {tensor.data_type for tensor in half.model.graph.initializer}
    assert {tensor.data_type for tensor in full.model.graph.initializer} == {TensorProto.FLOAT}
    assert not full.tf32 and not half.tf32


@pytest.mark.parametrize(
    "distort",
    [
        lambda scores: scores + np.float32(0.02),
        lambda scores: scores * np.float32("nan"),
        lambda scores: np.where(np.arange(len(scores)), 0, scores).astype(np.float32),
        lambda scores: np.roll(scores, 1),
    ],
    ids=["shifted", "nan", "only the first slot", "slots mixed up"],
)
def test_an_engine_that_misses_the_probe_is_not_used(trt, load, models, distort):
    trt.STATE.distort = distort
    panel = load(models)
    assert panel.runners["m0"].startswith("onnxruntime")
    assert "not using tensorrt (GPU): it scores" in panel.notes[0] and "probe" in panel.notes[0]
    with pytest.raises(kit.KitError, match="probe image"):
        load(models, backend="tensorrt")
    with pytest.raises(kit.KitError, match=r"could not be built. m0: .*probe image"):
        build(models)
    assert not list(models.glob("engines/*"))


def test_small_scores_must_agree_too(trt, load, tmp_path):
    trt.STATE.distort = lambda scores: scores * 3
    assert load(write_mean_models(tmp_path, [0.5], gain=0.00002)).runners != ON_TENSORRT


def test_a_given_engine_of_another_model_is_not_used(trt, load, models):
    other = write_onnx(models / "other.onnx", (8, 1, 96, 64), gain=1 / 400)
    (models / "m.eng").write_bytes(trt.engine_bytes(other.read_bytes()))
    entry = {"name": "m0", "threshold": 0.5, "onnx": "mean.onnx", "engine": "m.eng"}
    assert "probe image" in load(write_ensemble(models, [entry])).notes[0]


@pytest.mark.parametrize("foreign", [{"gpu": "Tesla P100"}, {"version": "8.5.2"}])
def test_a_foreign_engine_is_rebuilt_or_refused(trt, load, models, foreign):
    content = trt.engine_bytes((models / "mean.onnx").read_bytes(), (8, 1, 96, 64), **foreign)
    (models / "m.eng").write_bytes(content)
    entry, (cause,) = {"name": "m0", "threshold": 0.5, "engine": "m.eng"}, foreign.values()
    with pytest.raises(kit.KitError, match=f"cannot load m.eng: .*{cause}.* give the member its"):
        load(write_ensemble(models, [entry]))
    panel = load(write_ensemble(models, [entry | {"onnx": "mean.onnx"}]))
    assert panel.runners == ON_TENSORRT and len(trt.STATE.builds) == 1
    assert "was rebuilt" in panel.notes[0] and cause in panel.notes[0]
    assert (models / "m.eng").read_bytes() == content


@pytest.mark.parametrize("elsewhere", [False, True])
def test_engines_built_ahead_are_found(trt, load, models, tmp_path, elsewhere):
    folder = str(tmp_path / "elsewhere") if elsewhere else ""
    (built,) = build(models, output_dir=folder)
    assert built.path.name.endswith(".Tesla_T4.tensorrt-10_16_1_11.fp16.b8.engine")
    assert built.remark == "reproduces the probe score"
    panel = load(models, engine_dir=folder)
    assert (panel.runners, panel.notes, len(trt.STATE.builds)) == (ON_TENSORRT, [], 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda trt, _: setattr(trt.STATE, "gpu", "NVIDIA L4"), "built on Tesla T4"),
        (lambda trt, _: upgrade(trt, "11.4.0.106"), "by 10.16.1.11"),
        (lambda _, models: write_onnx(models / "mean.onnx", gain=1 / 256), "another model"),
    ],
)
def test_engines_built_ahead_go_stale(trt, load, models, change, reason):
    build(models)
    change(trt, models)
    panel = load(models)
    assert panel.runners == ON_TENSORRT and len(trt.STATE.builds) == 2
    assert "was rebuilt" in panel.notes[0] and reason in panel.notes[0]


def test_an_engine_that_the_ensemble_names_is_not_built_over(trt, models):
    (built,) = build(models)
    entry = {"name": "m0", "threshold": 0.5, "onnx": "mean.onnx"}
    write_ensemble(models, [entry | {"engine": f"engines/{built.path.name}"}])
    with pytest.raises(kit.KitError, match="would replace an input"):
        build(models)
    assert len(trt.STATE.builds) == 1


def test_a_refusal_costs_one_trial_and_one_note(trt, load, tmp_path):
    trt.STATE.fails = "Builder.build_serialized_network"
    panel = load(write_mean_models(tmp_path))
    assert sum("not using tensorrt" in note for note in panel.notes) == 1
    assert sum(call[:2] == ("OnnxParser", "parse") for call in trt.CALLS) == 1


def test_an_old_tensorrt_is_named(trt, load, models):
    upgrade(trt, "8.6.1")
    assert "TensorRT 8.6.1 is older than 10.3" in load(models).notes[0]


def test_a_missing_engine_folder(load, models):
    with pytest.raises(kit.KitError, match="nowhere is not a folder"):
        load(models, engine_dir="nowhere")
