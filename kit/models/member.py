"""One model of an ensemble, as ensemble.json describes it."""

from dataclasses import dataclass

from kit.preprocess.recipe import Recipe
from kit.settings.fields import normalise, option
from kit.system.errors import InputError

RESULT_COLUMNS = ("patient_id", "image_id", "prediction_id", "status", "reason", "decoder")
"""The columns of images.csv that come before the members', and so cannot name one."""
SOURCE_COLUMNS = ("study_id", "laterality", "view", "path")
"""They follow the members' where there was no table."""
MEMBERS_USED = "members_used"
FILE_KEYS = ("onnx", "weights", "program", "engine")


@dataclass(frozen=True, kw_only=True)
class Member:
    """File names are relative to the model folder."""

    name: str
    threshold: float | None = option(None, "it votes above this score", low=0, high=1)
    weight: float = option(1.0, "its share of a mean", low=0, high=1e9)
    onnx: str = ""
    weights: str = ""
    program: str = ""
    engine: str = ""
    network: str = ""
    channels: int = option(1, "input channels of the network", low=1, high=3)
    pool: str = "avg"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    sigmoid: bool = option(True, "a sigmoid follows the network or program")
    recipe: Recipe | None = None

    def __post_init__(self) -> None:
        normalise(self)
        if not self.name.strip() or self.name in (*RESULT_COLUMNS, *SOURCE_COLUMNS, MEMBERS_USED):
            raise InputError(f"name cannot be {self.name!r}: it names a column of images.csv")
        check_normalisation(self.channels, self.mean, self.std)
        self.check_files()

    def check_files(self) -> None:
        if not self.files:
            raise InputError("it needs onnx, weights, program or engine")
        if self.weights and not self.network:
            raise InputError("weights needs network, the name of a timm architecture")
        if self.weights and self.program:
            raise InputError("it can have weights or program, but not both")

    @property
    def files(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in FILE_KEYS if getattr(self, key)}

    @property
    def for_torch(self) -> str:
        """The file that PyTorch runs, if there is one."""
        return self.weights or self.program

    @property
    def only_engine(self) -> bool:
        """Whether it has nothing to build an engine from, or to compare one with."""
        return not (self.onnx or self.for_torch)


def check_normalisation(channels: int, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 or 3, got {channels}")
    for key, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            raise InputError(f"{key} has {len(values)} values, but channels is {channels}")
    if min(std) <= 0:
        raise InputError(f"std must be above 0, got {min(std)}")
