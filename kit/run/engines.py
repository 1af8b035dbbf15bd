"""`kit engines`: building TensorRT engines ahead of a run."""

from dataclasses import replace

from kit import demo
from kit.models.backends.tensorrt.ahead import BuiltEngine, EngineSettings, build_all
from kit.models.ensemble import read_ensemble
from kit.system.child import call_in_child
from kit.system.old_child import printer


def build_engines(settings: EngineSettings, *, quiet: bool = False) -> list[BuiltEngine]:
    """Write one engine for each member. If any fails, the others are written before it raises.

    Without `model_dir`, it builds the demo's models, into `engines` in the working directory.
    """
    say = printer(quiet=quiet)
    if settings.model_dir in ("", demo.NAME):
        say("DEMO: building the toy models. Name a model folder to build your own.")
        settings = replace(settings, output_dir=settings.output_dir or "engines")
    with demo.model_folder(settings.model_dir) as models:
        # In a child, so that a notebook can change libraries, and keeps no GPU memory.
        return call_in_child(build_all, read_ensemble(models), settings)
