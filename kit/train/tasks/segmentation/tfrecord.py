"""TFRecords of volumes, through DALI's reader on the CPU."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kit.system.errors import GPU_REMEDY, ImageError, require
from kit.train.tasks.segmentation.formats import numpy_volume
from kit.train.tasks.segmentation.volume import Array, Volume, axes_for, shape_text

MAX_RECORD_BYTES = 2**31 - 1  # Protocol Buffers' own limit.
_FRAME = 16  # bytes of a record's length and two checksums


def record_spans(path: Path) -> Iterator[tuple[int, int]]:
    """The offset and size of each record. Nothing can be found after one that is cut short."""
    start, size = 0, path.stat().st_size
    with path.open("rb") as file:
        for number in itertools.count():
            file.seek(start)
            length = int.from_bytes(file.read(8), "little") + _FRAME
            if start + length > size or length > MAX_RECORD_BYTES:
                raise ImageError(f"record {number} is cut short, or the file is compressed")
            yield start, length
            start += length
            if start == size:
                return


def read_record(
    path: Path, number: int, span: tuple[int, int], axes: str, *, masks: bool
) -> tuple[str, Volume, Volume | None]:
    """Its name, image and mask. Unless `axes` says otherwise, channels come first."""
    try:
        x, x_shape, y, y_shape, name = _features(path, span)
    except RuntimeError as error:
        raise ImageError(f"record {number} is damaged, or has features of other types") from error
    title = Path(name.tobytes().decode(errors="replace").replace("\0", "")).name.split(".")[0]
    return (
        "_".join(filter(None, (f"{number:04}", title))),
        _volume(x, x_shape, axes, f"X of record {number}"),
        _volume(y, y_shape, axes, f"Y of record {number}") if masks else None,
    )


def _features(path: Path, span: tuple[int, int]) -> list[Array]:
    """Each record has a pipeline of its own, since a bad one ends its pipeline."""
    dali = require("nvidia.dali", GPU_REMEDY)
    spec = require("nvidia.dali.tfrecord", GPU_REMEDY)
    features = {
        "X": spec.VarLenFeature(spec.float32, 0.0),
        "X_shape": spec.VarLenFeature(spec.int64, 0),
        "Y": spec.FixedLenFeature([], spec.string, ""),
        "Y_shape": spec.VarLenFeature(spec.int64, 0),
        "fname": spec.FixedLenFeature([], spec.string, ""),
    }
    with tempfile.NamedTemporaryFile("w", suffix=".idx") as index:
        index.write(f"{span[0]} {span[1]}\n")
        index.flush()
        pipeline = dali.Pipeline(1, num_threads=1, device_id=None, prefetch_queue_depth=1)
        with pipeline:
            read = dali.fn.readers.tfrecord(
                path=str(path), index_path=index.name, features=features
            )
            pipeline.set_outputs(*(read[name] for name in features))
        pipeline.build()
    found = (np.array(each[0]) for each in pipeline.run())
    # For an absent feature, DALI gives a scalar of whatever was in memory.
    return [values if values.ndim else np.empty(0, values.dtype) for values in found]


def _volume(values: Array, stated: Array, axes: str, title: str) -> Volume:
    shape = stated.tolist()
    if not values.size or not shape:
        raise ImageError(f"{title} or its shape is absent; a record has X, X_shape, Y and Y_shape")
    if math.prod(shape) != values.size:
        raise ImageError(f"{title} has {values.size:,} values for a shape of {shape_text(shape)}")
    default = "CDHW" if len(shape) == 4 else "CHW"
    return numpy_volume(values.reshape(shape), axes_for(shape, axes or default))
