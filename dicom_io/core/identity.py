"""Who we are in DICOM, and repeatable UIDs."""

import uuid
from importlib.metadata import version

PRODUCT = "Slidelane"
VERSION = version("slidelane")
FAMILY_LENGTH = 10
"""A slide's id begins with this many characters that all its possible relatives share."""

_NAMESPACE = uuid.UUID("5f0c3f0e-8f4b-4a52-9d55-1c1de1a7e001")


def derive_uid(*parts: object) -> str:
    """The same parts give the same UID, so work that runs twice stores one object."""
    return f"2.25.{uuid.uuid5(_NAMESPACE, repr([str(part) for part in parts])).int}"
