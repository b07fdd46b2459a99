"""A sifting stage that skips marker pen, and a measurement for the report."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from slidelane.plugins import Block, Code, Mask, Measurable, Measurer, Observation, Sifter

TUMOUR_SHARE = Code("TUMOUR-SHARE", "99EXAMPLE", "Share of the tissue that is tumour")
PERCENT = Code("%", "UCUM", "percent")


class NoInk(Sifter):
    """Drops tiles under green marker pen. H&E has no colour with more green than red."""

    name = "no-ink"
    max_share: float = Field(0.1, ge=0, le=1)

    def keep(self, block: Block) -> Mask:
        is_ink = block.pixels[..., 1].astype(np.int16) - block.pixels[..., 0] > 30
        return np.asarray(block.share_per_tile(is_ink) <= self.max_share)


class TumourShare(Measurer):
    name = "tumour-share"

    def measure(self, slide: Measurable) -> Iterator[Observation]:
        share = slide.tumour.mask.sum() / max(1, slide.tissue.sum())
        yield Observation(TUMOUR_SHARE, round(100 * float(share), 1), PERCENT)
