"""Every tile's score from one pass over a block, in TensorFlow."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from slidelane.dicom_io.core.geometry import Box, Floats, Mask, Pixels, Size, size_of
from slidelane.plugins.kinds import Network
from slidelane.plugins.networks.lowering import Convolution, Step, lower
from slidelane.plugins.tiles import Block

# The early layers are most of the work and need only a thin border, so they run in strips that
# follow the tissue and fit the cache. The last ones need a wide border, and run once for a block.
_STRIPS_BY_STRIDE_PX = {8: Size(1024, 192), 16: Size(2048, 512)}


class DenseNetwork:
    def __init__(self, network: Network, stride_px: int) -> None:
        self._crop, steps = lower(network, stride_px)
        strides = np.cumprod([step.stride for step in steps]).tolist()
        self._early: list[tuple[_Layers, Size]] = []
        start, channels, dtype = 0, 3, tf.uint8
        for stride, strip_px in _STRIPS_BY_STRIDE_PX.items():
            if (end := strides.index(min(stride, stride_px)) + 1) > start:
                self._early.append((_Layers(steps[start:end], channels, dtype), strip_px))
                start, channels, dtype = end, self._early[-1][0].channels, tf.float32
        self._late = _Layers(steps[start:], channels, dtype)

    def score(self, block: Block, keep: Mask) -> Floats:
        """scores[y, x, output], valid where `keep` is set."""
        scores = np.zeros((*keep.shape, self._late.channels), np.float32)
        if not keep.any():
            return scores
        tiles, stride_px = Box.around(keep), block.tiling.stride_px
        cells = block.tiling.cells_under(keep[tiles.slices])
        wanted = [self._late.input_for(tiles.size.box)]
        for layers, _ in self._early[:0:-1]:
            wanted.insert(0, layers.input_for(wanted[0]))
        image: Pixels | Floats = block.pixels[block.tiling.pixels_under(tiles).slices]
        image, per_cell = image[self._crop :, self._crop :], stride_px
        for (layers, strip_px), whole in zip(self._early, wanted, strict=True):
            per_cell //= layers.stride
            features = np.zeros((whole.bottom, whole.right, layers.channels), np.float32)
            for strip in _strips(cells, strip_px.shrunk(stride_px)):
                if (part := strip.times(per_cell).clipped(whole)).size.area:
                    features[part.slices] = layers(image[layers.input_for(part).slices])
            image = features
        scores[tiles.slices] = self._late(image)
        return scores


def _strips(cells: Mask, largest: Size) -> Iterator[Box]:
    """Boxes that together cover the set cells, and little else."""
    for band in size_of(cells).box.pieces(Size(cells.shape[1], largest.height)):
        edges = np.flatnonzero(np.diff(cells[band.slices].any(axis=0), prepend=False, append=False))
        for left, right in edges.reshape(-1, 2).tolist():
            width = math.ceil((right - left) / math.ceil((right - left) / largest.width))
            yield from band._replace(left=left, right=right).pieces(largest._replace(width=width))


class _Layers:
    """Consecutive steps, compiled for any height and width."""

    def __init__(self, steps: Sequence[Step], channels: int, dtype: tf.DType) -> None:
        self._steps = steps
        signature = tf.TensorSpec([None, None, channels], dtype)
        self._run = tf.function(self._apply, autograph=False).get_concrete_function(signature)
        self.channels: int = self._run.structured_outputs.shape[-1]
        self.stride, self._window = 1, 1
        for step in steps:
            self._window += step.reach * self.stride
            self.stride *= step.stride

    def __call__(self, image: Pixels | Floats) -> Floats:
        return np.asarray(self._run(tf.convert_to_tensor(image)))

    def input_for(self, output: Box) -> Box:
        return output.times(self.stride).extended(self._window - self.stride)

    def _apply(self, image: tf.Tensor) -> tf.Tensor:
        x = tf.cast(image, tf.float32)[None]
        for step in self._steps:
            if isinstance(step, Convolution):
                x = tf.nn.conv2d(x, step.kernel, 1, "VALID", dilations=step.dilation)
                x = tf.nn.bias_add(x, step.bias)
                x = x if step.activation == "linear" else getattr(tf.nn, step.activation)(x)
            elif step.dilation == 1:
                x = tf.nn.max_pool2d(x, 2, step.stride, "VALID")
            else:
                x = tf.maximum(x[:, : -step.dilation], x[:, step.dilation :])
                x = tf.maximum(x[:, :, : -step.dilation], x[:, :, step.dilation :])
        return x[0]
