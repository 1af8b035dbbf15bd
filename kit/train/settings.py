"""The flags of the training commands, and in capitals the parameters of their notebooks."""

from dataclasses import dataclass

from kit.fields import normalise, option


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    config: str = option("", "the TOML file; without it, a demo on phantoms")
    output_dir: str = option("", "folder for the run; by default, as the file says")
    set: tuple[str, ...] = option((), "changes to the file's keys, such as train.epochs=3")
    folds: tuple[int, ...] = option((), "train only these folds, from 0")
    processes: int = option(1, "start this many with torchrun, one for each GPU", low=1, high=64)
    benchmark: bool = option(False, "only time the steps, beside those of a plain loop")
    warmup_steps: int = option(10, "steps of the benchmark that are not timed", low=0, high=10**6)
    steps: int = option(30, "steps of the benchmark that are timed", low=1, high=10**6)

    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    sources: tuple[str, ...] = option((), "trainings, by TOML file or folder; or a run's results")
    labels: str = option("", "table with the truth for a run's results; else the training's")
    label: str = option("", "its column; by default the training's, or cancer")
    output_dir: str = option("", "folder for the report; by default, evaluation beside the scores")
    resamples: int = option(500, "bootstrap samples of patients; 0 for none", low=0, high=100_000)

    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    config: str = option("", "the training, by TOML file or folder")
    data_dir: str = option("", "folder with the test set; by default, that of the training's table")
    output_dir: str = option("", "folder for the results; by default, predictions in the run's")

    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    sources: tuple[str, ...] = option((), "trainings, by TOML file or folder")
    output_dir: str = option("models", "the model folder to write")
    replace: bool = option(False, "replace the ensemble that is in the folder")

    def __post_init__(self) -> None:
        normalise(self)
