"""A manifest's method, with its stages looked up: all that turns pixels into tile scores."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slidelane.dicom_io.core.errors import ModelError
from slidelane.dicom_io.core.geometry import Box, Mask, white_pixels
from slidelane.dicom_io.slides.slide import Level, Slide
from slidelane.plugins.kinds import (
    Architecture,
    Network,
    Rescaled,
    Rescaler,
    Scorer,
    Segmenter,
    Sifter,
    Stain,
    Transform,
)
from slidelane.plugins.manifest import Choice, Method
from slidelane.plugins.networks.weights import check_weights, load_weights
from slidelane.plugins.registry import Registry
from slidelane.plugins.tiles import Block, Tiling
from slidelane.plugins.tissue import Overview


class Preprocessing(NamedTuple):
    """The stages that are fitted once for each slide."""

    normalise: Transform
    sifters: Sequence[Sifter]

    def sift(self, block: Block, candidates: Mask) -> tuple[Mask, Mask]:
        """The tiles to score, and those ruled out. A tile that is unfit to judge is neither."""
        fit, ruled_out = candidates.copy(), np.zeros_like(candidates)
        for sifter in self.sifters:
            if sifter.rules_out:
                ruled_out |= ~sifter.keep(block)
            else:
                fit &= sifter.keep(block)
        return fit & ~ruled_out, fit & ruled_out


class TileClassifier:
    def __init__(self, method: Method, folder: Path, registry: Registry, outputs: int = 1) -> None:
        self.method = method
        self.folder = folder
        self.outputs = outputs
        self.rescale = registry.stage(Rescaler, method.rescale)
        self.stain = registry.stage(Stain, method.stain)
        self.sifters = [registry.stage(Sifter, choice) for choice in method.sift]
        self.architecture = registry.stage(Architecture, method.architecture)
        self.segment = registry.stage(
            Segmenter, method.segment or Choice(name=self.architecture.segment)
        )
        self.tiling = _tiling(self.architecture, method)
        for fold in method.folds:
            check_weights(folder, fold)

    def choose_level(self, slide: Slide) -> Level:
        """Stages never see patient data, so the levels come without their headers."""
        bare = Slide(tuple(replace(level, headers=()) for level in slide.levels))
        return self.rescale.choose_level(bare, self.method.mpp)

    def open(self, slide: Slide) -> AbstractContextManager[Rescaled]:
        """The slide at this method's scale."""
        return self.rescale.open(self.choose_level(slide), self.method.mpp)

    def fit(self, overview: Overview) -> Preprocessing:
        """Without labels, so it is alike in training and inference."""
        normalise = self.stain.fit(overview)
        pixels = normalise(overview.pixels)
        return Preprocessing(normalise, [sifter.fit(pixels) for sifter in self.sifters])

    def warm(self) -> None:
        """Load and compile the networks, if that is not done yet."""
        if "scorer" in vars(self):
            return
        blank = white_pixels(self.tiling.pixels_under(Box(0, 0, 1, 1)).size)
        self.scorer(Block(blank, self.tiling), np.ones((1, 1), bool))

    def new_network(self) -> Network:
        return self.architecture.build(self.method.tile_px, self.outputs)

    @cached_property
    def networks(self) -> list[Network]:
        """One for each fold. The first use imports Keras."""
        paths = [self.folder / fold.file for fold in self.method.folds]
        return [load_weights(self.new_network(), path) for path in paths]

    @cached_property
    def scorer(self) -> Scorer:
        return self.segment.prepare(self.networks, self.tiling.stride_px)


def _tiling(architecture: Architecture, method: Method) -> Tiling:
    footprint_px = architecture.footprint_px(method.tile_px)
    largest = architecture.max_stride_px(method.tile_px)
    if largest % method.stride_px:
        raise ModelError(
            f"stride_px {method.stride_px} does not suit {architecture.name!r} with tiles of "
            f"{method.tile_px} px: it must divide {largest}"
        )
    return Tiling(footprint_px, method.stride_px)
