"""A slide and its levels, whatever format they came in."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from slidelane.dicom_io.core.geometry import Size, Spacing
from slidelane.dicom_io.slides.raster import Raster

MIN_MPP = 0.02
MAX_EXTENT_MM = 200

OpenRaster = Callable[[], AbstractContextManager[Raster]]


@dataclass(frozen=True)
class Level:
    size: Size
    spacing: Spacing | None
    """None where the slide states no believable scale."""
    headers: tuple[Dataset, ...]
    """One for each DICOM instance of the level."""
    open: OpenRaster
    complete: bool | None = True
    """Whether every frame is here; None where nothing proves it either way."""
    files: tuple[Path, ...] = ()
    """Without any, the headers describe the pyramid that `send` would write."""

    @property
    def uids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(header.SOPInstanceUID) for header in self.headers))


@dataclass(frozen=True)
class Slide:
    levels: tuple[Level, ...]
    """Finest first."""
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        return [file for level in self.levels for file in level.files]

    @property
    def scaled_levels(self) -> list[tuple[Level, Spacing]]:
        """The levels that have a scale, finest first."""
        return [(level, level.spacing) for level in self.levels if level.spacing]


def believable(spacing: Spacing, size: Size) -> bool:
    """Whether a microscope could have taken this from a glass slide."""
    extents_um = spacing.x_um * size.width, spacing.y_um * size.height
    return all(side >= MIN_MPP for side in spacing) and max(extents_um) <= MAX_EXTENT_MM * 1000
