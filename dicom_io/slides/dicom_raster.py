"""The pixels of one DICOM level, however its frames are spread over files, planes and paths."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import cv2
import numpy as np
from pydicom import Dataset

from slidelane.dicom_io.core.errors import NotAnalysableError, unreadable
from slidelane.dicom_io.core.geometry import Box, Pixels, size_of
from slidelane.dicom_io.slides.colour import to_srgb
from slidelane.dicom_io.slides.decoding import FrameDecoder
from slidelane.dicom_io.slides.instance import Instance
from slidelane.dicom_io.slides.placement import is_brightfield, optical_paths, place_frames
from slidelane.dicom_io.slides.raster import Raster

_COLOUR_SAMPLES, _FOCUS_SAMPLES = 12, 24
_FRAME = np.dtype([("y", int), ("x", int), ("z", float), ("file", int), ("number", int)])


class FrameFile:
    """One instance's frames as RGB."""

    def __init__(self, instance: Instance, file: BinaryIO) -> None:
        self.instance, self._file = instance, file
        numbers = np.unique(np.linspace(0, instance.frames - 1, _COLOUR_SAMPLES).astype(int))
        with unreadable(f"{instance.path.name} has a damaged frame"):
            self._decoder = FrameDecoder(
                instance.header, [instance.index.read(file, at) for at in numbers]
            )

    def read(self, number: int, shrink: int = 1) -> Pixels:
        with unreadable(f"{self.instance.path.name} has a damaged frame (number {number + 1})"):
            return self._decoder.decode(self.instance.index.read(self._file, number), shrink)


@contextmanager
def open_dicom_raster(instances: Sequence[Instance]) -> Iterator[Raster]:
    """`instances` are those of one level."""
    coloured = [instance for instance in instances if instance.is_colour]
    if not coloured:
        raise NotAnalysableError("The slide is greyscale or not 8-bit; the model needs colour.")
    # Of several optical paths, the first in ordinary transmitted light shows the stain.
    paths = {name: path for one in coloured for name, path in optical_paths(one.header).items()}
    order = sorted(paths, key=lambda name: not is_brightfield(paths[name]))
    with ExitStack() as stack:
        files, placements = [], []
        for instance in coloured:
            with unreadable(f"cannot read {instance.path.name}"):
                file = stack.enter_context(instance.path.open("rb"))
                placements.append(place_frames(instance))
            files.append(FrameFile(instance, file))
        used = sorted({str(name) for one in placements for name in np.unique(one.path)})
        chosen = next(name for name in [*order, *used] if name in used)
        frames = []
        for at, (x, y, z, path) in enumerate(placements):
            (own,) = np.nonzero(path == chosen)
            frames.append(
                np.rec.fromarrays(
                    [y[own], x[own], z[own], np.full(len(own), at), own], dtype=_FRAME
                )
            )
        yield _DicomRaster(
            files, np.concatenate(frames), paths.get(chosen, Dataset()).get("ICCProfile")
        )


class _DicomRaster(Raster):
    """Where a scanner left a frame out, it is bare glass."""

    def __init__(
        self, files: Sequence[FrameFile], frames: np.ndarray, profile: bytes | None
    ) -> None:
        self.size = files[0].instance.size
        self._files, self._to_srgb = files, to_srgb(profile)
        sizes = np.array([file.instance.tile_size for file in files])
        self._reach = sizes.max(axis=0).tolist()
        self._frames = self._in_focus(frames[np.lexsort([frames[key] for key in "zxy"])])
        self._tops = np.ascontiguousarray(self._frames["y"])
        # Scaled decoding must keep every frame on whole pixels.
        grain = np.gcd.reduce(np.concatenate([sizes.ravel(), frames["x"], frames["y"]]))
        self.max_shrink = int(np.gcd(grain, self.max_shrink))

    def read_parts(self, box: Box, shrink: int) -> Iterator[tuple[Box, Pixels]]:
        full, (width, height) = box.times(shrink), self._reach
        first, last = np.searchsorted(self._tops, [full.top - height + 1, full.bottom])
        band = self._frames[first:last]
        near = band[(band["x"] > full.left - width) & (band["x"] < full.right)]
        for y, x, _, file, number in near.tolist():
            pixels = self._files[file].read(number, shrink)
            frame = size_of(pixels).box.moved(x // shrink, y // shrink)
            if (place := frame.clipped(box)).size.area:
                yield place, self._to_srgb(pixels[place.within(frame).slices])

    def _in_focus(self, frames: np.ndarray) -> np.ndarray:
        """One frame for each place, from the sharpest plane that the place has."""
        starts = np.flatnonzero(
            (np.diff(frames["y"], prepend=-(2**40)) != 0) | (np.diff(frames["x"], prepend=0) != 0)
        )
        depths = np.diff(starts, append=len(frames))
        stacks = starts[depths == depths.max()]
        if depths.max() == 1:
            return frames
        samples = stacks[np.unique(np.linspace(0, len(stacks) - 1, _FOCUS_SAMPLES).astype(int))]
        plane = max(
            range(depths.max()),
            key=lambda plane: sum(map(self._sharpness, frames[samples + plane])),
        )
        return np.asarray(frames[starts + np.minimum(plane, depths - 1)])

    def _sharpness(self, frame: np.void) -> float:
        green = self._files[frame["file"]].read(frame["number"])[..., 1]
        return float(cv2.Laplacian(np.ascontiguousarray(green), cv2.CV_32F).var())
