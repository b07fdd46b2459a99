"""The Pixel Data element as bytes on disk, indexed and written without holding it."""

import mmap
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import itemize_fragment

from slidelane.dicom_io.core.errors import UnreadableSlideError

MAX_NATIVE_BYTES = 2**32 - 2

_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_ITEM_TAG, _END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_MAGIC_BYTES = 3
_MAX_FRAGMENTS = 8_000_000
_SEARCH_BYTES = 4 * 1024 * 1024


class FrameIndex(NamedTuple):
    fragments: NDArray[np.int64]
    """Rows of offset and length."""
    starts: NDArray[np.int64]
    """Each frame's first fragment, and then the number of fragments."""

    def read(self, file: BinaryIO, frame: int) -> bytes:
        own = self.fragments[self.starts[frame] : self.starts[frame + 1]].tolist()
        return b"".join(os.pread(file.fileno(), length, offset) for offset, length in own)


def write_with_frames(header: Dataset, frames: Iterable[bytes], path: Path) -> None:
    """Stream encoded frames after a header."""
    syntax = header.file_meta.TransferSyntaxUID
    representation = (
        b"OW\0\0" if header.BitsAllocated > 8 and not syntax.is_encapsulated else b"OB\0\0"
    )
    with path.open("wb") as file:
        header.save_as(file, enforce_file_format=True)
        file.write(
            _PIXEL_DATA_TAG + (b"" if syntax.is_implicit_VR else representation) + b"\xff" * 4
        )
        start = file.tell()
        if syntax.is_encapsulated:
            file.write(itemize_fragment(b""))
            file.writelines(itemize_fragment(frame + b"\0" * (len(frame) % 2)) for frame in frames)
            file.write(_END_TAG + bytes(4))
        else:
            file.writelines(frames)
            file.write(b"\0" * ((file.tell() - start) % 2))
            length = file.tell() - start
            file.seek(start - 4)
            file.write(struct.pack("<I", length))


def index_frames(file: BinaryIO, header: Dataset, name: str) -> FrameIndex:
    """Proves that every promised frame is there. `file` stands where the header ended.

    Offset tables are not read: they may be absent or wrong, and the fragments tell the same.
    """
    frames = int(header.get("NumberOfFrames") or 1)
    syntax = header.file_meta.TransferSyntaxUID
    at = _find_pixel_data(file, syntax.is_implicit_VR)
    if at is None:
        raise UnreadableSlideError(f"{name} is cut short: it has no pixel data")
    if syntax.is_encapsulated:
        index, ended = _index_fragments(file.fileno(), at + 4, frames)
    else:
        index, ended = _index_native(file.fileno(), at, header, frames)
    found = len(index.starts) - 1
    if found < frames or not ended:
        raise UnreadableSlideError(
            f"{name} is cut short: its pixel data stops after {min(found, frames)} "
            f"of {frames} frames"
        )
    if found > frames:
        raise UnreadableSlideError(f"{name} has {found} frames, but its header states {frames}")
    return index


def _find_pixel_data(file: BinaryIO, implicit: bool) -> int | None:
    """Where the element's length stands. Searching skips the slow per-frame groups."""
    patterns = [_PIXEL_DATA_TAG + form for form in ([b""] if implicit else [b"OB\0\0", b"OW\0\0"])]
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start in range(file.tell(), len(content), _SEARCH_BYTES):
            found = [
                content.find(pattern, start, start + _SEARCH_BYTES + 8) for pattern in patterns
            ]
            if max(found) >= 0:
                return min(at for at in found if at >= 0) + len(patterns[0])
            content.madvise(mmap.MADV_DONTNEED)
    return None


def _index_native(
    descriptor: int, at: int, header: Dataset, frames: int
) -> tuple[FrameIndex, bool]:
    (stated,) = struct.unpack("<I", os.pread(descriptor, 4, at))
    present = os.fstat(descriptor).st_size - at - 4
    samples = 2 if header.PhotometricInterpretation == "YBR_FULL_422" else header.SamplesPerPixel
    length = max(1, header.Rows * header.Columns * samples * header.BitsAllocated // 8)
    numbers = np.arange(min(frames, min(stated, present) // length) + 1)
    fragments = np.column_stack([at + 4 + numbers * length, np.full_like(numbers, length)])
    return FrameIndex(fragments[:-1], numbers), present >= stated


def _index_fragments(descriptor: int, at: int, frames: int) -> tuple[FrameIndex, bool]:
    size, tag = os.fstat(descriptor).st_size, b""
    rows = bytearray()
    while at + 8 <= size and len(rows) < _MAX_FRAGMENTS * 24:
        tag, length, magic = struct.unpack("<4sI3s", os.pread(descriptor, 11, at).ljust(11))
        if tag != _ITEM_TAG or at + 8 + length > size:
            break
        rows += struct.pack("qqq", at + 8, length, int.from_bytes(magic[:_MAGIC_BYTES]))
        at += 8 + length
    # The first item is the offset table.
    items = np.frombuffer(rows, np.int64).reshape(-1, 3)[1:]
    if len(items) <= frames or frames == 1:
        starts = np.arange(min(len(items), frames))
    else:
        # A frame in several fragments: each codec begins all its frames with the same bytes.
        starts = np.flatnonzero(items[:, 2] == items[0, 2])
    return FrameIndex(items[:, :2], np.append(starts, len(items))), tag == _END_TAG
