"""What results take over from their source, with the gaps that scanners leave filled in."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from highdicom.base import SOPClass
from pydicom import Dataset

from slidelane.dicom_io.core.datasets import dataset
from slidelane.dicom_io.core.findings import Findings
from slidelane.dicom_io.core.identity import PRODUCT, VERSION, derive_uid
from slidelane.dicom_io.slides.level_header import USUAL_ORIENTATION, specimen
from slidelane.dicom_io.slides.slide import Slide

EQUIPMENT: dict[str, Any] = {
    "manufacturer": PRODUCT,
    "manufacturer_model_name": PRODUCT,
    "software_versions": VERSION,
    "device_serial_number": "0",
}

_MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)


def completed(slide: Slide) -> Slide:
    """A copy whose headers have all that results need. Each derived value is noted."""
    derived: set[str] = set()
    levels = []
    for level in slide.levels:
        headers = tuple(dataset() for _ in level.headers)
        for copy, header in zip(headers, level.headers, strict=True):
            copy.update(header)
            derived.update(_complete(copy))
        levels.append(replace(level, headers=headers))
    notes = [
        f"The source has no {name}; the results use a derived one." for name in sorted(derived)
    ]
    return replace(slide, levels=tuple(levels), notes=(*slide.notes, *notes))


def _complete(header: Dataset) -> list[str]:
    scan = header.StudyInstanceUID, header.get("PyramidUID") or header.SeriesInstanceUID
    defaults = specimen(
        header.get("ContainerIdentifier") or "UNKNOWN", derive_uid(*scan, "specimen")
    )
    defaults.FrameOfReferenceUID = derive_uid(*scan, "frame of reference")
    defaults.ImageOrientationSlide = USUAL_ORIENTATION
    defaults.TotalPixelMatrixOriginSequence = [
        dataset(XOffsetInSlideCoordinateSystem=0, YOffsetInSlideCoordinateSystem=0)
    ]
    return _fill(header, defaults)


def _fill(target: Dataset, defaults: Dataset) -> list[str]:
    """Add what is absent or empty, in copies of the items. Returns the values that were made up."""
    derived = []
    for default in defaults:
        if default.tag not in target or target[default.tag].is_empty:
            target.add(default)
            derived += [] if default.is_empty else [default.keyword]
        elif default.VR == "SQ" and default.value:
            target.add(deepcopy(target[default.tag]))
            derived += _fill(target[default.tag].value[0], default.value[0])
    return derived


def stand_in(header: Dataset) -> Dataset:
    """The source as highdicom may see it: it refuses patient values that scanners do write."""
    copy = dataset(Modality="SM", **dict.fromkeys(_MAY_BE_EMPTY, ""))
    for keyword in (
        "SOPClassUID",
        "SOPInstanceUID",
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "FrameOfReferenceUID",
        "ImageOrientationSlide",
        "TotalPixelMatrixOriginSequence",
        "Rows",
        "Columns",
    ):
        copy[keyword] = header[keyword]
    return copy


def adopt_identity(result: SOPClass, header: Dataset) -> None:
    """Give a result its source's patient and study, unchanged."""
    if header.get("SpecificCharacterSet"):
        result.SpecificCharacterSet = header.SpecificCharacterSet
    result.copy_patient_and_study_information(header)


def result_uid(slide: Slide, findings: Findings, *role: object) -> str:
    """From all that decides a result's content, so that writing it twice stores it once."""
    sources = [level.uids for level in slide.levels]
    return derive_uid(VERSION, findings.model.sha256, sources, findings.fingerprint, *role)


def series_description(findings: Findings, content: str) -> str:
    """What a viewer shows in its list of series, within DICOM's 64 characters."""
    caution = " (research only)" if findings.model.research_only else ""
    return f"{PRODUCT} {content}: {findings.model.name}"[: 64 - len(caution)] + caution
