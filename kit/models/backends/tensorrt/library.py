"""Loading TensorRT, and turning its return values and log into errors."""

import functools
import importlib.util
from typing import Any, TypeVar

from kit.system.errors import UnavailableError, require

T = TypeVar("T")

RTX = "tensorrt-rtx"
MODULES = {"tensorrt": "tensorrt", RTX: "tensorrt_rtx"}
REMEDY = 'run pip install ".[gpu,tensorrt]" or ".[gpu,tensorrt-rtx]" in the mammo-kit checkout'
_OLDEST = (10, 3)


class TensorRtError(RuntimeError):
    """A call failed. During a run, that ends the worker, which is then replaced."""


def installed() -> list[str]:
    return [name for name, module in MODULES.items() if importlib.util.find_spec(module)]


def choose(backend: str) -> str:
    """One process can load only one of the two. Unless RTX is named, TensorRT comes first."""
    return RTX if backend == RTX else next(iter(installed()), "tensorrt")


class TensorRtLibrary:
    def __init__(self, name: str) -> None:
        self.name = name
        self.api: Any = require(MODULES[name], REMEDY)
        self.version: str = self.api.__version__
        if name != RTX and tuple(map(int, self.version.split(".")[:2])) < _OLDEST:
            raise UnavailableError(f"TensorRT {self.version} is older than 10.3; {REMEDY}")
        api, errors = self.api, list[str]()

        class Logger(api.ILogger):  # type: ignore[name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split()))

        self.logger, self._errors = Logger(), errors

    def check(self, result: T, action: str) -> T:
        """TensorRT reports a failure by returning None or False, and gives the cause in its log."""
        if result is None or result is False:
            raise self.failure(action)
        self._errors.clear()
        return result

    def create(self, kind: Any, *arguments: Any) -> Any:
        """A Builder, OnnxParser or Runtime. Their bindings raise TypeError for a null pointer."""
        try:
            return kind(*arguments, self.logger)
        except TypeError as error:
            raise self.failure(f"create a {kind.__name__}") from error

    def failure(self, action: str, *details: str) -> TensorRtError:
        causes = list(dict.fromkeys([*details, *self._errors]))[:2]
        self._errors.clear()
        cause = "; ".join(causes) or "it gives no reason"
        return TensorRtError(f"{self.name} {self.version} cannot {action}: {cause}")


@functools.cache
def load_library(name: str) -> TensorRtLibrary:
    """Once, because TensorRT keeps the first logger that it is given for the whole process."""
    return TensorRtLibrary(name)
