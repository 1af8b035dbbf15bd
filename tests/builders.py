"""Files for tests: DICOMs, data folders and model folders."""

import csv
import io
import json

import cv2
import numpy as np
import onnx
import onnx.parser
import pydicom
from onnx import TensorProto, helper, numpy_helper
from pydicom.encaps import encapsulate, get_frame

from kit.decode.codestream import CODECS, JPEG_2000, JPEG_LOSSLESS
from kit.decode.synthetic import encode_dicom

KINDS = [(codec, bits) for codec in CODECS for bits in (8, 10, 12, 14, 16)]
SMALL = {"height": 96, "width": 64}


def breast(seed=0, shape=(300, 240), bits=12, reach=0.6, span=0.4, middle=0.5):
    """A noisy half ellipse against the left edge."""
    random = np.random.default_rng(seed)
    y, x = np.indices(shape)
    inside = (x / (reach * shape[1])) ** 2 + ((y / shape[0] - middle) / span) ** 2 < 1
    texture = cv2.resize(random.random((9, 9)), shape[::-1]) * 0.7 + random.random(shape) * 0.3
    return (inside * texture * (2**bits - 1)).astype(np.uint16)


def write_dicom(path, pixels, codec=JPEG_LOSSLESS, bits=12, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_dicom(np.ascontiguousarray(pixels), codec, bits, **tags))
    return path


def with_frame(content, change, fragments=1):
    """A well-formed file whose frame has been through `change`."""
    dataset = pydicom.dcmread(io.BytesIO(content))
    frame = change(get_frame(dataset.PixelData, 0, number_of_frames=1))
    dataset.PixelData = encapsulate([frame], fragments_per_frame=fragments)
    file = io.BytesIO()
    dataset.save_as(file)
    return file.getvalue()


def bad_files():
    """Name -> (content, or None for no file; a word that the reason must contain)."""
    files = {
        "missing": (None, "missing"),
        "empty": (b"", "empty"),
        "text": (b"<html>404</html>" * 40, "not a DICOM"),
    }
    for name, codec in (("j2k", JPEG_2000), ("jll", JPEG_LOSSLESS)):
        whole = encode_dicom(breast(), codec, 12)
        files |= {
            f"{name}-blank": (encode_dicom(np.zeros((300, 240)), codec, 12), "blank"),
            f"{name}-cut-file": (whole[: len(whole) // 2], "truncated"),
            f"{name}-cut-header": (whole[:300], "truncated"),
            f"{name}-cut-frame": (with_frame(whole, lambda f: f[: len(f) // 2]), "truncated"),
            f"{name}-cut-and-closed": (
                with_frame(whole, lambda f: f[: len(f) // 4 * 2] + b"\xff\xd9"),
                "truncated",
            ),
            f"{name}-wrong-size": (encode_dicom(breast(), codec, 12, Rows=299), "299x240"),
        }
    return files


def write_data(folder, rows, split="test"):
    """Rows are (patient_id, image_id, view, prediction_id, file content or None)."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{split}.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "image_id", "view", "prediction_id"])
        writer.writerows(row[:4] for row in rows)
    for patient, image, _, _, content in rows:
        if content is not None:
            path = folder / f"{split}_images" / str(patient) / f"{image}.dcm"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return folder


def good_rows(count):
    """Images of both codecs that differ in brightness, two to a breast."""
    return [
        (
            f"p{index // 4}",
            f"i{index}",
            ("CC", "MLO")[index % 2],
            f"p{index // 4}_{'LR'[index // 2 % 2]}",
            encode_dicom(breast(index), CODECS[index // 3 % 2], 12),
        )
        for index in range(count)
    ]


def write_onnx(path, shape=("n", 1, 96, 64), element=TensorProto.FLOAT, gain=1 / 255):
    """A model whose score is the mean pixel times `gain`."""
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
            helper.make_node("ReduceMean", ["wide"], ["mean"], axes=[1, 2, 3], keepdims=0),
            helper.make_node("Mul", ["mean", "gain"], ["y"]),
        ],
        "mean",
        [helper.make_tensor_value_info("x", element, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape[:1])],
        [numpy_helper.from_array(np.array(gain, np.float32), "gain")],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def write_text_onnx(path, text):
    """From a graph's signature and body in ONNX's text format."""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}'), path)
    return path


def write_convolution(path, shape="n, 1, 96, 64"):
    """A model whose score is the mean pixel over 256, by way of a convolution."""
    return write_text_onnx(
        path,
        f"""(float[{shape}] x) => (float[{shape.partition(",")[0]}] y)
        <float[1, 1, 1, 1] gain = {{0.00390625}}> {{
            scaled = Conv (x, gain)
            y = ReduceMean <axes = [1, 2, 3], keepdims = 0> (scaled)
        }}""",
    )


def write_ensemble(folder, members, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    content = {"format": 1, "recipe": SMALL, "members": members} | keys
    (folder / "ensemble.json").write_text(json.dumps(content))
    return folder


def write_mean_models(folder, thresholds=(0.2, 0.3, 0.4), **options):
    write_onnx(folder / "mean.onnx", **options)
    members = [
        {"name": f"m{index}", "threshold": threshold, "onnx": "mean.onnx"}
        for index, threshold in enumerate(thresholds)
    ]
    return write_ensemble(folder, members)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
