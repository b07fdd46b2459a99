"""The public API, for vendors and notebooks. Importing it does not import TensorFlow."""

from slidelane.dicom_io.core.errors import SlidelaneError
from slidelane.dicom_io.core.findings import Findings, Lesion, Status
from slidelane.dicom_io.slides.opening import open_slides
from slidelane.plugins.hookspecs import hookimpl
from slidelane.plugins.kinds import (
    Architecture,
    Combiner,
    Rescaler,
    Screen,
    Segmenter,
    Sifter,
    Stain,
    SubtypeEvidence,
    SubtypeRule,
)
from slidelane.plugins.model import TissueModel, load_model
from slidelane.plugins.output import write_results
from slidelane.plugins.pipeline import analyse
from slidelane.plugins.tiles import Block
from slidelane.plugins.tissue import Overview

__all__ = [
    "Architecture",
    "Block",
    "Combiner",
    "Findings",
    "Lesion",
    "Overview",
    "Rescaler",
    "Screen",
    "Segmenter",
    "Sifter",
    "SlidelaneError",
    "Stain",
    "Status",
    "SubtypeEvidence",
    "SubtypeRule",
    "TissueModel",
    "analyse",
    "hookimpl",
    "load_model",
    "open_slides",
    "write_results",
]
