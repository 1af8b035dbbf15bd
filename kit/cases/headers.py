"""A case from one file's header."""

import hashlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from pydicom import Dataset

from kit.cases.case import Case, Hints, Origin
from kit.cases.kinds import other_modality, reason_to_skip, sop_class, text, view_and_side
from kit.cases.listing import File
from kit.decode import png
from kit.decode.files import HEAD_BYTES, explained, is_dicom, parse_dicom, size_of
from kit.system.errors import ImageError

UNKNOWN = "unknown"
_LONGEST_ID = 100  # characters; an id becomes a file name
_PACKED = {b"PK\x03\x04": "zip", b"\x1f\x8b": "gzip", b"7z\xbc\xaf": "7z"}


def identify(file: File, *, scoring: bool) -> Case | None:
    """None for a file that a run wrote."""
    path = file.path
    meant = file.named or path.suffix.lower() in (".dcm", ".dicom")
    meant = meant and not path.name.startswith("._")  # macOS keeps a file's attributes in those.
    try:
        with explained(path):
            head = b""
            if size_of(path):
                with path.open("rb") as stream:
                    head = stream.read(HEAD_BYTES)
                    if is_dicom(head):
                        stream.seek(0)
                        dataset = parse_dicom(stream, stop_before_pixels=True)
                        return _from_header(path, dataset, scoring=scoring)
    except ImageError as error:
        return _unnamed(path, fault=str(error))
    if file.beside_results and not meant:
        return None
    if head.startswith(png.SIGNATURE) and meant:
        remark = "a PNG has no header, so it counts as a breast of its own" if scoring else ""
        case = _unnamed(path, remark=remark)
        return replace(case, prediction_id=case.image_id)
    if head.startswith(png.SIGNATURE):
        return _unnamed(path, skip="a PNG is used only if it is named, or in a path column")
    if not head and (meant or not re.fullmatch(r"\.[A-Za-z]+", path.suffix or path.name)):
        return _unnamed(path, fault="the file is empty")
    reason = "not a DICOM file"
    for signature, kind in _PACKED.items():
        if head.startswith(signature):
            reason += f": unpack this {kind} file"
    return _unnamed(path, fault=reason) if meant else _unnamed(path, skip=reason)


def with_unique_ids(cases: list[Case]) -> list[Case]:
    """Copies and careless anonymisers repeat a SOP Instance UID. Every file keeps its row."""
    uses = Counter(case.key for case in cases)
    return [
        replace(case, image_id=f"{case.image_id}-{_digest(case.path)}")
        if uses[case.key] > 1
        else case
        for case in cases
    ]


def _from_header(path: Path, dataset: Dataset, *, scoring: bool) -> Case:
    patient = _safe(text(dataset, "PatientID")) or UNKNOWN
    image = _safe(text(dataset, "SOPInstanceUID")) or _name_of(path)
    study = _safe(text(dataset, "StudyInstanceUID")).replace("_", "%5F") or _study(path, dataset)
    view, side = view_and_side(dataset)
    case = Case(patient, image, str(path), view, hints=Hints(side))
    kind, sized = sop_class(dataset), "Rows" in dataset
    if not sized and kind and "Image Storage" not in kind:
        return replace(case, origin=Origin(study, skip=f"not an image: {kind}"))
    skip = reason_to_skip(dataset)
    if scoring and not skip:
        skip = other_modality(dataset, view)
    if skip:
        return replace(case, origin=Origin(study, skip=skip))
    if not sized:
        fault = "truncated, or not an image: its header has no image size"
        return replace(case, origin=Origin(study, fault=fault))
    remarks = []
    if scoring and not view:
        remarks.append("its header names no view")
    if scoring and not side:
        remarks.append("its header names no side, so it counts as a breast of its own")
    breast = f"{patient}_{study}_{side or _digest(str(path))}"
    return replace(case, prediction_id=breast, origin=Origin(study, remark="; ".join(remarks)))


def _unnamed(path: Path, **reason: str) -> Case:
    return Case(UNKNOWN, _name_of(path), str(path), origin=Origin("", **reason))


def _study(path: Path, dataset: Dataset) -> str:
    """With no UID, images share a study only if they share everything that could mark one."""
    marks = (text(dataset, keyword) for keyword in ("StudyDate", "StudyID", "AccessionNumber"))
    return _digest("\\".join((str(path.parent), *marks)))


def _name_of(path: Path) -> str:
    return f"{_safe(path.stem)}-{_digest(str(path))}"


def _safe(name: str) -> str:
    """Percent-encoded: a file name that stays in its folder, is no formula, and means one id."""
    safe = re.sub(r"^[-.]", lambda mark: f"%{ord(mark[0]):X}", quote(_encoded(name), safe=" "))
    return safe if len(safe) <= _LONGEST_ID else f"{safe[:_LONGEST_ID]}-{_digest(name)}"


def _digest(name: str) -> str:
    return hashlib.sha256(_encoded(name)).hexdigest()[:12]


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")  # A file's name need not be UTF-8.
