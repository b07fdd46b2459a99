import os
import struct
import subprocess
import sys

import pydicom
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from slidelane.dicom_io.core.errors import UnreadableSlideError
from slidelane.dicom_io.slides.instance import read_instance
from slidelane.dicom_io.slides.uncompressing import write_uncompressed
from tests.forms import Scan, save


def test_damage_causes_no_crash_and_no_hang(phantom, pyramid, tmp_path):
    """FUZZ_CASES makes it longer."""
    scan = Scan(phantom.read_all()[:400, :500])
    (sparse,) = save([scan.level(places=sorted(scan.places()))], tmp_path / "sparse")
    write_uncompressed(pyramid[-1], ImplicitVRLittleEndian, tmp_path / "native.dcm")
    files = pyramid[-2], sparse, tmp_path / "native.dcm"
    cases = os.environ.get("FUZZ_CASES", "1500")
    run = subprocess.run(
        [sys.executable, "-m", "tests.dicom_io.fuzzing", cases, tmp_path, *files],
        capture_output=True,
        text=True,
    )
    print(run.stdout)
    assert run.returncode == 0, f"seed {(tmp_path / 'seed').read_text()}: {run.stderr}"


def test_a_header_cannot_make_us_read_or_inflate_without_limit(pyramid, tmp_path):
    content = pyramid[-1].read_bytes()
    at = content.index(b"\x10\x00\x10\x00PN")
    huge = b"\x09\x00\x01\x10OB\0\0" + struct.pack("<I", 3_000_000_000)
    endless = b"\x09\x00\x01\x10LO\0\0" * 300_000
    for inserted in huge, endless:
        (tmp_path / "case.dcm").write_bytes(content[:at] + inserted + content[at:])
        with pytest.raises(UnreadableSlideError, match="header is over the limit"):
            read_instance(tmp_path / "case.dcm")
    header = pydicom.dcmread(pyramid[-1], stop_before_pixels=True)
    header.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    header.save_as(tmp_path / "case.dcm")
    with pytest.raises(UnreadableSlideError, match="deflated"):
        read_instance(tmp_path / "case.dcm")
