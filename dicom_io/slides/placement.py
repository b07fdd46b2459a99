"""Where each frame of an instance lies: its corner, its focal plane and its optical path."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from slidelane.dicom_io.slides.instance import Instance

_BRIGHTFIELD = "111744"


class Placement(NamedTuple):
    """One value for each frame."""

    x: NDArray[np.int64]
    y: NDArray[np.int64]
    z: NDArray[np.float64]
    path: NDArray[np.str_]


def place_frames(instance: Instance) -> Placement:
    if instance.is_in_raster_order:
        return _in_raster_order(instance)
    # Imported late, since it takes a second and most slides are TILED_FULL.
    from upath import UPath
    from wsidicom.file.io.per_frame_functional_groups_reader import PerFrameFunctionalGroupsReader
    from wsidicom.file.io.wsidicom_io import WsiDicomReadIO

    stream, charset = (
        WsiDicomReadIO(instance.before_frames(), UPath(instance.path)),
        instance.header.get("SpecificCharacterSet"),
    )
    stated = PerFrameFunctionalGroupsReader(
        stream, instance.header_end, instance.frames, charset
    ).read_positions()
    if stated is None:
        return _in_raster_order(instance)
    x, y = stated.columns - 1, stated.rows - 1
    (width, height), tile = instance.size, instance.tile_size
    outside = (x <= -tile.width) | (y <= -tile.height) | (x >= width) | (y >= height)
    if len(x) != instance.frames or outside.any():
        raise ValueError("its frames' positions are missing, or lie outside the image")
    paths = stated.optical_path_identifiers
    return Placement(
        x,
        y,
        np.zeros(len(x)) if stated.z_offsets is None else stated.z_offsets,
        np.full(len(x), _shared_path(instance.header)) if paths is None else paths,
    )


def _in_raster_order(instance: Instance) -> Placement:
    """Along rows, then through focal planes, then through optical paths."""
    header, grid = instance.header, instance.size.shrunk(*instance.tile_size)
    if (
        not instance.is_tiled_full
        and not header.get("ConcatenationUID")
        and instance.frames % grid.area
    ):
        raise ValueError("it has no frame positions, and its frames do not fill the image")
    numbers = instance.first_frame + np.arange(instance.frames)
    layer, tile = np.divmod(numbers, grid.area)
    path, plane = np.divmod(layer, int(header.get("TotalPixelMatrixFocalPlanes") or 1))
    names = np.array([_identifier(one) for one in header.get("OpticalPathSequence") or [Dataset()]])
    return Placement(
        tile % grid.width * instance.tile_size.width,
        tile // grid.width * instance.tile_size.height,
        plane.astype(float),
        names[np.minimum(path, len(names) - 1)],
    )


def optical_paths(header: Dataset) -> dict[str, Dataset]:
    return {_identifier(one): one for one in header.get("OpticalPathSequence") or []}


def is_brightfield(path: Dataset) -> bool:
    return any(
        code.get("CodeValue") == _BRIGHTFIELD
        for code in path.get("IlluminationTypeCodeSequence") or []
    )


def _shared_path(header: Dataset) -> str:
    shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    described = shared.get("OpticalPathIdentificationSequence") or header.get("OpticalPathSequence")
    return _identifier(described[0]) if described else ""


def _identifier(path: Dataset) -> str:
    return str(path.get("OpticalPathIdentifier") or "").strip()
