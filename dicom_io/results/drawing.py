"""The map and the finding, drawn on pixels."""

import textwrap

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from slidelane.dicom_io.core.findings import TumourMap
from slidelane.dicom_io.core.geometry import Box, Mask, Pixels, Spacing, size_of

Colour = tuple[int, int, int]
MASK_COLOUR, RED, YELLOW = (0, 200, 80), (255, 0, 0), (255, 220, 0)

_OPACITY = 0.25
_LINE_PX = 2
_BANNER_COLOUR = (20, 30, 60)
_CHARACTERS_A_LINE = 90


def draw_map(pixels: Pixels, spacing: Spacing, tumour: TumourMap, box: Box | None = None) -> None:
    """Tint the red and yellow regions and outline the mask, on `box` of an image or all of it."""
    box = box or size_of(pixels).box
    for cells, colour in (tumour.red, RED), (tumour.yellow, YELLOW):
        if tumour.near(cells, box, spacing).any():
            tint = np.column_stack([np.eye(3) * (1 - _OPACITY), np.array(colour) * _OPACITY])
            cv2.copyTo(
                cv2.transform(pixels, tint),
                tumour.sample(cells, box, spacing).view(np.uint8),
                pixels,
            )
    around = box.moved(-_LINE_PX, -_LINE_PX).extended(2 * _LINE_PX)
    if (near := tumour.near(tumour.mask, around, spacing)).any() and not near.all():
        edge = _edge(tumour.sample(tumour.mask, around, spacing))
        pixels[edge[box.within(around).slices]] = MASK_COLOUR


def draw_outline(pixels: Pixels, mask: Mask, colour: Colour) -> None:
    pixels[_edge(mask)] = colour


def _edge(mask: Mask) -> Mask:
    """A line just inside the mask."""
    square = np.ones((2 * _LINE_PX + 1,) * 2, np.uint8)
    return np.asarray(mask & (cv2.erode(np.ascontiguousarray(mask).view(np.uint8), square) == 0))


def banner(paragraphs: list[str], width_px: int) -> Pixels:
    """White ASCII text on a dark band, legible when the whole width is in view."""
    font_px = max(6, round(width_px / _CHARACTERS_A_LINE / 0.56))
    lines = [
        line for paragraph in paragraphs for line in textwrap.wrap(paragraph, _CHARACTERS_A_LINE)
    ]
    pitch = round(font_px * 1.3)
    band = Image.new("RGB", (width_px, pitch * len(lines) + font_px), _BANNER_COLOUR)
    font, pen = ImageFont.load_default(font_px), ImageDraw.Draw(band)
    for number, line in enumerate(lines):
        pen.text((font_px, font_px // 2 + number * pitch), line, "white", font)
    return np.asarray(band)
