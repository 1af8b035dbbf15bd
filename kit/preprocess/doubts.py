"""Signs that a recipe has cropped or flipped an image badly."""

import math

from kit.cases.case import Hints
from kit.preprocess.geometry import side_of
from kit.preprocess.stages import Stages

MOST_TISSUE_CUT = 0.15
LEAST_AREA_KEPT = 0.03


def doubts(stages: Stages, hints: Hints) -> list[str]:
    image, crop, found = stages.windowed, stages.placement.crop, []
    if (cut := 1 - crop.holds(*image.tissue_places()).mean()) > MOST_TISSUE_CUT:
        found.append(f"{cut:.0%} of the tissue is cut off")
    if (area := math.prod(crop.shape) / image.grey.size) < LEAST_AREA_KEPT:
        found.append(f"only {area:.1%} of the image is kept")
    side = side_of(hints.laterality, image.header.laterality)
    if side and stages.recipe.flip != "none" and image.wall_is_right != (side == "R"):
        wall = "right" if image.wall_is_right else "left"
        found.append(f"the flip is at odds with laterality {side}: the {wall} edge is the brighter")
    return found
