"""JPEG frames: scaled decoding in the stream's true colours, and encoding."""

import numpy as np
import simplejpeg

from slidelane.dicom_io.core.geometry import Pixels, Size

_SAYS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_START_OF_SCAN = b"\xff\xda"


def decode_jpeg(frame: bytes, size: Size, shrink: int, tagged_rgb: bool) -> Pixels:
    """Raises ValueError for a damaged stream, which libjpeg would fill in with grey."""
    height, width, _, subsampling = simplejpeg.decode_jpeg_header(frame)
    if (width, height) != size:
        raise ValueError(f"it is {width} x {height} px, not {size.width} x {size.height}")
    if tagged_rgb and subsampling == "444" and not _states_colour_space(frame):
        frame = frame[:2] + _SAYS_RGB + frame[2:]
    return np.asarray(
        simplejpeg.decode_jpeg(
            frame, min_width=width // shrink, min_height=height // shrink, min_factor=shrink
        )
        if shrink > 1
        else simplejpeg.decode_jpeg(frame)
    )


def encode_jpeg(pixels: Pixels) -> bytes:
    """As YBR_FULL_422, which every viewer takes."""
    return bytes(simplejpeg.encode_jpeg(pixels, quality=90, colorsubsampling="422"))


def _states_colour_space(frame: bytes) -> bool:
    # Where the stream and the DICOM tag disagree, it is the tag that is wrong.
    markers = frame[: frame.find(_START_OF_SCAN)]
    return b"JFIF\0" in markers or b"\x0eAdobe" in markers
