"""`kit predict` for segmentation: the mean of the folds, written in each input's size and form."""

import logging
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from kit.cases.csv_files import csv_text, escape
from kit.cases.samples import some
from kit.system.errors import ImageError, InputError, RunError
from kit.system.files import make_output_folder, replacing, write_atomically
from kit.system.log import show
from kit.train.fold import explaining_memory
from kit.train.segment.config import PREDICTIONS, VOLUMES
from kit.train.segment.examples import Example, Reader
from kit.train.segment.listing import Source, absolute, find, suffix_of
from kit.train.segment.network import load_network
from kit.train.segment.record import Record
from kit.train.segment.store import Moments
from kit.train.segment.windows import Predictor
from kit.train.settings import PredictSettings
from kit.train.world import World, choose_device

_log = logging.getLogger(__name__)
TABLE = "predictions.csv"
_COLUMNS = ("input", "output", "status", "reason")


def predict(record: Record, settings: PredictSettings) -> Path:
    """A bad file or record costs only its own row, and the error comes after all the others."""
    if not (place := settings.data_dir or record.config.data.test):
        raise InputError("name the images with --data-dir, or with data.test in the config")
    output = absolute(settings.output_dir or record.folder / PREDICTIONS)
    sources = _sources(absolute(place), output, record)
    world = World(choose_device(record.config.machine.device))
    networks = [load_network(record, fold) for fold in record.finished]
    predictor, rows = Predictor(networks, record, world, settings), list[tuple[str, ...]]()
    make_output_folder(output)
    _log.info(
        f"Predicting {len(sources):,} file(s) with {len(networks)} fold(s) on {world.describe()}."
    )
    _write_table(output, rows)
    with closing(Reader(record.config, targets=False)) as read, explaining_memory():
        try:
            for source in sources:
                for example in read.each(source):
                    rows.append(_row(source.image, example, predictor, record, output))
        finally:
            _write_table(output, rows)
    if failed := [reason for *_, status, reason in rows if status == "failed"]:
        raise RunError(
            f"{len(failed):,} of {len(rows):,} failed ({some(failed)}). "
            f"The others are written, and {output / TABLE} lists all"
        )
    show(f"Results are in {output}")
    return output


def _sources(place: Path, output: Path, record: Record) -> list[Source]:
    """Results take their inputs' names, so they must not land on images or on true masks."""
    if place.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output} holds the images; choose another --out")
    if not (output / TABLE).exists() and (
        taken := next(filter(suffix_of, output.rglob("*")), None)
    ):
        raise InputError(f"{output} has files such as {taken.name} already; choose another --out")
    return find(str(place), [output, record.folder / VOLUMES])


def _row(
    path: Path, example: Example | ImageError, predictor: Predictor, record: Record, output: Path
) -> tuple[str, ...]:
    if isinstance(example, ImageError):
        return str(path), "", "failed", str(example)
    try:
        check_channels(example, record)
        image, name = example.image, example.name + example.image.suffix
        result = predictor.result(image.values, record.scaling(partial(Moments.of, image.values)))
        if values := record.config.data.mask_values:
            result = np.array(values, np.min_scalar_type(max(values)))[result]
        make_output_folder((output / name).parent)
        with replacing(output / name) as partial_file:
            image.write(partial_file, result)
    except ImageError as error:
        return str(path), "", "failed", f"{path}: {error}"
    except OSError as error:
        raise RunError(f"cannot write to {output}: {error.strerror or error}") from error
    return str(path), name, "written", example.note


def check_channels(example: Example, record: Record) -> None:
    pairs = [("image", example.image.values, record.channels)]
    if example.target is not None and record.config.regression:
        pairs.append(("target", example.target, record.outputs))
    for part, values, wanted in pairs:
        if values.shape[-1] != wanted:
            raise ImageError(
                f"the {part} of {example.name} has {values.shape[-1]} channel(s), "
                f"but the training's had {wanted}"
            )


def _write_table(output: Path, rows: list[tuple[str, ...]]) -> None:
    table = csv_text(map(escape, row) for row in [_COLUMNS, *rows])
    write_atomically(output / TABLE, table.encode(errors="backslashreplace"))
