"""Files that kill or hang a worker, and a GPU that runs out of memory."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import kit
from kit.run import dispatch, plans
from kit.run.messages import Task
from kit.system.devices import Gpu
from kit.system.errors import UnavailableError
from tests.builders import good_rows, write_data, write_mean_models
from tests.run.faults import infer_with, poison


@pytest.fixture
def folder(tmp_path):
    write_data(tmp_path / "data", good_rows(12))
    write_mean_models(tmp_path / "models")
    return tmp_path


@pytest.mark.parametrize(
    ("fault", "reason", "patience"), [("dies", "SIGKILL", 600), ("hangs", "it hung for 5 s", 5)]
)
def test_a_file_that_ends_two_workers_is_set_aside_alone(
    folder, monkeypatch, fault, reason, patience
):
    (folder / "data/test_images/p1/i5.dcm").write_bytes(poison())
    run = infer_with(monkeypatch, fault, folder, chunk_size=4, hang_timeout=patience)
    failed = {case.image_id: row.reason for case, row in run.rows if row.status != "scored"}
    assert failed == {"i5": f"set aside: two workers died holding it ({reason})"}
    assert not run.error


def test_a_model_that_dies_on_every_image_ends_the_run(folder, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_RESTARTS", 1)
    run = infer_with(monkeypatch, "always dies", folder)
    assert "workers died 2 times" in run.error and run.counts["failed"] == 12


def test_a_replacement_that_cannot_start_ends_the_run_only_if_it_is_the_last():
    first, second = (SimpleNamespace(ready=False, task=None, leave=Mock()) for _ in range(2))
    work, error = dispatch.Dispatch(Task("score"), [], len), UnavailableError("no card")
    work.keep_busy([first, second])
    work.handle(first, error)
    assert first.leave.called and "one worker fewer: no card" in work.result.notes[0]
    work.keep_busy([second])
    with pytest.raises(UnavailableError):
        work.handle(second, error)


@pytest.fixture
def small_gpu(monkeypatch, emulated_gpu):
    monkeypatch.setattr(plans, "visible_gpus", lambda: [Gpu("0", "Tesla T4")])


def test_running_out_of_gpu_memory_shrinks_the_batches(folder, monkeypatch, small_gpu):
    run = infer_with(
        monkeypatch, "little memory", folder, device="auto", batch_size=2, chunk_size=12
    )
    assert [note for note in run.notes if "memory" in note] == [
        "the GPU ran out of memory, so the batch size went down to 1",
        "the GPU ran out of memory, so it decodes 6 file(s) at a time",
        "the GPU ran out of memory, so it decodes 3 file(s) at a time",
    ]
    assert {(row.status, row.decoder) for _, row in run.rows} == {("scored", "nvimgcodec")}


def test_a_model_that_fits_at_no_batch_size_is_an_error(folder, monkeypatch, small_gpu):
    with pytest.raises(kit.KitError, match="it does not fit"):
        infer_with(monkeypatch, "no memory", folder, device="auto", batch_size=2)
