"""The transfer syntaxes that we read."""

from pydicom import uid
from pydicom.uid import UID


def _registered(value: str, name: str, keyword: str) -> UID:
    """pydicom 3.0 does not know JPEG XL."""
    uid.UID_dictionary.setdefault(value, (name, "Transfer Syntax", "", "", keyword))  # type: ignore[attr-defined]
    if value not in uid.AllTransferSyntaxes:
        uid.AllTransferSyntaxes.append(UID(value))
    return UID(value)


JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
JPEG_2000 = (
    uid.JPEG2000,
    uid.JPEG2000Lossless,
    uid.HTJ2K,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)
JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
JPEG_XL = (
    _registered("1.2.840.10008.1.2.4.110", "JPEG XL Lossless", "JPEGXLLossless"),
    _registered("1.2.840.10008.1.2.4.111", "JPEG XL JPEG Recompression", "JPEGXLJPEGRecompression"),
    _registered("1.2.840.10008.1.2.4.112", "JPEG XL", "JPEGXL"),
)
NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)

READABLE = (*JPEG, *JPEG_2000, *JPEG_LS, *JPEG_XL, *NATIVE)
"""Compressed ones first, so that a sender that offers both kinds does not inflate its slide."""
