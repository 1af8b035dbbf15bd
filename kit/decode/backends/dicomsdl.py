"""Decoding on the CPU with dicomsdl."""

from typing import Any

from numpy.typing import NDArray

from kit.decode.dicom import Dicom
from kit.system.errors import require


def can_decode(dicom: Dicom) -> bool:
    """Plain lossless streams only. On others it can give wrong values or end the process."""
    return dicom.plain


def decode(dicom: Dicom) -> NDArray[Any]:
    return require("dicomsdl").open_memory(dicom.content).pixelData(storedvalue=True)
