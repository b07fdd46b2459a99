"""Any image as a DICOM pyramid."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slidelane.dicom_io.core.geometry import Size, Spacing
from slidelane.dicom_io.core.parallel import in_parallel
from slidelane.dicom_io.core.progress import Progress, no_progress
from slidelane.dicom_io.slides.jpeg import encode_jpeg
from slidelane.dicom_io.slides.level_header import TILE_SIZE, level_header
from slidelane.dicom_io.slides.pixel_data import write_with_frames
from slidelane.dicom_io.slides.raster import Raster
from slidelane.dicom_io.slides.resampling import Resampled
from slidelane.dicom_io.slides.slide import Level, OpenRaster, Slide


class NativeLevel(NamedTuple):
    size: Size
    downsample: float
    open: OpenRaster


def as_pyramid(
    native: Sequence[NativeLevel], spacing: Spacing, name: str, fingerprint: str, scanned: datetime
) -> Slide:
    """Give the levels DICOM headers, and halve the coarsest until it fits one tile.

    UIDs follow from the content, so the results of `analyze` refer to what `send` sends.
    """
    levels, coarsest, factor = list(native), native[-1], 1
    while max(levels[-1].size) > TILE_SIZE.width:
        factor *= 2
        opener: OpenRaster = partial(_open_shrunk, coarsest.open, factor)
        levels.append(
            NativeLevel(coarsest.size.shrunk(factor), coarsest.downsample * factor, opener)
        )
    identity = f"{fingerprint} {name} {spacing.x_um:.9g} {spacing.y_um:.9g}"
    described = []
    for index, (size, downsample, opener) in enumerate(levels):
        scale = spacing.times(downsample)
        header = level_header(identity, name, scanned, index, size, scale)
        described.append(Level(size, scale, (header,), opener))
    return Slide(tuple(described))


def write_pyramid(slide: Slide, folder: Path, progress: Progress = no_progress) -> list[Path]:
    """Write a slide from `as_pyramid` as one JPEG file for each level, finest first."""
    folder.mkdir(parents=True, exist_ok=True)
    total = sum(level.headers[0].NumberOfFrames for level in slide.levels)
    done = 0

    def frames(level: Level) -> Iterator[bytes]:
        nonlocal done
        with level.open() as raster:
            tiles = level.size.box.tiles(TILE_SIZE)
            for frame in in_parallel(lambda tile: encode_jpeg(raster.read(tile)), tiles):
                done += 1
                progress("Converting to DICOM", done, total)
                yield frame

    paths = [folder / f"level-{index}.dcm" for index in range(len(slide.levels))]
    for level, path in zip(slide.levels, paths, strict=True):
        write_with_frames(level.headers[0], frames(level), path)
    return paths


@contextmanager
def _open_shrunk(open_source: OpenRaster, factor: int) -> Iterator[Raster]:
    with open_source() as source:
        yield Resampled(source, factor, factor)
