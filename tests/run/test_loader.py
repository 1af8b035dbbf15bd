"""The loader's GPU path, with emulated kernels and a stand-in decoder."""

import io
import sys
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pydicom
import pytest

import kit
from kit.cases.table import read_split
from kit.decode import gpu
from kit.run import cpu_pool, loader, reading
from kit.run.messages import Chunk, Plan
from kit.system.devices import Gpu
from kit.system.errors import UnavailableError
from kit.system.overlap import Clock
from tests.builders import SMALL, breast, good_rows, write_data
from tests.decode.test_guards import honest

RECIPE = kit.Recipe(**SMALL)


@pytest.fixture
def batches(emulated_gpu, monkeypatch):
    """DALI works and records its batch sizes. nvImageCodec is not installed."""
    sizes = []

    def absent(*_):
        raise UnavailableError("not installed")

    def backend(streams):
        sizes.append(len(streams))
        return [honest(stream) for stream in streams]

    monkeypatch.setattr(gpu, "NvImageCodec", absent)
    monkeypatch.setattr(gpu, "Dali", lambda *_: backend)
    return sizes


def open_loader(**settings):
    card, settings = Gpu("0", "emulated"), kit.Settings(**settings)
    plan = Plan(settings=settings, recipes=(RECIPE,), ensemble=None, gpu=card, threads=1)
    return closing(loader.Loader(plan, Clock()))


def test_each_file_takes_the_path_that_it_can(tmp_path, batches):
    rows = good_rows(4)
    native, file = pydicom.dcmread(io.BytesIO(rows[0][4])), io.BytesIO()
    native.set_pixel_data(breast(), "MONOCHROME2", 12)
    native.save_as(file)
    rows[1:1] = [("p", "native", "CC", "x", file.getvalue()), ("p", "gone", "CC", "x", None)]
    cases = read_split(write_data(tmp_path, rows))
    with open_loader() as opened:
        chunks = [Chunk(cases[:-1]), Chunk(cases[-1:], retry=True)]
        results = [pair for batch in opened.load(chunks, (RECIPE,)) for pair in batch]
        assert opened.notes == ["not using nvimgcodec: not installed"]
    assert [done.decoder for _, done in results] == [
        "dali",
        "pydicom",
        "",
        "dali",
        "dali",
        "pydicom",
    ]
    for case, done in results[:2] + results[3:]:
        np.testing.assert_array_equal(done.images[RECIPE], kit.prepare_image(case.path, RECIPE))


def test_a_large_chunk_is_decoded_in_bounded_batches(tmp_path, batches, monkeypatch):
    monkeypatch.setattr(loader, "BATCH_PIXELS", 4 * 300 * 240)
    cases = read_split(write_data(tmp_path, good_rows(9)))
    with open_loader() as opened:
        batches.clear()
        assert sum(map(len, opened.load([Chunk(cases)], (RECIPE,)))) == 9
    assert batches == [3, 3, 3]


def test_a_file_is_decoded_once_for_all_recipes(tmp_path, batches, monkeypatch):
    recipes = RECIPE, kit.Recipe(50, 70, "otsu", pad="center")
    cases, decode = read_split(write_data(tmp_path, good_rows(3))), Mock(wraps=cpu_pool.decode)
    with open_loader() as opened:
        batches.clear()
        on_gpu = [done for batch in opened.load([Chunk(cases)], recipes) for _, done in batch]
    monkeypatch.setattr(cpu_pool, "decode", decode)
    on_cpu = [cpu_pool._load(case, "auto", recipes) for case in cases]
    assert sum(batches) == decode.call_count == 3
    for case, done in zip(cases * 2, on_gpu + on_cpu, strict=True):
        for recipe in recipes:
            np.testing.assert_array_equal(done.images[recipe], kit.prepare_image(case.path, recipe))


def test_files_whose_reader_dies_are_decoded_on_the_cpu(tmp_path, batches, monkeypatch):
    cases = read_split(write_data(tmp_path, good_rows(2)))
    with open_loader() as opened:
        monkeypatch.setattr(reading, "_outlines", sys.exit)
        results = [done for batch in opened.load([Chunk(cases)], (RECIPE,)) for _, done in batch]
    assert [(done.decoder, done.error) for done in results] == [("pydicom", "")] * 2


def test_a_named_decoder_that_is_missing_is_an_error(batches):
    with pytest.raises(kit.KitError, match="decoder nvimgcodec does not work: not installed"):
        open_loader(decoder="nvimgcodec")
