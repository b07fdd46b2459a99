"""Reading, sifting and scoring a slide block by block, and stitching the blocks' scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slidelane.dicom_io.core.geometry import Box, Floats, Mask, Size
from slidelane.dicom_io.core.parallel import in_parallel
from slidelane.dicom_io.core.progress import Progress
from slidelane.dicom_io.slides.raster import Raster
from slidelane.plugins.classifier import Preprocessing, TileClassifier
from slidelane.plugins.stopwatch import Stopwatch
from slidelane.plugins.tiles import Block

# Larger blocks repeat less at their borders. These bound their pixels and their histograms.
MAX_BLOCK_PX, MAX_BLOCK_TILES = 2048, 128


@dataclass(frozen=True)
class TileScores:
    scores: Floats
    """[fold, y, x, output], 0 where a tile was not kept."""
    kept: Mask
    ruled_out: Mask


def scan(
    raster: Raster,
    candidates: Mask,
    preprocessing: Preprocessing,
    classifier: TileClassifier,
    clock: Stopwatch,
    progress: Progress,
) -> TileScores:
    """Only the surroundings of the candidate tiles are read."""
    classifier.warm()
    tiling = classifier.tiling
    shape = (len(classifier.method.folds), *candidates.shape, classifier.outputs)
    found = TileScores(
        np.zeros(shape, np.float32), np.zeros_like(candidates), np.zeros_like(candidates)
    )

    def scan_block(tiles: Box) -> None:
        with clock("rescale"):
            pixels = raster.read(tiling.pixels_under(tiles))
        with clock("stain"):
            block = Block(preprocessing.normalise(pixels), tiling)
            del pixels
        with clock("sift"):
            kept, ruled_out = preprocessing.sift(block, candidates[tiles.slices])
        with clock("segment"):
            found.scores[:, *tiles.slices] = classifier.score(block, kept)
        found.kept[tiles.slices], found.ruled_out[tiles.slices] = kept, ruled_out

    blocks = list(_blocks(candidates, min(MAX_BLOCK_TILES, MAX_BLOCK_PX // tiling.stride_px)))
    progress("Scoring tiles", 0, len(blocks))
    for done, _ in enumerate(in_parallel(scan_block, blocks), 1):
        progress("Scoring tiles", done, len(blocks))
    return found


def _blocks(candidates: Mask, max_side: int) -> Iterator[Box]:
    if not candidates.any():
        return
    extent = Box.around(candidates)
    even = Size(*(math.ceil(side / math.ceil(side / max_side)) for side in extent.size))
    for piece in extent.pieces(even):
        if (inside := candidates[piece.slices]).any():
            yield Box.around(inside).moved(piece.left, piece.top)
