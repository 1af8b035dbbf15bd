"""What the stages may use of this machine."""

from collections.abc import Sequence

from kit.decode.gpu import GPU_DECODERS
from kit.settings import LoadSettings
from kit.system.devices import Gpu
from kit.system.errors import InputError, UnavailableError

_MOST_THREADS = 32


def choose_gpu(settings: LoadSettings, gpus: Sequence[Gpu]) -> Gpu | None:
    """The first, if the settings allow one. A choice that needs one and finds none is an error."""
    if settings.device == "cpu":
        if settings.decoder in GPU_DECODERS:
            raise InputError(f"decoder {settings.decoder} runs on the GPU, but device is cpu")
        return None
    if not gpus and (settings.device == "gpu" or settings.decoder in GPU_DECODERS):
        asked = "device gpu" if settings.device == "gpu" else f"decoder {settings.decoder}"
        raise UnavailableError(f"{asked} needs an NVIDIA GPU, and none is visible; see kit doctor")
    return gpus[0] if gpus else None


def choose_threads(settings: LoadSettings, cores: int) -> int:
    return settings.threads or min(max(1, cores), _MOST_THREADS)
