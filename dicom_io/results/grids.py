"""The pixel grids that maps are written on, and their frames."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from slidelane.dicom_io.core.datasets import dataset, pixel_measures
from slidelane.dicom_io.core.findings import TumourMap
from slidelane.dicom_io.core.geometry import Size, Spacing
from slidelane.dicom_io.results.source import stand_in
from slidelane.dicom_io.slides.slide import Level, Slide

# Binary tiles of 250 px fail in Orthanc; these work in every peer that was tried.
TILE_SIZE = Size(512, 512)
ONE_TILE: dict[str, Any] = {
    "dimension_organization_type": "TILED_FULL",
    "tile_pixel_array": True,
    "tile_size": (8, 8),
}
"""How highdicom is told to lay out `Grid.one_pixel`."""
_MAX_SCALE_GAP = 4
# Viewers tint every pixel that is not exactly 0.
_LOWEST_SHOWN = 0.05

Plane = NDArray[np.uint8]


class Grid(NamedTuple):
    size: Size
    spacing: Spacing
    source: Level

    def one_pixel(self, slide: Slide) -> Dataset:
        """The source as highdicom gets it. Given the real size, it would hold all as floats."""
        header, measures = self.source.headers[0], pixel_measures(self.spacing)
        if self.size == self.source.size:
            stated = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
            measures.PixelSpacing = stated.PixelSpacing
        tiny = stand_in(header)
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
        return tiny

    def enlarge(self, header: Dataset, layers: int = 1) -> None:
        """Turn the header of a result for `one_pixel` into that for this grid."""
        del header.PixelData
        header.Columns, header.Rows = TILE_SIZE
        header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows = self.size
        header.NumberOfFrames = self.size.shrunk(*TILE_SIZE).area * layers
        header.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
            dataset(
                ReferencedSOPClassUID=self.source.headers[0].SOPClassUID,
                ReferencedSOPInstanceUID=uid,
            )
            for uid in self.source.uids
        ]

    def frames(
        self, tumour: TumourMap, cells: Plane, encode: Callable[[Plane], bytes]
    ) -> Iterator[bytes]:
        @lru_cache(maxsize=8)
        def uniform(value: int) -> bytes:
            return encode(np.full(TILE_SIZE, value, np.uint8))

        for tile in self.size.box.tiles(TILE_SIZE):
            inside = tile.clipped(self.size.box)
            under = tumour.near(cells, inside, self.spacing)
            if not under.any() or (inside == tile and np.ptp(under) == 0):
                yield uniform(int(under.max(initial=0)))
            else:
                plane = np.zeros(TILE_SIZE, np.uint8)
                plane[inside.within(tile).slices] = tumour.sample(cells, inside, self.spacing)
                yield encode(plane)


def grids_for(slide: Slide, mpp: float) -> list[Grid]:
    """The source's own grids, from the one nearest `mpp`: Slim misplaces any other scale."""
    grids = [Grid(level.size, spacing, level) for level, spacing in slide.scaled_levels]
    gaps = [abs(math.log(grid.spacing.mpp / mpp)) for grid in grids]
    nearest = gaps.index(min(gaps))
    finer = [grid for grid in grids if grid.spacing.mpp < mpp]
    if gaps[nearest] <= math.log(_MAX_SCALE_GAP) or not finer:
        return grids[nearest:]
    base = finer[-1]
    factor = round(mpp / base.spacing.mpp)
    return [
        Grid(base.size.shrunk(factor), base.spacing.times(factor), base.source),
        *grids[len(finer) :],
    ]


def probability_levels(tumour: TumourMap) -> Plane:
    """From 0 to 255."""
    shown = np.where(tumour.probability < _LOWEST_SHOWN, 0, tumour.probability)
    return np.asarray(np.rint(shown * 255), np.uint8)
