"""No input is lost, and no result is half replaced, whatever the disk is like."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from kit.cli import main
from tests.full_disk import disk_full_beyond
from tests.segment.conftest import config, fit, save, write_shapes
from tests.train.conftest import contents, fails

h5py, nibabel, tifffile = map(pytest.importorskip, ("h5py", "nibabel", "tifffile"))


def test_a_full_disk_leaves_no_short_copy_and_other_files_are_not_pruned(capsys):
    write_shapes()
    config()
    save("runs/run/volumes/mine.npy", np.zeros(3))
    before = contents("runs/run/volumes")
    with disk_full_beyond(1000):
        assert "File too large" in fails(capsys, "train run.toml", 1)
    assert contents("runs/run/volumes") == before
    fit("run.toml", folds=[0])
    assert Path("runs/run/volumes/mine.npy").exists()


def test_predictions_replace_neither_some_earlier_ones_nor_masks_that_were_trained_on(capsys):
    write_shapes()
    fit(config(), folds=[0])
    image = np.load("images/0.npy")
    save("test/a.npy", image[0, :4, :4])
    save("test/b.npy", image)
    tifffile.imwrite("test/c.tif", image)
    nibabel.Nifti1Image(image, np.eye(4)).to_filename("test/d.nii")
    with h5py.File("test/e.h5", "w") as file:
        file["image"] = image
    assert main(["predict", "run.toml", "--data-dir", "test", "--out", "out"]) == 0
    save("out/a.npy", np.zeros(1))  # Small enough for the disk, but it too must stay.
    before = contents("out")
    for place in ("test", "test/c.tif", "test/d.nii", "test/e.h5"):
        with disk_full_beyond(300):
            assert "cannot write" in fails(
                capsys, f"predict run.toml --data-dir {place} --out out", 1
            )
        assert contents("out") == before
    assert main(["predict", "run.toml", "--data-dir", "test", "--out", "out"]) == 0
    assert np.load("out/a.npy").shape == (4, 4)

    shutil.copy("out/predictions.csv", "masks")
    assert "would replace an input" in fails(
        capsys, "predict run.toml --data-dir images --out masks", 2
    )
