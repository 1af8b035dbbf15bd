import csv
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from kit.cases.labels import read_mammograms
from kit.cases.multilabel import read_multilabel
from kit.cases.samples import Sample
from kit.system.errors import InputError
from kit.train.folds import with_folds
from kit.train.opening import read_config
from kit.train.tasks.classification.config import ImageSchedule
from kit.train.tasks.classification.dataset import load_dataset
from kit.train.tasks.classification.sampling import draw_order, positive_weights
from tests.builders import good_rows, read_csv, write_data

TABLE = Path("train.csv")


def load(path):
    return load_dataset(read_config(Path(path)))


def test_the_real_table_is_stratified_with_no_patient_on_both_sides(real_data):
    path = real_data / "rsna" / "train.csv"
    samples = [sample for _, sample in read_mammograms(path, Path(), "dcm")]
    folds = {sample.key: sample.fold for sample in with_folds(samples, 5, seed=0)}
    homes, images, cancers = defaultdict(set), Counter(), Counter()
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            homes[row["patient_id"]].add(fold := folds[row["patient_id"], row["image_id"]])
            images[fold] += 1
            cancers[fold] += int(row["cancer"])
    assert images.total() == 54_706 and all(len(each) == 1 for each in homes.values())
    assert max(images.values()) - min(images.values()) < 30
    assert max(cancers.values()) - min(cancers.values()) < 10
    assert {s.key: s.fold for s in with_folds(samples[::-1], 5, seed=0)} == folds
    assert {s.key: s.fold for s in with_folds(samples, 5, seed=1)} != folds


def test_a_rare_class_reaches_every_fold():
    samples = [
        Sample(patient=str(n), image="", labels=(0, 1) if n < 3 else (0,)) for n in range(90)
    ]
    assert {s.fold for s in with_folds(samples, 3, 0) if 1 in s.labels} == {0, 1, 2}


def test_a_table_as_a_spreadsheet_saves_it(config):
    clean = load(config()).samples
    header, *rows = TABLE.read_text().splitlines()
    rows = [
        row.replace(",1,", ",TRUE,").replace(",0,", ",0.0,").replace("CC", "cc") for row in rows
    ]
    TABLE.write_text("\n".join(["Export", header.upper(), "", *rows[::-1]]).replace(",", ";"))
    assert load(config()).samples == clean


def test_any_column_can_be_the_label(config):
    samples = load(config(data={"label": "Site ID", "positive": [1, 2]})).samples
    assert {s.groups["site_id"] for s in samples if s.labels} == {"1", "2"}
    with pytest.raises(InputError, match=r"9 unknown label.*line 8: '2'"):
        load(config(data={"label": "site_id"}))
    with pytest.raises(InputError, match="no cell of site_id"):
        load(config(data={"label": "site_id", "positive": ["7"]}))


def test_missing_files_and_empty_labels_stop_it_unless_they_are_to_be_skipped(config):
    Path("prepared/p0/00.png").unlink()
    TABLE.write_text(TABLE.read_text().replace("p2,20,L,CC,0", "p2,20,L,CC,"))
    with pytest.raises(InputError, match=r"2 image.*00\.png is missing.*20: its label is empty"):
        load(config())
    assert len(load(config(data={"skip_unusable": True})).samples) == 25
    assert [row["image_id"] for row in read_csv(Path("runs/run/left_out.csv"))] == ["00", "20"]


def test_given_folds_are_kept_unless_they_split_a_patient(config):
    samples = load(config(data={"fold_column": "site_id"})).samples
    assert all(str(s.fold) == s.groups["site_id"] for s in samples)
    with pytest.raises(InputError, match="patient p1 is in folds 1 and 0"):
        load(config(data={"fold_column": "cancer"}))


def test_dicoms_are_prepared_once_and_a_bad_one_is_named(config):
    rows = [(f"p{n}", "a", "CC", n % 2, row[4]) for n, row in enumerate(good_rows(6))]
    write_data(Path("raw"), [*rows, ("p6", "a", "CC", 0, b"not DICOM" * 99)], "train")
    data = {"table": "raw/train.csv", "images": "", "label": "prediction_id"}
    with pytest.raises(InputError, match=r"1 image.*not a DICOM"):
        load(config(data=data, recipe={"height": 64, "width": 32}))
    before = {path: path.stat().st_mtime_ns for path in Path("runs/run/prepared").glob("*/*.jpg")}
    found = load(config(data=data | {"skip_unusable": True}, recipe={"height": 64, "width": 32}))
    assert [path.stat().st_mtime_ns for (path,) in found.files] == [
        before[p] for p in sorted(before)
    ]
    first, second = (Path(f"raw/train_images/{name}/a.dcm") for name in ("p0", "p1"))
    shutil.copy2(first, second)  # A correction, with an older date than its prepared image.
    found = load(config(data=data | {"skip_unusable": True}, recipe={"height": 64, "width": 32}))
    assert found.files[0][0].read_bytes() == found.files[1][0].read_bytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {"epoch": 3}}, "did you mean 'epochs'"),
        ({"train": {"loader": "dali"}}, r"loader belongs in \[machine\]"),
        ({"epochs": 3}, r"epochs belongs in \[train\]"),
        ({"train": {"optimizer": "lion"}}, "must be one of sgd"),
        ({"recipe": {"height": 64}}, "recipe.height is 64, but"),
        ({"data": {"classes": 3}}, 'needs task = "multilabel"'),
        ({"task": "multilabel"}, "needs data.channels"),
        ({"data": {"folds": 10}}, "10 folds need 10 patients"),
        ({"data": {"views": ["AT"]}}, "no image has one of the views"),
        ({"export": {"breast": "mean"}}, "needs combine"),
    ],
)
def test_a_bad_config_names_the_cause(config, changes, message):
    with pytest.raises(InputError, match=message):
        load(config(**changes))


def test_changes_apply_and_paths_count_from_the_file(config, tmp_path, monkeypatch):
    path = Path(config())
    monkeypatch.chdir("prepared")
    found = read_config(path, ["train.optimizer=SGD", "Train.epochs = 7", "data.views=['AT']"])
    assert (found.train.optimizer, found.train.epochs, found.data.views) == ("sgd", 7, ("AT",))
    assert Path(found.data.table) == tmp_path / "train.csv"


@pytest.mark.parametrize(
    "cell", ["0|5", "0 5", " 5 | 0 ", '"0,5"', "0.0|5.0", '"[0, 5]"', "0|0|5", "0.0e+00|5.0E+00"]
)
def test_ways_to_write_several_labels(tmp_path, cell):
    (path := tmp_path / "train.csv").write_text(f"ID,Label\na,{cell}\nb,3\n")
    assert [sample.labels for sample in read_multilabel(path, [*"012345"])] == [(0, 5), (3,)]


def test_named_classes_and_unknown_ones(tmp_path):
    (path := tmp_path / "train.csv").write_text("Id,Target\na,golgi apparatus|Cytosol\n")
    assert read_multilabel(path, ["Cytosol", "Golgi apparatus"])[0].labels == (0, 1)
    with pytest.raises(InputError, match="line 2: 'cytosol'"):
        read_multilabel(path, ["Golgi apparatus"])


def test_an_epoch_takes_each_sample_once_or_balances_the_classes():
    labels, random = (np.arange(1000) < 20)[:, None], np.random.default_rng
    order = draw_order(labels, 1004, ImageSchedule(), random(0))
    assert {*np.bincount(order)} == {1, 2} and np.any(np.diff(order) < 0)
    assert np.array_equal(order, draw_order(labels, 1004, ImageSchedule(), random(0)))
    balanced = draw_order(
        labels, 1000, ImageSchedule(balance="sampler", positive_share=0.25), random(0)
    )
    assert labels[balanced].sum() == pytest.approx(250, abs=20)
    assert np.bincount(balanced)[20:].max() == 1
    assert positive_weights(labels).tolist() == [49]
