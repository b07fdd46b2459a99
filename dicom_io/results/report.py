"""The findings as a TID 1500 structured report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import shapely
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes

from slidelane.dicom_io.core.codes import PRIVATE_SCHEME
from slidelane.dicom_io.core.findings import Findings, Lesion, Status
from slidelane.dicom_io.core.geometry import PointsUm
from slidelane.dicom_io.core.identity import PRODUCT, derive_uid
from slidelane.dicom_io.results.source import (
    EQUIPMENT,
    adopt_identity,
    result_uid,
    series_description,
    stand_in,
)
from slidelane.dicom_io.slides.slide import Slide

MAX_POLYGON_POINTS = 5461
"""More would overflow the 16-bit length of Graphic Data."""

_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_QUALITATIVE_EVALUATIONS = sr.CodedConcept("C0034375", "UMLS", "Qualitative Evaluations")
_SIZE_CLASS = sr.CodedConcept("SIZE-CLASS", PRIVATE_SCHEME, "Size class")
_STATUS_CODES = {
    Status.LESIONS_FOUND: ("LESIONS", "Lesions found"),
    Status.REGIONS_OF_INTEREST: ("REGIONS", "Regions of interest"),
    Status.NO_LESION_FOUND: ("NO-LESION", "No lesion found"),
    Status.NOT_ANALYSABLE: ("NOT-ANALYSABLE", "Not analysable"),
}


def write_report(slide: Slide, findings: Findings, folder: Path) -> None:
    source = slide.levels[0].headers[0]
    evidence = [stand_in(header) for level in slide.levels for header in level.headers]
    report = sr.Comprehensive3DSR(
        evidence=evidence,
        content=_content(slide, findings, evidence),
        series_instance_uid=result_uid(slide, findings, "report"),
        series_number=9003,
        series_description=series_description(findings, "report"),
        sop_instance_uid=result_uid(slide, findings, "report", 0),
        instance_number=1,
        is_complete=True,
        is_verified=False,
        coding_schemes=[
            hd.coding_schemes.CodingSchemeIdentificationItem(
                PRIVATE_SCHEME, name=f"{PRODUCT} codes"
            )
        ],
        **EQUIPMENT,
    )
    adopt_identity(report, source)
    report.save_as(folder / "report.dcm", enforce_file_format=True)


def _content(slide: Slide, findings: Findings, evidence: list[Dataset]) -> Dataset:
    """Put together here because highdicom's MeasurementReport needs at least one lesion."""
    procedure = sr.CodedConcept("112703", "DCM", "Whole Slide Imaging")
    items = [
        *sr.LanguageOfContentItemAndDescendants(sr.templates.DEFAULT_LANGUAGE),
        *_context(slide.levels[0].headers[0]),
        sr.CodeContentItem(codes.DCM.ProcedureReported, procedure, "HAS CONCEPT MOD"),
        *sr.ImageLibrary(evidence),
        # One measurement group without a region makes Slim lose them all, so these stand apart.
        _container(_QUALITATIVE_EVALUATIONS, list(_slide_findings(findings))),
    ]
    if findings.lesions:
        groups = [
            _lesion_group(slide, findings, lesion, number)
            for number, lesion in enumerate(findings.lesions, 1)
        ]
        items.append(_container(codes.DCM.ImagingMeasurements, groups))
    root = sr.ContainerContentItem(codes.DCM.ImagingMeasurementReport, template_id="1500")
    root.ContentSequence = sr.ContentSequence(items)
    return root


def _context(source: Dataset) -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(derive_uid("device"), name=PRODUCT)
    described = source.SpecimenDescriptionSequence[0]
    specimen = sr.SubjectContextSpecimen(
        uid=described.SpecimenUID,
        identifier=str(described.SpecimenIdentifier),
        container_identifier=str(source.ContainerIdentifier),
    )
    return sr.ObservationContext(
        observer_device_context=sr.ObserverContext(codes.DCM.Device, device),
        subject_context=sr.SubjectContext(codes.DCM.Specimen, specimen),
    )


def _slide_findings(findings: Findings) -> Iterator[sr.ContentItem]:
    model, coverage = findings.model, findings.coverage
    yield sr.CodeContentItem(
        codes.DCM.Finding, _private(*_STATUS_CODES[findings.status]), _CONTAINS
    )
    if findings.reason:
        yield _text(_private("REASON", "Reason"), findings.reason)
    if findings.size_class:
        yield sr.CodeContentItem(_SIZE_CLASS, sr.CodedConcept(*findings.size_class), _CONTAINS)
    if subtype := findings.subtype:
        chosen = sr.CodedConcept(*subtype.codes[subtype.label])
        yield sr.CodeContentItem(_private("SUBTYPE", "Subtype"), chosen, _CONTAINS)
        # TID 1500 allows only codes and text here, and a measurement group would need a region.
        shares = ", ".join(f"{label} {share:.3f}" for label, share in subtype.probabilities.items())
        yield _text(_private("SUBTYPE-PROB", "Subtype probabilities"), shares)
    elif findings.no_subtype_reason:
        yield _text(_private("NO-SUBTYPE", "No subtype"), findings.no_subtype_reason)
    yield _text(
        _private("COVERAGE", "Tissue analysed"),
        f"{coverage.analysed:.0%} ({coverage.scored:.0%} scored, "
        f"{coverage.ruled_out:.0%} ruled out by sifting)",
    )
    yield _text(codes.DCM.AlgorithmName, model.name)
    yield _text(codes.DCM.AlgorithmVersion, model.version)
    yield _text(codes.DCM.AlgorithmParameters, f"sha256={model.sha256}")
    if model.research_only:
        yield _text(codes.DCM.Comment, "For research use only. Not for diagnosis.")


def _lesion_group(slide: Slide, findings: Findings, lesion: Lesion, number: int) -> Dataset:
    model = findings.model
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(
            result_uid(slide, findings, "lesion", number), f"Lesion {number}"
        ),
        referenced_region=sr.ImageRegion3D(
            "POLYGON",
            slide_coordinates_mm(slide, _within_point_limit(lesion.outline_um)),
            slide.levels[0].headers[0].FrameOfReferenceUID,
        ),
        finding_category=codes.SCT.MorphologicallyAbnormalStructure,
        finding_type=sr.CodedConcept(*model.finding),
        finding_sites=[sr.FindingSite(sr.CodedConcept(*model.site))],
        measurements=[
            sr.Measurement(codes.SCT.Area, round(lesion.area_mm2, 6), codes.UCUM.SquareMillimeter),
            sr.Measurement(
                codes.SCT.LongAxis, round(lesion.long_axis_mm, 4), codes.UCUM.Millimeter
            ),
            sr.Measurement(codes.DCM.Probability, round(lesion.probability, 4), codes.UCUM.NoUnits),
        ],
        qualitative_evaluations=[
            sr.QualitativeEvaluation(_SIZE_CLASS, sr.CodedConcept(*lesion.size_class))
        ]
        if lesion.size_class
        else None,
    )[0]


def slide_coordinates_mm(slide: Slide, points_um: PointsUm) -> np.typing.NDArray[np.float64]:
    """(X, Y, Z) in the slide's frame of reference, as viewers work it out from the finest level."""
    level, spacing = slide.scaled_levels[0]
    origin = level.headers[0].TotalPixelMatrixOriginSequence[0]
    to_slide = hd.spatial.ImageToReferenceTransformer(
        image_position=(
            float(origin.XOffsetInSlideCoordinateSystem),
            float(origin.YOffsetInSlideCoordinateSystem),
            0.0,
        ),
        image_orientation=[float(cosine) for cosine in level.headers[0].ImageOrientationSlide],
        pixel_spacing=(spacing.y_um / 1000, spacing.x_um / 1000),
    )
    return np.asarray(to_slide(points_um / spacing))


def _within_point_limit(outline_um: PointsUm) -> PointsUm:
    tolerance_um, points = 4.0, outline_um
    while len(points) > MAX_POLYGON_POINTS:
        points = shapely.get_coordinates(shapely.Polygon(outline_um).simplify(tolerance_um))
        tolerance_um *= 1.5
    return points


def _container(name: sr.CodedConcept, items: list[Any]) -> sr.ContentItem:
    container = sr.ContainerContentItem(name, relationship_type=_CONTAINS)
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _text(name: sr.CodedConcept, text: str) -> sr.ContentItem:
    # The report keeps its source's character set, and only ASCII is in all of them.
    plain = text.replace("µ", "u").encode("ascii", "replace").decode()
    return sr.TextContentItem(name, plain, _CONTAINS)


def _private(value: str, meaning: str) -> sr.CodedConcept:
    return sr.CodedConcept(value, PRIVATE_SCHEME, meaning)
