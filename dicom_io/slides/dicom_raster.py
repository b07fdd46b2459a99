"""The pixels of one DICOM level."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, cast

import numpy as np
from pydicom.uid import JPEGBaseline8Bit

from slidelane.dicom_io.core.errors import NotAnalysableError, UnreadableSlideError, unreadable
from slidelane.dicom_io.core.geometry import Pixels, size_of, white_pixels
from slidelane.dicom_io.slides.instance import Instance
from slidelane.dicom_io.slides.jpeg import decode_jpeg
from slidelane.dicom_io.slides.raster import Raster, TiledRaster, shrunk

if TYPE_CHECKING:
    from wsidicom.instance import WsiDicomImageData


@contextmanager
def open_dicom_raster(images: Sequence[Sequence[Instance]]) -> Iterator[Raster]:
    """`images` share one size; each is one instance or the parts of a concatenation."""
    # Imported late: the listener groups instances but reads no pixels.
    from wsidicom import WsiDicom
    from wsidicom.instance.dataset import TileType

    first = images[0][0]
    with ExitStack() as stack:
        stores = []
        for parts in images:
            _check_pixel_format(parts[0], first)
            with unreadable(f"cannot read {parts[0].path.name}"):
                # Given more than one image, wsidicom merges or drops some without a word.
                opened = stack.enter_context(WsiDicom.open([part.path for part in parts]))
                instance = opened.pyramids[0].base_level.default_instance
                for dataset in instance.datasets:
                    if dataset.tile_type == TileType.SPARSE:
                        places = dataset.frame_positions
                        if np.any((places.columns - 1) % first.tile_size.width) or np.any(
                            (places.rows - 1) % first.tile_size.height
                        ):
                            raise ValueError("its frames do not lie on a regular grid")
                stores.append(cast("WsiDicomImageData", instance.image_data))
        yield _DicomRaster(first, stores)


def _check_pixel_format(instance: Instance, first: Instance) -> None:
    header, name = instance.header, instance.path.name
    if header.SamplesPerPixel != 3 or header.BitsAllocated != 8:
        raise NotAnalysableError("The slide is greyscale or not 8-bit; the model needs colour.")
    if not header.get("ImageType"):
        raise UnreadableSlideError(f"cannot read {name}: it has no ImageType")
    if instance.tile_size != first.tile_size:
        raise UnreadableSlideError(f"cannot read {name}: its level has several frame sizes")


class _DicomRaster(TiledRaster):
    def __init__(self, instance: Instance, stores: Sequence["WsiDicomImageData"]) -> None:
        super().__init__(instance.size, instance.tile_size)
        self._name = instance.path.name
        self._stores = stores

    def read_tile(self, column: int, row: int, shrink: int) -> Pixels:
        from wsidicom.geometry import Point

        with unreadable(f"{self._name} has a damaged frame at column {column}, row {row}"):
            for store in self._stores:
                place = Point(column, row), store.default_z, store.default_path
                if store.is_sparse(*place):
                    continue
                if store.transfer_syntax == JPEGBaseline8Bit:
                    tagged_rgb = store.photometric_interpretation == "RGB"
                    frame = store.get_encoded_tile(*place)
                    return decode_jpeg(frame, self.tile_size, shrink, tagged_rgb)
                pixels = store.get_decoded_tile(*place, cache=False)
                if size_of(pixels) != self.tile_size:
                    raise ValueError("it is not of the size that the header states")
                return shrunk(pixels, shrink)
        # Scanners leave out frames of bare glass.
        return white_pixels(self.tile_size.shrunk(shrink))
