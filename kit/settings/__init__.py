"""How a run is carried out. Nothing here changes a pixel, and only a time budget changes a vote."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kit.settings.fields import duration, normalise, option

Device = Literal["auto", "cpu", "gpu"]
Decoder = Literal["auto", "cupy", "nvimgcodec", "dali", "pydicom", "dicomsdl"]
Backend = Literal["auto", "tensorrt", "tensorrt-rtx", "torch", "onnxruntime"]
EngineBackend = Literal["auto", "tensorrt", "tensorrt-rtx"]
Precision = Literal["fp16", "fp32"]
Split = Literal["auto", "train", "test"]
Kind = Literal["2d", "synthetic", "tomosynthesis"]


@dataclass(frozen=True, kw_only=True)
class LoadSettings:
    """What every run that reads DICOMs has in common."""

    data_dir: str = option(
        "", "folder with a table and its images, any folder tree, a file or a list"
    )
    files: tuple[str, ...] = option((), "more files, folders or lists, read by their headers")
    output_dir: str = option(".", "folder for the results")
    boxes: str = option("", "table of boxes, for a recipe that crops by them; else the data's")
    chunk_size: int = option(64, "images that a worker takes at a time", low=1, high=100_000)
    device: Device = option("auto", "where the work is done; gpu never scores on the CPU")
    decoder: Decoder = option("auto", "library that decodes the files")
    workers: int = option(0, "worker processes; 0 is one for each GPU, or one", low=0, high=64)
    threads: int = option(0, "CPU cores for each worker; 0 shares them out", low=0, high=1024)
    strict: bool = option(False, "fail, after writing the results, if any image fails")
    resume: bool = option(True, "keep what the output folder's journal has of the same run")
    hang_timeout: float = duration(600.0, "a worker that is silent this long is replaced", low=1)
    scheduler: str = option("", "address of a Dask scheduler whose workers do the work")
    trust_code: bool = option(False, "run the Python code that the models or the recipe name")

    def __post_init__(self) -> None:
        normalise(self)

    @property
    def sources(self) -> list[Path]:
        """Empty for the demo."""
        return [Path(name).expanduser() for name in (self.data_dir, *self.files) if name]


@dataclass(frozen=True, kw_only=True)
class Settings(LoadSettings):
    """The settings of `kit infer`, and in capitals the parameters of infer.ipynb."""

    model_dir: str = option("", "folder with ensemble.json, or the word demo")
    batch_size: int = option(8, "images in one call to a model", low=1, high=1024)
    backend: Backend = option("auto", "library that runs the models")
    early_stop: bool = option(True, "skip the members whose votes cannot change the result")
    compile: bool = option(True, "compile PyTorch networks for the GPU")
    fused: bool = option(True, "run EfficientNet and ConvNeXt blocks in the kit's own kernels")
    precision: Precision = option("fp16", "arithmetic of the models on the GPU")
    engine_dir: str = option("", "engines built ahead of time; else engines in the model folder")
    time_budget: float = duration(
        0.0, "finish within this, such as 8.5h, with fewer members if need be"
    )


@dataclass(frozen=True, kw_only=True)
class PrepareSettings(LoadSettings):
    """The settings of `kit prepare`, and in capitals the parameters of prepare.ipynb."""

    output_dir: str = option("prepared", "folder for the images and their recipe")
    split: Split = option("auto", "which table and images to read; auto prefers train")
    recipe_file: str = option("", "a recipe that the explorer saved, or a prepared folder")
    kinds: tuple[Kind, ...] = option(("2d",), "the kinds of image to prepare")


@dataclass(frozen=True, kw_only=True)
class CasesSettings:
    """The settings of `kit cases`."""

    data_dir: str = option("", "folder with a table and its images, any tree, a file or a list")
    files: tuple[str, ...] = option((), "more files, folders or lists, read by their headers")
    out: str = option("cases.csv", "file for the table")
    split: Split = option("auto", "which table or part of a set to read; auto prefers test.csv")
    boxes: str = option("", "table of crop boxes to add; else the data's boxes.csv, if any")
    columns: tuple[str, ...] = option((), "a table's own titles, such as patient_id=Subject")
    pattern: str = option("", "a table's files, such as 'images/{Subject}/{File}.dcm'")

    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class PipelineSettings:
    """In capitals, the parameters of pipeline.ipynb."""

    data_dir: str = option("", "folder with a table and its images, or any folder tree")
    model_dir: str = option("", "folder with ensemble.json, or the word demo")
    device: Device = option("auto", "where the work is done")
    trust_code: bool = option(False, "run the Python code that the models or the recipe name")

    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class BenchSettings(Settings):
    """The settings of `kit bench`."""

    model_dir: str = option("", "model folder, or demo; without it, the reference is made")
    reference: str = option(
        "original", "random networks to time: original, rsna-winner or one timm network"
    )
    baseline: bool = option(False, "also time each fused network in torch.compile")
    images: int = option(0, "time only this many of the first images; 0 is all", low=0, high=10**9)
    score: bool = option(True, "time the models too, and not only the way to their input")
