"""`overlay.jpg`: the slide with its lesions, for a quick look without a viewer."""

import textwrap
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from slidelane.dicom_io.core.errors import NotAnalysableError, UnreadableSlideError
from slidelane.dicom_io.core.findings import Findings, TumourMap
from slidelane.dicom_io.core.geometry import Mask, Pixels, Size, Spacing, size_of, white_pixels
from slidelane.dicom_io.results.segmentation import MASK_COLOUR, RED, YELLOW
from slidelane.dicom_io.slides.resampling import Resampled
from slidelane.dicom_io.slides.slide import Slide

PICTURE = "overlay.jpg"
_LONG_SIDE_PX = 1400
_MIN_WIDTH_PX = 700
_FONT_PX = 18
_OPACITY = 0.25


def write_picture(slide: Slide, findings: Findings, folder: Path) -> None:
    pixels, spacing = reduced(slide, _LONG_SIDE_PX)
    if findings.tumour and spacing:
        draw_map(pixels, spacing, findings.tumour)
    _captioned(pixels, findings).save(folder / PICTURE, quality=88)


def reduced(slide: Slide, long_side_px: int) -> tuple[Pixels, Spacing | None]:
    """From the coarsest level that is large enough and can be read."""
    whole = [level for level in slide.levels if level.complete is not False]
    levels = [level for level in whole if level.spacing] or whole
    large = [level for level in levels if max(level.size) >= long_side_px] or levels[:1]
    for level in [*reversed(large), *levels[len(large) :]]:
        factor = max(1, max(level.size) // long_side_px)
        try:
            with level.open() as raster:
                pixels = Resampled(raster, factor, factor).read_all()
        except (UnreadableSlideError, NotAnalysableError):
            # A level that the analysis did not need must not cost the slide its results.
            continue
        return pixels, level.spacing.times(factor) if level.spacing else None
    return white_pixels(Size(_MIN_WIDTH_PX, 1)), None


def draw_map(pixels: Pixels, spacing: Spacing, tumour: TumourMap) -> None:
    """Tint the red and yellow regions, and outline the mask."""
    rows, columns = tumour.cells_under(size_of(pixels).box, spacing)
    faded = cv2.convertScaleAbs(pixels, alpha=1 - _OPACITY)
    for cells, colour in (tumour.red, RED), (tumour.yellow, YELLOW):
        tinted = cv2.add(faded, np.array([*colour, 0]) * _OPACITY)
        cv2.copyTo(tinted, cells[:, columns][rows].view(np.uint8), pixels)
    draw_outline(pixels, tumour.mask[:, columns][rows], MASK_COLOUR)


def draw_outline(pixels: Pixels, mask: Mask, colour: tuple[int, int, int]) -> None:
    edges, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(pixels, edges, -1, colour, 2)


def _captioned(pixels: Pixels, findings: Findings) -> Image.Image:
    """The caption goes below, so that the tissue keeps its place in the picture."""
    size, model = size_of(pixels), findings.model
    width = max(size.width, _MIN_WIDTH_PX)
    caution = " For research use only." if model.research_only else ""
    caption = f"{findings.headline} Model {model.name} {model.version}.{caution}"
    # The built-in font has neither sign.
    caption = caption.replace("µ", "u").replace("²", "2")
    lines = textwrap.wrap(caption, int(width / (_FONT_PX * 0.55)))
    picture = Image.new("RGB", (width, size.height + (len(lines) + 1) * (_FONT_PX + 4)), "white")
    picture.paste(Image.fromarray(pixels))
    font = ImageFont.load_default(_FONT_PX)
    ImageDraw.Draw(picture).text((10, size.height + 10), "\n".join(lines), "black", font)
    return picture
