import json
import math
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as reference

import kit
from kit import train
from kit.cases.samples import Sample
from kit.models.rules import above
from kit.results import metrics
from kit.results.evaluation import figures, plots
from kit.results.evaluation.figures import OTHER_FOLDS, RULES, TUNED
from kit.results.evaluation.levels import Scored, breast_level, image_level
from kit.results.evaluation.report import write_report
from kit.system.errors import InputError
from tests.builders import good_rows, read_csv, write_data, write_mean_models


def samples_for(labels, per_patient=1, folds=2):
    return [
        Sample(
            patient=str(patient := n // per_patient),
            image=str(n),
            breast=f"{patient}_L",
            labels=(0,) if label else (),
            groups={"site_id": "=1" if patient % 3 else "2"},
            fold=patient % folds,
        )
        for n, label in enumerate(labels)
    ]


def noisy(count, signal=0.3):
    random = np.random.default_rng(0)
    labels = random.random(count) < 0.2
    return labels, (random.random(count) * (1 - signal) + signal * labels).astype(np.float32)


def test_figures_by_hand():
    labels, decisions = [1, 1, 1, 0, 0], [1, 1, 0, 1, 0]
    assert metrics.sensitivity(labels, decisions) == pytest.approx(2 / 3)
    assert metrics.specificity(labels, decisions) == 0.5
    assert metrics.pr_auc([1, 0, 1], [0.9, 0.8, 0.7]) == pytest.approx((1 + 2 / 3) / 2)
    assert metrics.macro_f1([[1, 0, 0], [1, 1, 0]], [[1, 0, 0], [0, 1, 0]]) == pytest.approx(5 / 9)
    with pytest.raises(InputError, match="0 or 1"):
        metrics.sensitivity(labels, [0.5] * 5)


@pytest.mark.parametrize("digits", [1, 6])
def test_no_threshold_beats_the_best_as_the_rules_apply_it(digits):
    labels, scores = noisy(200)
    scores = scores.round(digits)
    f1 = [reference.f1_score(labels, scores >= cut) for cut in np.unique(scores)]
    best = metrics.best_threshold(labels, scores)
    assert reference.f1_score(labels, [above(score, best) for score in scores]) == max(f1)
    neighbours = np.float32(0.5), np.nextafter(np.float32(0.5), np.float32(1))
    assert [above(s, metrics.best_threshold([0, 1], neighbours)) for s in neighbours] == [
        False,
        True,
    ]


def test_a_folds_decisions_do_not_depend_on_its_own_labels():
    labels, scores = noisy(300)
    changed = np.where(np.arange(300) % 2 == 0, scores > 0.9, labels)
    first, second = (
        figures.decisions_of(image_level(samples_for(y), scores)) for y in (labels, changed)
    )
    assert np.array_equal(first[OTHER_FOLDS][::2], second[OTHER_FOLDS][::2])
    assert not np.array_equal(first[TUNED][::2], second[TUNED][::2])


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    labels, scores = noisy(60)
    once, five = (
        figures.measure(
            image_level(samples_for(labels.repeat(n), n), scores.repeat(n)), 20, multilabel=False
        )[1]
        for n in (1, 5)
    )
    assert once.name == "ROC AUC" and once.value == reference.roc_auc_score(labels, scores)
    assert once.low < once.value < once.high
    assert (five.low, five.high) == pytest.approx((once.low, once.high))


def test_with_one_patient_every_resample_gives_the_figure_itself():
    labels, scores = noisy(80)
    found = figures.measure(image_level(samples_for(labels, 80), scores), 2, multilabel=False)
    assert [f.low for f in found] == pytest.approx([f.value for f in found]) and len(found) == 6


def test_a_breast_combines_its_images_and_gets_zero_without_any():
    samples, scores = (
        samples_for([0, 1, 0, 0, 1, 1], per_patient=2),
        [0.2, 0.6, 0.4, None, None, None],
    )
    assert breast_level(samples, scores, "max").labels.ravel().tolist() == [True, False, True]
    assert breast_level(samples, scores, "max").scores.ravel() == pytest.approx([0.6, 0.4, 0])
    assert breast_level(samples, scores, "mean").scores.ravel() == pytest.approx([0.4, 0.4, 0])


def test_each_folds_roc_is_on_the_grid():
    curves = plots.fold_curves(image_level(samples_for((pair := noisy(900))[0], folds=3), pair[1]))
    assert [len(curve) for curve, _ in curves.values()] == [100] * 3
    assert all(
        np.trapezoid(c, plots.GRID) == pytest.approx(auc, abs=0.01) for c, auc in curves.values()
    )


def test_a_report_with_no_positive_and_nothing_predicted(tmp_path):
    level = image_level(samples_for([0] * 6), [0] * 6)
    result = write_report(Scored(levels=[level], classes=("cancer",)), tmp_path, resamples=3)
    assert result.value("images", "pF1") == 0 and math.isnan(result.value("images", "ROC AUC"))
    assert (
        "undefined" in result.summary() and "NaN" not in (tmp_path / "evaluation.json").read_text()
    )
    assert [row["value"] for row in read_csv(tmp_path / "groups.csv")] == ["0", "1", "2", "'=1"]
    assert len(list(tmp_path.glob("*.png"))) == 4


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rows = [*good_rows(12), ("p9", "gone", "CC", "p9_L", None)]
    write_data(folder, rows)
    write_mean_models(folder, thresholds=(0.39, 0.40, 0.41))
    kit.infer(kit.Settings(data_dir=folder, model_dir=folder, output_dir=folder, early_stop=False))
    return folder, rows


@pytest.mark.parametrize(
    "columns", ["patient_id,image_id", "Image ID", "prediction_id", "patient_id,laterality"]
)
def test_any_runs_results_against_labels(finished_run, tmp_path, columns):
    folder, rows = finished_run
    truth = {row[3]: int(row[3] in ("p0_L", "p1_R", "p9_L")) for row in rows}
    cells = {"patient_id,image_id": "{0},{1}", "Image ID": "{1}", "prediction_id": "{3}"}
    lines = [
        f"{cells.get(columns, '{0},{4}').format(*r[:4], r[3][-1])},{truth[r[3]]}" for r in rows
    ]
    (labels := tmp_path / "truth.csv").write_text("\n".join([f"{columns},cancer", *lines[::-1]]))
    settings = train.EvaluateSettings(
        sources=[folder], labels=labels, output_dir=tmp_path, resamples=0
    )
    result = train.evaluate(settings)
    submitted = {
        row["prediction_id"]: int(row["cancer"]) for row in read_csv(folder / "submission.csv")
    }
    assert {*submitted.values()} == {0, 1}
    expected = reference.f1_score([*truth.values()], [submitted[name] for name in truth])
    assert result.value("breasts", "pF1", RULES) == pytest.approx(expected)
    assert len(read_csv(tmp_path / "scored_images.csv")) == 12 and "1 image(s) have no" in str(
        result.notes
    )
    stored = json.loads(Path(tmp_path, "evaluation.json").read_text())["figures"]
    assert {(f["threshold"], f["tuned"]) for f in stored} == {
        ("none", False),
        (RULES, False),
        (TUNED, True),
    }
    labels.write_text("\n".join([f"{columns},cancer", *lines[:-1]]))
    with pytest.raises(InputError, match="has no cancer for 1 image"):
        train.evaluate(settings)
