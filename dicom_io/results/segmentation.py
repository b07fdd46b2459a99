"""The mask and the probability map as DICOM segmentations, one instance for each level."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.encoders.base import JPEGLSLosslessEncoder
from pydicom.sr.codedict import codes
from pydicom.uid import UID, ExplicitVRLittleEndian, JPEGLSLossless

from slidelane.dicom_io.core.codes import Code
from slidelane.dicom_io.core.datasets import dataset, pixel_measures
from slidelane.dicom_io.core.findings import Findings, TumourMap
from slidelane.dicom_io.core.geometry import Size, Spacing
from slidelane.dicom_io.results.source import (
    EQUIPMENT,
    adopt_identity,
    result_uid,
    series_description,
    stand_in,
)
from slidelane.dicom_io.slides.pixel_data import write_with_frames
from slidelane.dicom_io.slides.slide import Level, Slide

# Binary tiles of 250 px fail in Orthanc; these work in every peer that was tried.
TILE_SIZE = Size(512, 512)
MASK_COLOUR, RED, YELLOW = (0, 200, 80), (255, 0, 0), (255, 220, 0)
# Viewers tint every pixel that is not exactly 0.
_LOWEST_SHOWN = 0.05
_MAX_SCALE_GAP = 4

Plane = NDArray[np.uint8]


@dataclass(frozen=True)
class _Segment:
    label: str
    kind: Code
    colour: tuple[int, int, int]
    cells: Plane


@dataclass(frozen=True)
class _Form:
    name: str
    series_number: int
    segmentation_type: str
    syntax: UID
    encode: Callable[[Plane], bytes]


@dataclass(frozen=True)
class _Grid:
    size: Size
    spacing: Spacing
    source: Level


def write_mask(slide: Slide, findings: Findings, folder: Path) -> None:
    if tumour := findings.tumour:
        kind = findings.model.finding
        segments = [
            _Segment("Tumour", kind, MASK_COLOUR, tumour.mask.view(np.uint8)),
            _Segment("High interest", kind, RED, tumour.red.view(np.uint8)),
            _Segment("Moderate interest", kind, YELLOW, tumour.yellow.view(np.uint8)),
        ]
        form = _Form("mask", 9001, "BINARY", ExplicitVRLittleEndian, _pack_bits)
        _write_pyramid(slide, findings, tumour, form, segments, folder)


def write_probability(slide: Slide, findings: Findings, folder: Path) -> None:
    if tumour := findings.tumour:
        shown = np.where(tumour.probability < _LOWEST_SHOWN, 0, tumour.probability)
        cells = np.rint(shown * 255).astype(np.uint8)
        segment = _Segment("Tumour probability", findings.model.finding, RED, cells)
        form = _Form("probability", 9002, "FRACTIONAL", JPEGLSLossless, _encode_jpeg_ls)
        _write_pyramid(slide, findings, tumour, form, [segment], folder)


def _write_pyramid(
    slide: Slide,
    findings: Findings,
    tumour: TumourMap,
    form: _Form,
    segments: Sequence[_Segment],
    folder: Path,
) -> None:
    for number, grid in enumerate(_grids(slide, findings.model.mpp)):
        header = _header(slide, findings, form, segments, grid, number)
        frames = (frame for one in segments for frame in _frames(tumour, one.cells, grid, form))
        write_with_frames(header, frames, folder / f"{form.name}-{number}.dcm")


def _grids(slide: Slide, mpp: float) -> list[_Grid]:
    """The source's own grids, from the one nearest `mpp`: Slim misplaces any other scale."""
    grids = [_Grid(level.size, spacing, level) for level, spacing in slide.scaled_levels]
    gaps = [abs(math.log(grid.spacing.mpp / mpp)) for grid in grids]
    nearest = gaps.index(min(gaps))
    if gaps[nearest] <= math.log(_MAX_SCALE_GAP):
        return grids[nearest:]
    finer = [grid for grid in grids if grid.spacing.mpp < mpp]
    base = finer[-1]
    factor = round(mpp / base.spacing.mpp)
    derived = _Grid(base.size.shrunk(factor), base.spacing.times(factor), base.source)
    return [derived, *grids[len(finer) :]]


def _frames(tumour: TumourMap, cells: Plane, grid: _Grid, form: _Form) -> Iterator[bytes]:
    @lru_cache(maxsize=8)
    def uniform(value: int) -> bytes:
        return form.encode(np.full(TILE_SIZE, value, np.uint8))

    for tile in grid.size.box.tiles(TILE_SIZE):
        inside = tile.clipped(grid.size.box)
        rows, columns = tumour.cells_under(inside, grid.spacing)
        under = cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if not under.any() or (inside == tile and np.ptp(under) == 0):
            yield uniform(int(under[0, 0]))
            continue
        plane = np.zeros(TILE_SIZE, np.uint8)
        plane[inside.within(tile).slices] = under[:, columns - columns[0]][rows - rows[0]]
        yield form.encode(plane)


def _pack_bits(plane: Plane) -> bytes:
    return np.packbits(plane, bitorder="little").tobytes()


def _encode_jpeg_ls(plane: Plane) -> bytes:
    return JPEGLSLosslessEncoder.encode(
        plane,
        rows=TILE_SIZE.height,
        columns=TILE_SIZE.width,
        number_of_frames=1,
        samples_per_pixel=1,
        bits_allocated=8,
        bits_stored=8,
        pixel_representation=0,
        photometric_interpretation="MONOCHROME2",
    )


def _header(
    slide: Slide,
    findings: Findings,
    form: _Form,
    segments: Sequence[_Segment],
    grid: _Grid,
    number: int,
) -> Dataset:
    """highdicom describes a one-pixel image; given the real one it would hold it all as floats."""
    source = grid.source.headers[0]
    measures = pixel_measures(grid.spacing)
    if grid.size == grid.source.size:
        stated = source.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.PixelSpacing = stated.PixelSpacing
    tiny = stand_in(source)
    tiny.add(slide.levels[0].headers[0]["FrameOfReferenceUID"])
    tiny.update(
        dataset(
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixRows=1,
            TotalPixelMatrixColumns=1,
            NumberOfFrames=1,
            NumberOfOpticalPaths=1,
            SharedFunctionalGroupsSequence=[dataset(PixelMeasuresSequence=[measures])],
        )
    )
    model = findings.model
    header = hd.seg.Segmentation(
        source_images=[tiny],
        pixel_array=np.zeros((1, 1, 1, len(segments)), np.uint8),
        segmentation_type=form.segmentation_type,
        segment_descriptions=[_describe(one, at, findings) for at, one in enumerate(segments, 1)],
        series_instance_uid=result_uid(slide, findings, form.name),
        series_number=form.series_number,
        series_description=series_description(findings, form.name),
        sop_instance_uid=result_uid(slide, findings, form.name, number),
        instance_number=number + 1,
        pyramid_uid=result_uid(slide, findings, form.name, "pyramid"),
        content_label=form.name.upper(),
        content_qualification="RESEARCH" if model.research_only else "PRODUCT",
        dimension_organization_type="TILED_FULL",
        omit_empty_frames=False,
        tile_pixel_array=True,
        tile_size=(8, 8),
        **EQUIPMENT,
    )
    del header.PixelData
    header.SegmentsOverlap = (
        "YES" if (sum(one.cells > 0 for one in segments) > np.uint8(1)).any() else "NO"
    )
    header.file_meta.TransferSyntaxUID = form.syntax
    header.Columns, header.Rows = TILE_SIZE
    header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows = grid.size
    header.NumberOfFrames = grid.size.shrunk(*TILE_SIZE).area * len(segments)
    header.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
        dataset(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=uid)
        for uid in grid.source.uids
    ]
    adopt_identity(header, source)
    header.copy_specimen_information(source)
    return header


def _describe(segment: _Segment, number: int, findings: Findings) -> hd.seg.SegmentDescription:
    model = findings.model
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.label,
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=hd.sr.CodedConcept(*segment.kind),
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=model.name,
            family=codes.cid7162.ArtificialIntelligence,
            version=model.version,
            parameters={"sha256": model.sha256},
        ),
        anatomic_regions=[hd.sr.CodedConcept(*model.site)],
        display_color=hd.color.CIELabColor.from_rgb(*segment.colour),
    )
