"""What kind of image a header describes: its view, its side, and whether models can use it."""

import re
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID

from kit.cases.case import SIDES, code

# DICOM PS3.16 CID 4014: each view's SNOMED CT code, its older SNOMED RT code and its meaning.
_VIEWS = {
    "CC": ("399162004", "R-10242", "cranio-caudal"),
    "MLO": ("399368009", "R-10226", "medio-lateral oblique"),
    "ML": ("399260004", "R-10224", "medio-lateral"),
    "LM": ("399352003", "R-10228", "latero-medial"),
    "LMO": ("399099002", "R-10230", "latero-medial oblique"),
    "FB": ("399196006", "R-10244", "caudo-cranial"),
    "XCCL": ("399192008", "R-1024A", "cranio-caudal exaggerated laterally"),
    "XCCM": ("399101009", "R-1024B", "cranio-caudal exaggerated medially"),
    "SIO": ("399188001", "R-102D0", "superolateral to inferomedial oblique"),
    "ISO": ("441555000", "R-40AAA", "inferomedial to superolateral oblique"),
    "SPECIMEN": ("127457009", "G-8310", "tissue specimen from breast"),
}
_MAGNIFICATION = ("399163009", "R-102D6", "magnification")  # CID 4015
_MAGNIFIED_FROM = 1.3  # A breast on the detector's cover gives about 1.1, and on a stand 1.5 to 2.
_TOMOSYNTHESIS = {"TOMOSYNTHESIS", "TOMO", "TOMO_PROJ"}
_RADIOGRAPHS = ("CR", "DX", "RG", "OT", "SC")
_SIDED_VIEW = re.compile(r"([LR])[\s_-]*(CC|MLO)")


def text(dataset: Dataset, keyword: str) -> str:
    """A tag's values with backslashes between them. Empty if it is absent or damaged."""
    value = _value(dataset, keyword)
    values = value if isinstance(value, MultiValue) else [value]
    return "\\".join(str(each).strip() for each in values if each is not None)


def view_and_side(dataset: Dataset) -> tuple[str, str]:
    """The code comes first: View Position is free text, and has no word for some views."""
    position, side = code(text(dataset, "ViewPosition")), ""
    if sided := _SIDED_VIEW.fullmatch(position):
        side, position = sided.groups()
    items = _items(dataset, "ViewCodeSequence")
    coded = (view for item in items for view, names in _VIEWS.items() if _means(item, names))
    unknown = code(text(items[0], "CodeMeaning")) if items else ""
    stated = code(text(dataset, "ImageLaterality") or text(dataset, "Laterality"))
    side = SIDES.get(stated, stated) or side
    return next(coded, position or unknown), side if side in ("L", "R") else ""


def sop_class(dataset: Dataset) -> str:
    """Its name, if the standard has one."""
    value = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    name = UID(value).name
    return name if name != value else ""


def reason_to_skip(dataset: Dataset) -> str:
    """Why an image is not a mammogram as it is read, if it is not."""
    kind, photometric = sop_class(dataset), text(dataset, "PhotometricInterpretation")
    image_type = {*code(text(dataset, "ImageType")).split("\\")}
    if "GENERATED_2D" in image_type:
        return "tomosynthesis image (synthetic 2-D)"
    if re.search("Tomosynthesis|Breast Projection", kind) or image_type & _TOMOSYNTHESIS:
        return "tomosynthesis image"
    if (frames := _number(dataset, "NumberOfFrames")) > 1:
        return f"tomosynthesis or another multi-frame image ({frames:g} frames)"
    if "For Processing" in kind or "PROCESSING" in code(text(dataset, "PresentationIntentType")):
        return "for-processing image: raw detector values, not meant for reading"
    if re.match("RGB|YBR|PALETTE", photometric) or _number(dataset, "SamplesPerPixel") > 1:
        return f"colour image ({photometric})"
    holders = [dataset, *_items(dataset, "ViewCodeSequence")]
    modifiers = [item for holder in holders for item in _items(holder, "ViewModifierCodeSequence")]
    if any(_means(item, _MAGNIFICATION) for item in modifiers):
        return "magnified view"
    if (factor := _number(dataset, "EstimatedRadiographicMagnificationFactor")) >= _MAGNIFIED_FROM:
        return f"magnified view ({factor:g} times)"
    return ""


def other_modality(dataset: Dataset, view: str) -> str:
    """A reason to skip it. Cassettes and scanned films are mammograms under other modalities."""
    modality = code(text(dataset, "Modality"))
    of_a_breast = view in _VIEWS or code(text(dataset, "BodyPartExamined")) == "BREAST"
    if modality in ("MG", "") or (modality in _RADIOGRAPHS and of_a_breast):
        return ""
    return f"not a mammogram: its modality is {modality}"


def _means(item: Dataset, names: tuple[str, ...]) -> bool:
    given = {_letters(text(item, keyword)) for keyword in ("CodeValue", "CodeMeaning")}
    return not given.isdisjoint(map(_letters, names))


def _letters(words: str) -> str:
    return re.sub(r"\W", "", words.lower())


def _items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in _value(dataset, keyword) or () if isinstance(item, Dataset)]


def _number(dataset: Dataset, keyword: str) -> float:
    try:
        return float(text(dataset, keyword))
    except ValueError:
        return 0


def _value(dataset: Dataset, keyword: str) -> Any:
    try:
        return dataset.get(keyword)
    except Exception:  # pydicom parses a value when it is used, and raises whatever it meets.
        return None
