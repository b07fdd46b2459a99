"""The report's measurement groups, one for each lesion.

highdicom and pydicom take a minute to build and encode 5,000 of them. So they make one for each
size class, and the rest are copies of its bytes with the values replaced.
"""

import struct
from collections import defaultdict
from functools import cache
from itertools import pairwise

import highdicom as hd
import numpy as np
import shapely
from highdicom import sr
from pydicom import DataElement, Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_sequence_item
from pydicom.sr.codedict import codes

from slidelane.dicom_io.core.codes import PRIVATE_SCHEME, Code
from slidelane.dicom_io.core.findings import Findings
from slidelane.dicom_io.core.geometry import PointsUm
from slidelane.dicom_io.results.observations import observation_item
from slidelane.dicom_io.results.source import result_uid
from slidelane.dicom_io.slides.slide import Slide

MAX_POLYGON_POINTS = 5461
"""More would overflow the 16-bit length of Graphic Data."""
SIZE_CLASS = sr.CodedConcept("SIZE-CLASS", PRIVATE_SCHEME, "Size class")

_VARYING = "TextValue", "UID", "FloatingPointValue", "NumericValue", "GraphicData"
# The delimiters of a group's Content Sequence, and of the group itself.
_CLOSING_BYTES = 16


def encode_lesion_groups(slide: Slide, findings: Findings) -> bytes:
    """The items of a Content Sequence, in Explicit VR Little Endian."""
    template = cache(lambda size_class: _template(slide, findings, size_class))
    series, to_slide = result_uid(slide, findings, "lesions"), _to_slide_coordinates(slide)
    spacing = slide.scaled_levels[0][1]
    parts, observed = [], defaultdict(list)
    for observation in findings.observations:
        observed[observation.lesion].append(_encoded(observation_item(observation)))
    for number, lesion in enumerate(findings.lesions, 1):
        values = [
            _even(f"Lesion {number}".encode(), b" "),
            _even(f"{series}.{number}".encode(), b"\0"),
        ]
        for measured in (
            round(lesion.area_mm2, 6),
            round(lesion.long_axis_mm, 4),
            round(lesion.probability, 4),
        ):
            values += [struct.pack("<d", measured), _even(str(measured).encode(), b" ")]
        values.append(
            to_slide(_within_point_limit(lesion.outline_um) / spacing).astype("<f4").tobytes()
        )
        fixed, length_formats = template(lesion.size_class)
        for before, length_format, value in zip(fixed, length_formats, values, strict=False):
            parts += [before, struct.pack(length_format, len(value)), value]
        parts += [fixed[-1][:-_CLOSING_BYTES], *observed[number], fixed[-1][-_CLOSING_BYTES:]]
    return b"".join(parts)


def _template(
    slide: Slide, findings: Findings, size_class: Code | None
) -> tuple[list[bytes], list[str]]:
    """The bytes between the varying values, and how each value's length is packed."""
    group = _example(slide, findings, size_class)
    for element in group.iterall():
        # Without stated lengths, nothing else changes when a value does.
        if element.VR == "SQ":
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True
    group.is_undefined_length_sequence_item = True
    content, cuts, formats = _encoded(group), [0], []
    varying = [element for element in group.iterall() if element.keyword in _VARYING]
    assert [one.keyword for one in varying] == [*_VARYING[:2], *_VARYING[2:4] * 3, _VARYING[4]]
    for element in varying:
        own = _encoded(element)
        start, is_long = content.index(own, cuts[-1]), element.VR == "UT"
        cuts += [start + (8 if is_long else 6), start + len(own)]
        formats.append("<I" if is_long else "<H")
    return [content[start:end] for start, end in pairwise([*cuts, len(content)])][::2], formats


def _example(slide: Slide, findings: Findings, size_class: Code | None) -> Dataset:
    model, triangle = findings.model, np.array([[0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]], float)
    evaluations = (
        [sr.QualitativeEvaluation(SIZE_CLASS, sr.CodedConcept(*size_class))] if size_class else None
    )
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier("1.2", "Lesion"),
        referenced_region=sr.ImageRegion3D(
            "POLYGON", triangle, slide.levels[0].headers[0].FrameOfReferenceUID
        ),
        finding_category=codes.SCT.MorphologicallyAbnormalStructure,
        finding_type=sr.CodedConcept(*model.finding),
        finding_sites=[sr.FindingSite(sr.CodedConcept(*model.site))],
        measurements=[
            sr.Measurement(codes.SCT.Area, 0.5, codes.UCUM.SquareMillimeter),
            sr.Measurement(codes.SCT.LongAxis, 0.5, codes.UCUM.Millimeter),
            sr.Measurement(codes.DCM.Probability, 0.5, codes.UCUM.NoUnits),
        ],
        qualitative_evaluations=evaluations,
    )[0]


def _encoded(content: Dataset | DataElement) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    if isinstance(content, Dataset):
        write_sequence_item(buffer, content, ["iso8859"])
    else:
        write_data_element(buffer, content)
    return buffer.getvalue()


def _even(text: bytes, padding: bytes) -> bytes:
    return text + padding * (len(text) % 2)


def _to_slide_coordinates(slide: Slide) -> hd.spatial.ImageToReferenceTransformer:
    """From the finest level's pixels to mm in the frame of reference, as viewers work it out."""
    level, spacing = slide.scaled_levels[0]
    origin = level.headers[0].TotalPixelMatrixOriginSequence[0]
    x, y = origin.XOffsetInSlideCoordinateSystem, origin.YOffsetInSlideCoordinateSystem
    return hd.spatial.ImageToReferenceTransformer(
        image_position=(float(x), float(y), 0.0),
        image_orientation=[float(cosine) for cosine in level.headers[0].ImageOrientationSlide],
        pixel_spacing=(spacing.y_um / 1000, spacing.x_um / 1000),
    )


def _within_point_limit(outline_um: PointsUm) -> PointsUm:
    tolerance_um, points = 4.0, outline_um
    while len(points) > MAX_POLYGON_POINTS:
        points = shapely.get_coordinates(shapely.Polygon(outline_um).simplify(tolerance_um))
        tolerance_um *= 1.5
    return points
