"""A tiny model with a known score, to find out in seconds whether engines work here."""

from pathlib import Path

import numpy as np

from kit.models.member import Member
from kit.models.probe import probe_image
from kit.preprocess.recipe import Recipe

TRIAL_RECIPE = Recipe(height=64, width=32)
_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
trial (float[n, 1, 64, 32] pixels) => (float[n, 1, 1, 1] score) {
    weights = Constant <value = float[1, 1, 1, 1] {0.00390625}> ()
    scaled = Conv (pixels, weights)
    score = GlobalAveragePool (scaled)
}
"""


def write_trial(folder: Path) -> tuple[Member, float]:
    """The member, and the score that it gives the probe image."""
    import onnx.parser

    member = Member(name="trial", onnx="trial.onnx")
    (folder / member.onnx).write_bytes(onnx.parser.parse_model(_GRAPH).SerializeToString())
    return member, float(np.mean(probe_image(TRIAL_RECIPE)) / 256)
