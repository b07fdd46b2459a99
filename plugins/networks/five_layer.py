"""The paper's network."""

from pydantic import Field

from slidelane.dicom_io.core.errors import ModelError
from slidelane.plugins.kinds import Architecture, Network

FILTERS = (32, 64, 96, 96, 64)


class FiveLayer(Architecture):
    """Blocks of unpadded convolution, pooling and batch norm, then three dense layers."""

    name = "five-layer"
    segment = "dense"
    blocks: int | None = Field(None, ge=2, le=len(FILTERS))
    """By default as many as the tile allows: all five from 94 px."""

    def blocks_for(self, tile_px: int) -> int:
        fitting = sum(tile_px >= 3 * 2**blocks - 2 for blocks in range(1, len(FILTERS) + 1))
        if self.blocks and self.blocks > fitting:
            raise ModelError(f"a tile of {tile_px} px has room for only {fitting} blocks")
        return self.blocks or fitting

    def max_stride_px(self, tile_px: int) -> int:
        return int(2 ** self.blocks_for(tile_px))

    def footprint_px(self, tile_px: int) -> int:
        """Pooling rounds down, so the network sees only a tile's first k × stride - 2 px.

        With one pixel around them they fill whole strides, and the score is centred on them.
        """
        pooled = self.max_stride_px(tile_px)
        return (tile_px + 2) // pooled * pooled

    def build(self, tile_px: int, outputs: int = 1) -> Network:
        from slidelane.plugins.networks.backend import keras

        side = self.footprint_px(tile_px)
        seen = [keras.Input((side, side, 3)), keras.layers.Cropping2D(1)]
        return keras.Sequential(seen + self.layers(tile_px, outputs))

    def layers(self, tile_px: int, outputs: int = 1) -> list[object]:
        """The paper's layers, which take a whole tile or just its seen part alike."""
        from slidelane.plugins.networks.backend import keras

        layers = keras.layers
        stack = [layers.Rescaling(1 / 127.5, offset=-1)]
        for filters in FILTERS[: self.blocks_for(tile_px)]:
            stack += [
                layers.Conv2D(filters, 3, activation="relu"),
                layers.MaxPooling2D(),
                # Keras's 0.99 lags too far behind in a training of a few hundred steps.
                layers.BatchNormalization(momentum=0.9),
            ]
        return [
            *stack,
            layers.Dropout(0.2),
            layers.Flatten(),
            layers.Dense(tile_px, activation="relu"),
            layers.Dropout(0.2),
            layers.Dense(tile_px // 2, activation="relu"),
            layers.Dropout(0.3),
            layers.Dense(outputs, activation="sigmoid" if outputs == 1 else "softmax"),
        ]
