"""Reading one sample's files on the CPU. Every loader must give what this gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from kit.system.errors import ImageError

_ENDINGS = {".jpg": b"\xff\xd9", ".png": b"IEND"}


@dataclass(frozen=True)
class Images:
    """A prepared image stays uint8. Channels are resized, to float32 from 0 to 1."""

    files: Sequence[tuple[Path, ...]]
    height: int
    width: int
    prepared: bool

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.stack([self.plane(path) for path in self.files[index]])

    def plane(self, path: Path) -> torch.Tensor:
        pixels = cv2.imdecode(read_encoded(path), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ImageError(f"{path} cannot be decoded")
        if pixels.ndim == 3 and (pixels[..., :3] == pixels[..., :1]).all():
            pixels = pixels[..., 0].copy()
        if pixels.ndim != 2:
            raise ImageError(f"{path} is in colour; each file must hold one channel")
        size = (self.height, self.width)
        if self.prepared:
            if (pixels.shape, pixels.dtype) != (size, np.uint8):
                raise ImageError(
                    f"{path} is {pixels.shape} {pixels.dtype}, not the recipe's {size}"
                )
            return torch.from_numpy(pixels)
        return resized(torch.from_numpy(pixels / np.float32(2 ** (8 * pixels.itemsize) - 1)), size)


def resized(plane: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    if plane.shape == size:
        return plane
    return torch.nn.functional.interpolate(
        plane[None, None], size, mode="bilinear", antialias=True
    )[0, 0]


def read_encoded(path: Path) -> NDArray[np.uint8]:
    """Decoders fill in the rest of a JPEG that was cut short, so its end is looked for here."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error
    if _ENDINGS[path.suffix] not in content[-64:]:
        raise ImageError(f"{path} is truncated, or is not a {path.suffix[1:].upper()} file")
    return np.frombuffer(content, np.uint8)
