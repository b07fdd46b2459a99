"""Shorthand for building DICOM datasets."""

from pydicom import Dataset
from pydicom.valuerep import DSfloat

from slidelane.dicom_io.core.codes import Code
from slidelane.dicom_io.core.geometry import Spacing


def dataset(**attributes: object) -> Dataset:
    built = Dataset()
    for keyword, value in attributes.items():
        setattr(built, keyword, value)
    return built


def coded(code: Code) -> Dataset:
    return dataset(
        CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning
    )


def pixel_measures(spacing: Spacing) -> Dataset:
    # DICOM gives the distance between rows first, in mm.
    in_mm = [DSfloat(side / 1000, auto_format=True) for side in (spacing.y_um, spacing.x_um)]
    return dataset(PixelSpacing=in_mm, SliceThickness=0.001)
