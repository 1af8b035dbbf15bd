"""One slice of a case, beside its truth and its prediction."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kit.results.pictures import as_png
from kit.train.tasks.segmentation.record import SegmentationRecord, VolumeCase
from kit.train.tasks.segmentation.volume import Array

_COLOURS = colormaps["tab10"]([1, 9, 2, 3, 4, 8, 6, 0, 5])  # They repeat after nine classes.
_OPACITY = 0.55


def draw_slice(
    record: SegmentationRecord, case: VolumeCase, arrays: tuple[Array, ...], plane: int
) -> bytes:
    """The first channel of each."""
    image, truth, result = (each[plane, ..., 0] for each in arrays)
    figure = Figure((10, 4), layout="constrained")
    figure.suptitle(f"{case.name}, slice {plane}, held out from fold {case.fold}", parse_math=False)
    panels, names = figure.subplots(1, 3), record.config.data.classes
    low, high = np.percentile(image.astype(np.float32), [0.5, 99.5])
    for axes, title, values in zip(
        panels, ("Image", "Truth", "Prediction"), (None, truth, result), strict=True
    ):
        axes.set(title=title, xticks=[], yticks=[])
        axes.imshow(image, cmap="gray", vmin=low, vmax=high)
        if values is not None and names:
            colours = _COLOURS[(values.astype(int) - 1) % len(_COLOURS)]
            colours[..., 3] = _OPACITY * (values > 0)
            axes.imshow(colours, interpolation="nearest")
        elif values is not None:
            shown = axes.imshow(values, vmin=truth.min(), vmax=truth.max())
    if not names:
        figure.colorbar(shown, ax=panels, shrink=0.8)
    elif present := [n for n in np.union1d(truth, result).tolist() if n][:18]:
        keys = [Patch(color=_COLOURS[(n - 1) % len(_COLOURS)]) for n in present]
        labels = [names[n] for n in present]
        legend = figure.legend(keys, labels, loc="outside lower center", ncols=6, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return as_png(figure)
