"""Making slides, and reading results back with other people's code."""

import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import cv2
import highdicom as hd
import numpy as np
import pydicom
from pydicom.uid import generate_uid

from slidelane.dicom_io.core.geometry import Spacing
from slidelane.dicom_io.slides.conversion import NativeLevel, as_pyramid
from slidelane.dicom_io.slides.raster import ArrayRaster

VALIDATED_KINDS = {
    "Segmentation",
    "Comprehensive3DSR",
    "VLWholeSlideMicroscopyImage",
    "ParametricMap",
    "MicroscopyBulkSimpleAnnotations",
}

AS_SCANNED = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
"""An ImageType that gives no hint of a finer level."""


def slide_of(pixels, mpp=4.0):
    raster = ArrayRaster(np.ascontiguousarray(pixels))
    spacing = mpp if isinstance(mpp, Spacing) else Spacing(mpp, mpp)
    level = NativeLevel(raster.size, 1.0, raster.open)
    return as_pyramid([level], spacing, "test", generate_uid(), datetime(2024, 5, 6))


def edited(files, folder, change=lambda dataset: None, **attributes):
    """Copies of DICOM files with attributes set, or deleted where None is given."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        dataset = pydicom.dcmread(file)
        for keyword, value in attributes.items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value)
        change(dataset)
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.save_as(folder / file.name)
    return [folder / file.name for file in files]


def rescan(files, folder, **attributes):
    """The same pixels as another scan in the same study."""

    def new_instance(dataset):
        dataset.SOPInstanceUID = generate_uid()

    uids = {
        key: generate_uid() for key in ("SeriesInstanceUID", "PyramidUID", "FrameOfReferenceUID")
    }
    return edited(files, folder, new_instance, **uids | attributes)


def copy_model(model, folder, old="", new=""):
    shutil.copytree(model.folder, folder)
    manifest = folder / "model.toml"
    assert old in manifest.read_text()
    manifest.write_text(manifest.read_text().replace(old, new, 1))
    return folder


def segment(source, number=1):
    return hd.seg.segread(source).get_total_pixel_matrix(segment_numbers=[number])[..., 0]


def iou(found, truth):
    truth = (
        cv2.resize(truth.astype(np.uint8), found.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    )
    return ((found > 0) & truth).sum() / ((found > 0) | truth).sum()


def report_items(dataset, meaning):
    """Every content item of that name, at any depth."""
    for item in dataset.get("ContentSequence", []):
        if item.ConceptNameCodeSequence[0].CodeMeaning == meaning:
            yield item
        yield from report_items(item, meaning)


def reported_status(report):
    return next(report_items(report, "Finding")).ConceptCodeSequence[0].CodeMeaning


def validator_errors(*files):
    errors = []
    for file in files:
        run = subprocess.run(
            [Path(sys.executable).with_name("dciodvfy"), file], capture_output=True
        )
        lines = (run.stdout + run.stderr).decode(errors="replace").splitlines()
        assert VALIDATED_KINDS & set(lines), lines
        errors += [f"{file.name}: {line}" for line in lines if "Error" in line]
    return errors
