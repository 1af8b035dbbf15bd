"""The explorer: widgets that show what the model sees. Importing this loads no ipywidgets."""

import os
from typing import TYPE_CHECKING, Any

from kit.explore.settings import ExploreSettings
from kit.settings.fields import from_json

if TYPE_CHECKING:
    from kit.explore.app import Explorer

__all__ = ["ExploreSettings", "open_explorer"]


def open_explorer(
    data_dir: str | os.PathLike[str] = "",
    model_dir: str | os.PathLike[str] = "",
    run_dir: str | os.PathLike[str] = "",
    **settings: Any,
) -> "Explorer":
    """A widget, to end a notebook's cell with. With no arguments it shows the demo.

    `settings` are the other fields of ExploreSettings.
    """
    from kit.explore.app import Explorer

    settings |= {"data_dir": data_dir, "model_dir": model_dir, "run_dir": run_dir}
    return Explorer(from_json(ExploreSettings, settings, "open_explorer"))
