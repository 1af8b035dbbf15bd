"""From a TOML file or a run's folder to its task, config and record."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kit.results.training_files import unfinished
from kit.system.errors import InputError
from kit.train.config import Config, TaskName
from kit.train.config_file import build_config, read_content
from kit.train.record import Record
from kit.train.task import TaskDefinition
from kit.train.tasks.classification.task import CLASSIFICATION_TASK
from kit.train.tasks.segmentation.task import SEGMENTATION_TASK

TASKS: dict[TaskName, TaskDefinition[Any]] = {
    "mammography": CLASSIFICATION_TASK,
    "multilabel": CLASSIFICATION_TASK,
    "segmentation": SEGMENTATION_TASK,
    "regression": SEGMENTATION_TASK,
}


def read_config(path: Path, changes: Sequence[str] = ()) -> Config:
    """`changes` are such as train.epochs=3."""
    content = read_content(path, changes)
    config_type: type[Config] = TASKS[content["task"]].record_type.config_type
    return build_config(config_type, content, str(path)).checked(content, path)


def read_record(folder: Path) -> Record | None:
    for task in TASKS.values():
        if (folder / task.record_type.file_name).exists():
            return task.record_type.read(folder)
    return None


def open_training(source: str) -> Record:
    """From its TOML file or its folder. At least one fold is finished."""
    path = Path(source).expanduser()
    config = None if path.is_dir() else read_config(path)
    folder = config.folder if config else path
    record = read_record(folder)
    if record and config and not isinstance(config, record.config_type):
        raise InputError(
            f"{folder} holds a {record.config.task} training, but {path} is for {config.task}"
        )
    if not (record and record.finished):
        raise unfinished(folder)
    return record.updated(config) if config else record
