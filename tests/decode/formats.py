"""One small file in every format that the kit reads."""

import io

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

from kit.decode.codestream import JPEG_LOSSLESS
from kit.decode.synthetic import encode_dicom
from tests.builders import breast

PIXELS = breast(shape=(88, 72))


def dicom(syntax, pixels=PIXELS, frame=None, fragments=1, **tags):
    """`frame` is the compressed stream, where the syntax has one."""
    dataset = pydicom.dcmread(io.BytesIO(encode_dicom(PIXELS, JPEG_LOSSLESS, 12)))
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = "1.2.3"
    del dataset.PixelData
    dataset.Rows, dataset.Columns = pixels.shape
    dataset.BitsAllocated = 8 * pixels.itemsize
    dataset.BitsStored = min(12, dataset.BitsAllocated)
    dataset.PixelRepresentation = int(pixels.dtype.kind == "i")
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    native = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    if frame:
        dataset.add_new("PixelData", "OB", encapsulate([bytes(frame)], fragments))
    else:
        dataset.add_new("PixelData", "OW", native)
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax == uid.RLELossless and not frame:
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    file, fresh = io.BytesIO(), pydicom.Dataset(dict(dataset.items()))
    fresh.file_meta = dataset.file_meta
    pydicom.dcmwrite(file, fresh, enforce_file_format=True)
    return file.getvalue()


def bare(content):
    """Without its preamble and its file meta information."""
    return content[144 + int.from_bytes(content[140:144], "little") :]


def every_format():
    """Name -> (content, the stored values, how far a lossy codec may stray from them)."""
    eight, signed = (PIXELS >> 4).astype(np.uint8), PIXELS.astype(np.int16) - 2000
    jpeg, j2k = imagecodecs.jpeg8_encode, imagecodecs.jpeg2k_encode
    lossless = {
        "implicit": dicom(uid.ImplicitVRLittleEndian),
        "explicit": dicom(uid.ExplicitVRLittleEndian),
        "big-endian": dicom(uid.ExplicitVRBigEndian),
        "deflated": dicom(uid.DeflatedExplicitVRLittleEndian),
        "rle": dicom(uid.RLELossless),
        "jpeg-ls": dicom(uid.JPEGLSLossless, frame=imagecodecs.jpegls_encode(PIXELS), fragments=3),
        "j2k": dicom(uid.JPEG2000Lossless, frame=j2k(PIXELS, level=0, codecformat="j2k")),
        "jp2": dicom(uid.JPEG2000Lossless, frame=j2k(PIXELS, level=0, codecformat="jp2")),
        "htj2k": dicom(uid.HTJ2KLossless, frame=imagecodecs.htj2k_encode(PIXELS, reversible=True)),
        "htj2k-tiles": dicom(
            uid.HTJ2K, frame=imagecodecs.htj2k_encode(PIXELS, reversible=True, tile=(32, 32))
        ),
        "png-16": bytes(imagecodecs.png_encode(PIXELS)),
    }
    for predictor in range(1, 8):
        frame = jpeg(PIXELS, lossless=True, predictor=predictor, bitspersample=12)
        lossless[f"predictor-{predictor}"] = dicom(uid.JPEGLossless, frame=frame)
    lossless |= {f"bare-{n}": bare(lossless[n]) for n in ("implicit", "explicit", "big-endian")}
    lossless |= {f"no-preamble-{n}": lossless[n][132:] for n in ("deflated", "predictor-1", "j2k")}
    extended = jpeg(PIXELS, level=100, bitspersample=12)
    return {name: (content, PIXELS, 0) for name, content in lossless.items()} | {
        "signed": (dicom(uid.ExplicitVRLittleEndian, signed), signed, 0),
        "signed-rle": (dicom(uid.RLELossless, signed), signed, 0),
        "png-8": (bytes(imagecodecs.png_encode(eight)), eight, 0),
        "png-grey-as-rgb": (bytes(imagecodecs.png_encode(np.dstack([eight] * 3))), eight, 0),
        "baseline": (dicom(uid.JPEGBaseline8Bit, eight, jpeg(eight, level=100)), eight, 2),
        "extended": (dicom(uid.JPEGExtended12Bit, frame=extended), PIXELS, 4),
    }
