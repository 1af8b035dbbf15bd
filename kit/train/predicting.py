"""`kit predict` for multi-label: the mean of the folds, cut at out-of-fold thresholds."""

import logging
from pathlib import Path

from safetensors.torch import load_file

from kit.cases.csv_files import csv_text, escape
from kit.cases.multilabel import channel_files, read_multilabel
from kit.cases.samples import some
from kit.results.evaluation.figures import best_thresholds
from kit.results.evaluation.out_of_fold import out_of_fold
from kit.system.errors import InputError
from kit.system.files import make_output_folder, write_atomically
from kit.system.log import show
from kit.train.classification import Inputs
from kit.train.images import Images
from kit.train.loaders import open_loader
from kit.train.networks import build_network
from kit.train.record import Record
from kit.train.run_folder import WEIGHTS
from kit.train.world import World, choose_device

_log = logging.getLogger(__name__)
SCORES = "scores.csv"


def predict_multilabel(record: Record, data: Path, output: Path) -> None:
    config, folder = record.config, data / "test" if (data / "test").is_dir() else data
    names = _ids(record, data, folder)
    files = [channel_files(folder, name, config.data.channels) for name in names]
    if missing := [str(path) for paths in files for path in paths if not path.is_file()]:
        raise InputError(f"{len(missing):,} file(s) are missing: {some(missing)}")
    make_output_folder(output)
    world, networks = World(choose_device(config.machine.device)), []
    for fold in record.finished:
        networks.append(build_network(record, starting_weights=False).eval().to(world.device))
        networks[-1].load_state_dict(load_file(record.fold_folder(fold) / WEIGHTS))
    _log.info(f"Scoring {len(names):,} images with {len(networks)} fold(s) on {world.describe()}.")
    images = Images(files, record.recipe.height, record.recipe.width, prepared=False)
    with open_loader(images, config.train.batch_size, config.machine, world) as (loader, _):
        logits = Inputs(record, loader, world).logits(networks, list(range(len(names))))
    scores = logits.sigmoid().mean(1).numpy()
    decided = scores > best_thresholds(out_of_fold([record.scores]).levels[0])
    chosen = [
        [name for name, has in zip(record.classes, row, strict=True) if has] for row in decided
    ]
    rows = [(n, "|".join(each), *row) for n, each, row in zip(names, chosen, scores, strict=True)]
    table = csv_text(map(escape, row) for row in [("id", "predicted", *record.classes), *rows])
    write_atomically(output / SCORES, table.encode())
    gap = "|" if any(" " in name for name in record.classes) else " "
    submission = [("Id", "Predicted"), *zip(names, map(gap.join, chosen), strict=True)]
    write_atomically(output / "submission.csv", csv_text(submission).encode())
    show(f"Results are in {output}")


def _ids(record: Record, data: Path, folder: Path) -> list[str]:
    """From the test set's table, or else from its files."""
    for table in filter(Path.is_file, (data / "test.csv", data / "sample_submission.csv")):
        samples = read_multilabel(table, (), images=folder, channels=record.config.data.channels)
        return [sample.image for sample in samples]
    endings = [f"_{channel}.png" for channel in record.config.data.channels]
    found = [path.name for path in folder.glob("*.png")]
    names = {name.removesuffix(end) for name in found for end in endings if name.endswith(end)}
    if not names:
        raise InputError(f"{folder} has no files such as <id>{endings[0]}; give --data-dir")
    return sorted(names)
