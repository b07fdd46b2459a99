"""An instance without its compression, for a peer that accepts none."""

from pathlib import Path

from pydicom import dcmread
from pydicom.uid import UID, VLWholeSlideMicroscopyImageStorage

from slidelane.dicom_io.core.errors import UnreadableSlideError, unreadable
from slidelane.dicom_io.core.parallel import in_parallel
from slidelane.dicom_io.slides.dicom_raster import FrameFile
from slidelane.dicom_io.slides.instance import read_instance
from slidelane.dicom_io.slides.pixel_data import MAX_NATIVE_BYTES, write_with_frames


def write_uncompressed(source: Path, syntax: UID, target: Path) -> None:
    """The same instance, UID included. A slide is streamed; other objects are small."""
    with unreadable(f"cannot uncompress {source.name}"):
        header = dcmread(source, stop_before_pixels=True)
        stored = header.file_meta.TransferSyntaxUID
        instance = (
            read_instance(source)
            if header.SOPClassUID == VLWholeSlideMicroscopyImageStorage
            else None
        )
        if not instance or not instance.is_colour:
            whole = dcmread(source)
            if stored.is_compressed:
                whole.decompress(generate_instance_uid=False)
            whole.file_meta.TransferSyntaxUID = syntax
            whole.save_as(target, enforce_file_format=True)
            return
        if instance.frames * instance.tile_size.area * 3 > MAX_NATIVE_BYTES:
            raise UnreadableSlideError("uncompressed, it would be over DICOM's limit of 4 GB")
        header.file_meta.TransferSyntaxUID = syntax
        header.PhotometricInterpretation, header.PlanarConfiguration = "RGB", 0
        for keyword in (
            "ExtendedOffsetTable",
            "ExtendedOffsetTableLengths",
            "EncapsulatedPixelDataValueTotalLength",
        ):
            header.pop(keyword, None)
        with source.open("rb") as file:
            frames = in_parallel(FrameFile(instance, file).read, range(instance.frames))
            write_with_frames(header, (pixels.tobytes() for pixels in frames), target)
