"""The errors that are meant for the user."""

import importlib
from types import ModuleType


class KitError(Exception):
    """Base of every error meant for the user. Its message is complete without a traceback."""


class InputError(KitError, ValueError):
    """A setting, table, recipe or model folder is wrong. Raised before any image is read."""


class ImageError(KitError):
    """One image cannot be used. In a run it costs only that image's row."""


class UnavailableError(KitError):
    """A device, decoder or runner does not work on this machine."""


class RunError(KitError):
    """A run did not succeed. Whatever it could produce has been written."""


class CrashError(RunError):
    """A child process died or hung, or met an error that it cannot carry on from."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"the process died ({self.reason})"


CARRIES_ON = "once that is put right, the same command carries on"
GPU_REMEDY = 'run pip install ".[gpu]" (CUDA 12) or ".[gpu13]" (CUDA 13) in the mammo-kit checkout'
TORCH_REMEDY = 'run pip install ".[torch]" in the mammo-kit checkout'
TRAIN_REMEDY = 'run pip install ".[train]" in the mammo-kit checkout'


def describe(error: BaseException) -> str:
    """One line about an error, short enough for a table cell unless it is one of ours."""
    text = " ".join(str(error).split())
    return text if isinstance(error, KitError) else f"{type(error).__name__}: {text}"[:400]


def require(module: str, remedy: str = "") -> ModuleType:
    """Import a library, or raise UnavailableError saying how to get it."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # A CUDA library that does not fit the driver raises anything.
        remedy = remedy or f"run pip install {module}"
        raise UnavailableError(f"cannot import {module} ({describe(error)}); {remedy}") from error
