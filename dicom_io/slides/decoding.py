"""From an encoded frame to RGB, whatever the header claims of its colours."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import simplejpeg
from pydicom import Dataset
from pydicom.pixels.decoders.base import get_decoder

from slidelane.dicom_io.core import syntaxes
from slidelane.dicom_io.core.geometry import Pixels, Size
from slidelane.dicom_io.slides.jpeg import decode_jpeg, states_ycbcr
from slidelane.dicom_io.slides.raster import shrunk

_END_OF_IMAGE = b"\xff\xd9"
_CODING_STYLE = b"\xff\x52"
_GLASS, _NEUTRAL, _TINT = 190, 128, 14


class FrameDecoder:
    """For the 8-bit colour frames of one instance. A damaged frame raises."""

    def __init__(self, header: Dataset, samples: Sequence[bytes]) -> None:
        self._header, self._syntax = header, header.file_meta.TransferSyntaxUID
        self._size = Size(header.Columns, header.Rows)
        self._ycbcr = not self._codec_gives_rgb(samples[0]) and self._holds_ycbcr(samples)

    def decode(self, frame: bytes, shrink: int = 1) -> Pixels:
        if self._syntax in syntaxes.JPEG:
            return decode_jpeg(frame, self._size, shrink, self._ycbcr)
        pixels = shrunk(self._components(frame), shrink)
        if self._ycbcr:
            return np.asarray(cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB))
        return pixels

    def _codec_gives_rgb(self, frame: bytes) -> bool:
        """Whether the stream leaves no doubt, so that its decoder converts by itself."""
        if self._syntax in syntaxes.JPEG:
            return bool(simplejpeg.decode_jpeg_header(frame)[3] != "444")
        if self._syntax in syntaxes.JPEG_2000:
            style = frame.find(_CODING_STYLE, frame.find(b"\xff\x51") + 40)
            return frame[style + 8] == 1
        return self._syntax in syntaxes.JPEG_XL

    def _holds_ycbcr(self, samples: Sequence[bytes]) -> bool:
        """Tags and markers are both known to lie. Glass does not: it is white or has no chroma."""
        stored = np.concatenate(
            [self._components(frame)[::4, ::4].reshape(-1, 3) for frame in samples]
        )
        first, *others = np.median(stored[stored[:, 0] >= np.percentile(stored[:, 0], 97)], axis=0)
        if first > _GLASS and min(others) > _GLASS:
            return False
        if first > _GLASS and np.abs(np.subtract(others, _NEUTRAL)).max() < _TINT:
            return True
        stated = states_ycbcr(samples[0]) if self._syntax in syntaxes.JPEG else None
        tagged = self._header.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422", "YBR_ICT")
        return tagged if stated is None else stated

    def _components(self, frame: bytes) -> Pixels:
        if self._syntax in syntaxes.JPEG:
            return decode_jpeg(frame, self._size, 1, ycbcr=False)
        if self._syntax in syntaxes.NATIVE:
            pixels = self._unpacked(frame)
        else:
            # Imported late, since it takes a second and most slides are JPEG.
            from wsidicom.codec.decoder import ImageCodecsDecoder

            if self._syntax not in syntaxes.JPEG_XL and not frame.rstrip(b"\0").endswith(
                _END_OF_IMAGE
            ):
                raise ValueError("it is cut short")
            pixels = ImageCodecsDecoder(self._syntax).decode(frame)
        if pixels.shape == (3, *self._size[::-1]):
            pixels = np.moveaxis(pixels, 0, -1)
        if pixels.shape != (*self._size[::-1], 3) or pixels.dtype != np.uint8:
            raise ValueError("it is not of the size and depth that the header states")
        return np.ascontiguousarray(pixels)

    def _unpacked(self, frame: bytes) -> Pixels:
        layout: dict[str, Any] = {
            "rows": self._size.height,
            "columns": self._size.width,
            "number_of_frames": 1,
            "samples_per_pixel": 3,
            "bits_allocated": 8,
            "bits_stored": 8,
            "pixel_representation": 0,
            "pixel_keyword": "PixelData",
            "planar_configuration": self._header.get("PlanarConfiguration") or 0,
            "photometric_interpretation": self._header.PhotometricInterpretation,
        }
        return get_decoder(self._syntax).as_array(frame, raw=True, **layout)[0]
