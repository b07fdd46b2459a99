"""One whole-slide DICOM file: its header, checked."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.uid import VLWholeSlideMicroscopyImageStorage

from slidelane.dicom_io.core.errors import UnreadableSlideError, unreadable
from slidelane.dicom_io.core.geometry import Size, Spacing
from slidelane.dicom_io.core.identity import derive_uid
from slidelane.dicom_io.slides.pixel_data import check_pixel_data
from slidelane.dicom_io.slides.slide import believable

MAX_SIDE_PX = 1_000_000
MAX_FRAME_PX = 100_000_000
MAX_TILES = 4_000_000

_PER_FRAME_GROUPS = 0x52009230
_REQUIRED = (
    "SOPInstanceUID",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "TotalPixelMatrixColumns",
    "TotalPixelMatrixRows",
    "Columns",
    "Rows",
    "SamplesPerPixel",
    "BitsAllocated",
)


class NotASlideError(UnreadableSlideError):
    """Some other kind of file, as opposed to a damaged slide."""


@dataclass(frozen=True)
class Instance:
    path: Path
    header: Dataset

    @property
    def uid(self) -> str:
        return str(self.header.SOPInstanceUID)

    @property
    def slide_id(self) -> str:
        """The same for every level of one scan, and free of patient data."""
        return slide_id_of(self.header)

    @property
    def is_level(self) -> bool:
        """False for label, overview and thumbnail images."""
        return not {"LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER"} & set(
            self.header.get("ImageType") or ()
        )

    @property
    def size(self) -> Size:
        return Size(int(self.header.TotalPixelMatrixColumns), int(self.header.TotalPixelMatrixRows))

    @property
    def tile_size(self) -> Size:
        return Size(int(self.header.Columns), int(self.header.Rows))

    @property
    def frames(self) -> int:
        return int(self.header.get("NumberOfFrames") or 1)

    @property
    def tiles(self) -> int:
        return self.size.shrunk(*self.tile_size).area

    @property
    def spacing(self) -> Spacing | None:
        try:
            measures = self.header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
            between_rows_mm, between_columns_mm = map(float, measures.PixelSpacing)
        except (AttributeError, IndexError, TypeError, ValueError):
            return None
        spacing = Spacing(between_columns_mm * 1000, between_rows_mm * 1000)
        return spacing if believable(spacing, self.size) else None


def slide_id_of(header: Dataset) -> str:
    frame = header.get("FrameOfReferenceUID") or ""
    # wsi2dcm gives each level of one scan its own frame: the series UID and a number.
    per_level = re.fullmatch(rf"{re.escape(header.SeriesInstanceUID)}\.\d{{1,2}}", frame)
    uid = derive_uid(
        header.StudyInstanceUID,
        header.get("ContainerIdentifier") or "",
        "" if per_level else frame,
        header.get("PyramidUID") or header.SeriesInstanceUID,
    )
    return f"{int(uid.removeprefix('2.25.')):032x}"[-16:]


def read_header(file: BinaryIO) -> Dataset:
    """All that comes before the per-frame groups, which can take seconds to parse."""
    return read_partial(file, stop_when=lambda tag, vr, length: tag >= _PER_FRAME_GROUPS)


def read_instance(path: Path) -> Instance:
    """Raises UnreadableSlideError unless the file is a whole-slide image with all its frames."""
    with unreadable(f"{path.name} is damaged or cut short"), path.open("rb") as file:
        try:
            instance = Instance(path, read_header(file))
        except InvalidDicomError:
            raise NotASlideError(f"{path.name} is not a DICOM file") from None
        _check_header(instance)
        check_pixel_data(file, instance.header, path.name)
    return instance


def _check_header(instance: Instance) -> None:
    header, name = instance.header, instance.path.name
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if kind and kind != VLWholeSlideMicroscopyImageStorage:
        raise NotASlideError(f"{name} is not a whole-slide image but {kind.name}")
    if missing := [keyword for keyword in _REQUIRED if not header.get(keyword)]:
        raise UnreadableSlideError(f"{name} is damaged or cut short: it has no {missing[0]}")
    # The UID becomes a file name.
    if not re.fullmatch(r"[0-9][0-9.]{0,63}", instance.uid):
        raise UnreadableSlideError(f"{name} has a SOPInstanceUID that is not a UID")
    if (
        max(instance.size) > MAX_SIDE_PX
        or instance.tile_size.area > MAX_FRAME_PX
        or not 0 < instance.tiles <= MAX_TILES
        or instance.frames < 1
    ):
        raise UnreadableSlideError(
            f"{name} claims {instance.size.width} x {instance.size.height} px in "
            f"{instance.frames} frames of {header.Columns} x {header.Rows}; the limits are "
            f"{MAX_SIDE_PX:,} px a side, {MAX_TILES:,} tiles and {MAX_FRAME_PX:,} px a frame"
        )
