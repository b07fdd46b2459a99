"""Coded concepts."""

import hashlib
from typing import NamedTuple

PRIVATE_SCHEME = "99SLIDELANE"
"""For concepts that have no standard code."""


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


def private_code(meaning: str) -> Code:
    """The same meaning always gets the same value, within DICOM's 16 characters."""
    return Code(hashlib.sha256(meaning.encode()).hexdigest()[:12].upper(), PRIVATE_SCHEME, meaning)
