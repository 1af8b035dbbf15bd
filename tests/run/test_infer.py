import json

import numpy as np
import pytest

import kit
from kit.decode.gpu import GPU_DECODERS
from kit.results.report import summary
from tests.builders import SMALL, bad_files, good_rows, read_csv, write_data, write_mean_models

THRESHOLDS = (0.37, 0.388, 0.405)


def gpu(**settings):
    return pytest.param({"device": "auto", **settings}, marks=pytest.mark.gpu, id=str(settings))


def infer(data, out, models=None, check=True, **settings):
    models = models or write_mean_models(out.parent / "models", THRESHOLDS)
    folders = {"data_dir": data, "model_dir": models, "output_dir": out}
    return kit.infer(
        kit.Settings(**folders, **{"device": "cpu"} | settings), check=check, quiet=True
    )


def submission(out):
    return [(row["prediction_id"], row["cancer"]) for row in read_csv(out / "submission.csv")]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"chunk_size": 1, "batch_size": 1, "early_stop": False},
        {"chunk_size": 5, "decoder": "dicomsdl"},
        {"chunk_size": 1, "workers": 2},
        gpu(decoder="nvimgcodec", chunk_size=5),
        gpu(decoder="dali", chunk_size=7),
        gpu(chunk_size=1, workers=2),
    ],
    ids=str,
)
def test_settings_and_row_order_never_change_results(tmp_path, settings):
    rows = good_rows(32)
    np.random.default_rng(len(str(settings))).shuffle(rows)
    data, out = write_data(tmp_path / "data", rows), tmp_path / "out"
    run = infer(data, out, **settings)

    expected = {}
    for (patient, image, _, breast, _), row in zip(rows, read_csv(out / "images.csv"), strict=True):
        path = data / "test_images" / patient / f"{image}.dcm"
        score = kit.prepare_image(path, kit.Recipe(**SMALL)).mean() / 255
        expected[breast] = max(expected.get(breast, "0"), str(int(score > THRESHOLDS[1])))
        assert (row["image_id"], row["status"]) == (image, "scored")
        assert float(row["m0"]) == pytest.approx(score, abs=1e-6)
        assert row["decoder"] == settings.get("decoder", run.workers[0].decoder)
        assert row["m2"] or settings.get("early_stop", True)
    assert submission(out) == list(expected.items())
    assert set(expected.values()) == {"0", "1"}
    assert sum(run.images_by_worker) == 32 and len(run.workers) <= settings.get("workers", 1)
    assert run.workers[0].preprocessing == ("GPU" if "device" in settings else "CPU")
    assert {file.name for file in out.iterdir()} == {
        "images.csv",
        "report.json",
        "submission.csv",
        ".kit-journal",
    }


@pytest.mark.parametrize(
    "settings", [{}, {"decoder": "dicomsdl"}, *(gpu(decoder=d) for d in GPU_DECODERS)], ids=str
)
def test_a_bad_file_costs_only_itself(tmp_path, settings):
    bad = bad_files()
    rows = good_rows(len(bad))
    for index, (name, (content, _)) in enumerate(bad.items()):
        rows.insert(2 * index, ("bad", name, "CC", f"bad_{index % 2}", content))
    rows.append(("p0", "spot", "XCCL", "only_other_views", None))
    data, out = write_data(tmp_path / "data", rows), tmp_path / "out"
    run = infer(data, out, **settings)

    table = read_csv(out / "images.csv")[:-1]
    for row in table:
        if row["patient_id"] == "bad":
            assert row["status"] == "failed" and bad[row["image_id"]][1] in row["reason"], row
        else:
            path = data / "test_images" / row["patient_id"] / f"{row['image_id']}.dcm"
            score = kit.prepare_image(path, kit.Recipe(**SMALL)).mean() / 255
            assert row["status"] == "scored" and float(row["m0"]) == pytest.approx(score, abs=1e-6)
    # nvJPEG spoils a few images after a blank one, which then go to the CPU.
    used = [row["decoder"] for row in table if row["status"] == "scored"]
    assert used.count(run.workers[0].decoder) >= (10 if "device" in settings else len(used))
    assert run.counts == {"scored": len(bad), "skipped": 1, "failed": len(bad)}
    unscored = ["bad_0", "bad_1", "only_other_views"]
    assert json.loads((out / "report.json").read_text())["unscored_breasts"] == unscored
    assert [dict(submission(out))[name] for name in unscored] == ["0"] * 3
    assert "WARNING" in summary(run) and ", ".join(unscored) in summary(run)


def test_strict_fails_after_writing_everything(tmp_path):
    data = write_data(tmp_path / "data", [*good_rows(1), ("p", "gone", "CC", "p_L", None)])
    with pytest.raises(kit.KitError, match=r"1 image.* failed and strict"):
        infer(data, tmp_path / "out", strict=True)
    assert len(submission(tmp_path / "out")) == 2


def test_non_finite_scores_fail_the_run_when_nothing_else_is_scored(tmp_path):
    models = write_mean_models(tmp_path / "nan", gain=np.nan)
    with pytest.raises(kit.KitError, match=r"no image could be scored.*non-finite"):
        infer(write_data(tmp_path / "data", good_rows(2)), tmp_path / "out", models)
    rows = read_csv(tmp_path / "out" / "images.csv")
    assert [(row["status"], row["m0"]) for row in rows] == [("failed", "nan")] * 2


def test_a_table_with_no_wanted_view(tmp_path):
    data = write_data(tmp_path / "data", [("p", "1", "AT", "p_L", None)])
    with pytest.raises(kit.KitError, match="view AT is not CC or MLO"):
        infer(data, tmp_path / "out")
    assert submission(tmp_path / "out") == [("p_L", "0")]


def test_ids_cannot_become_formulas_in_the_report(tmp_path):
    data = write_data(tmp_path / "data", [("=1+1", "@a", "CC", "x", good_rows(1)[0][4])])
    infer(data, tmp_path / "out")
    (row,) = read_csv(tmp_path / "out" / "images.csv")
    assert (row["patient_id"], row["image_id"], row["status"]) == ("'=1+1", "'@a", "scored")


def test_a_run_that_cannot_start_leaves_earlier_results(tmp_path):
    data, out = write_data(tmp_path / "data", good_rows(1)), tmp_path / "out"
    out.mkdir()
    (out / "submission.csv").write_text("earlier")
    with pytest.raises(kit.KitError, match="96x64"):
        infer(data, out, write_mean_models(tmp_path / "wrong", shape=("n", 1, 50, 50)))
    assert [path.read_text() for path in out.glob("[!.]*")] == ["earlier"]


@pytest.mark.parametrize("settings", [{}, gpu()], ids=str)
def test_real_mammograms(real_data, tmp_path, settings):
    run = infer(real_data / "rsna", tmp_path / "out", **settings)
    assert run.counts == {"scored": 8, "skipped": 0, "failed": 0}
    assert len(submission(tmp_path / "out")) == 7
