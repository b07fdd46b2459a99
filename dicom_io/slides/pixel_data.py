"""The Pixel Data element as bytes on disk, checked and written without holding it."""

import mmap
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset
from pydicom.encaps import itemize_fragment

from slidelane.dicom_io.core.errors import UnreadableSlideError

PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
ITEM_TAG = b"\xfe\xff\x00\xe0"
END_TAG = b"\xfe\xff\xdd\xe0"
UNDEFINED_LENGTH = b"\xff\xff\xff\xff"


def write_with_frames(header: Dataset, frames: Iterable[bytes], path: Path) -> None:
    """Stream encoded frames after a header. Native frames must be of even length."""
    with path.open("wb") as file:
        header.save_as(file, enforce_file_format=True)
        file.write(PIXEL_DATA_TAG + b"OB\0\0" + UNDEFINED_LENGTH)
        start = file.tell()
        if header.file_meta.TransferSyntaxUID.is_encapsulated:
            file.write(itemize_fragment(b""))
            file.writelines(itemize_fragment(frame + b"\0" * (len(frame) % 2)) for frame in frames)
            file.write(END_TAG + bytes(4))
        else:
            file.writelines(frames)
            length = file.tell() - start
            file.seek(start - 4)
            file.write(struct.pack("<I", length))


def check_pixel_data(file: BinaryIO, header: Dataset, name: str) -> None:
    """Prove that every promised frame is there. `file` stands where the header ended."""
    frames = int(header.get("NumberOfFrames") or 1)
    syntax = header.file_meta.TransferSyntaxUID
    start = _find_pixel_data(file, syntax.is_implicit_VR)
    if start is None:
        raise UnreadableSlideError(f"{name} is cut short: it has no pixel data")
    if syntax.is_encapsulated:
        found, ended = _count_fragments(file.fileno(), start + 4)
    else:
        (stated,) = struct.unpack("<I", os.pread(file.fileno(), 4, start))
        present = os.fstat(file.fileno()).st_size - start - 4
        samples = (
            2 if header.PhotometricInterpretation == "YBR_FULL_422" else header.SamplesPerPixel
        )
        frame_bits = header.Rows * header.Columns * samples * header.BitsAllocated
        found, ended = min(stated, present) * 8 // frame_bits, present >= stated
    if found < frames or not ended:
        raise UnreadableSlideError(
            f"{name} is cut short: its pixel data stops after {min(found, frames)} "
            f"of {frames} frames"
        )


def _find_pixel_data(file: BinaryIO, implicit: bool) -> int | None:
    """Where the element's length stands. Searching skips the slow per-frame groups."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = content.find(PIXEL_DATA_TAG, file.tell())
        while at >= 0:
            if implicit:
                return at + 4
            if content[at + 4 : at + 8] in (b"OB\0\0", b"OW\0\0"):
                return at + 8
            at = content.find(PIXEL_DATA_TAG, at + 1)
    return None


def _count_fragments(descriptor: int, at: int) -> tuple[int, bool]:
    """The whole fragments after the offset table, and whether the end marker follows them."""
    size = os.fstat(descriptor).st_size
    items = 0
    while at + 8 <= size:
        tag, length = struct.unpack("<4sI", os.pread(descriptor, 8, at))
        at += 8 + length
        if tag == END_TAG:
            return max(0, items - 1), True
        if tag != ITEM_TAG or at > size:
            break
        items += 1
    return max(0, items - 1), False
