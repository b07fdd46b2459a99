"""JPEG frames: scaled decoding, and encoding."""

import numpy as np
import simplejpeg

from slidelane.dicom_io.core.geometry import Pixels, Size

_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_START_OF_SCAN = b"\xff\xda"


def decode_jpeg(frame: bytes, size: Size, shrink: int, ycbcr: bool) -> Pixels:
    """Raises ValueError for a damaged stream, which libjpeg would fill in with grey."""
    height, width, colours, subsampling = simplejpeg.decode_jpeg_header(frame)
    if (width, height) != size:
        raise ValueError(f"it is {width} x {height} px, not {size.width} x {size.height}")
    if subsampling == "444" and (colours == "YCbCr") != ycbcr:
        # libjpeg goes by markers alone, so the stream's own are hidden behind ours.
        scan = frame.find(_START_OF_SCAN)
        markers = frame[2:scan].replace(b"JFIF\0", b"____\0").replace(b"Adobe", b"_____")
        frame = frame[:2] + _ADOBE_MARKER + bytes([ycbcr]) + markers + frame[scan:]
    if shrink == 1:
        return np.asarray(simplejpeg.decode_jpeg(frame))
    least = {"min_width": width // shrink, "min_height": height // shrink, "min_factor": shrink}
    return np.asarray(simplejpeg.decode_jpeg(frame, **least))


def states_ycbcr(frame: bytes) -> bool | None:
    """What the stream itself says of its colour space, if anything."""
    _, _, colours, subsampling = simplejpeg.decode_jpeg_header(frame)
    markers = frame[: frame.find(_START_OF_SCAN)]
    stated = b"JFIF\0" in markers or b"Adobe" in markers or colours == "RGB"
    return subsampling != "444" or colours == "YCbCr" if stated or subsampling != "444" else None


def encode_jpeg(pixels: Pixels, quality: int = 90) -> bytes:
    """As YBR_FULL_422, which every viewer takes."""
    return bytes(simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="422"))
