"""A tile network rewritten as convolutions and poolings that slide over any image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidelane.dicom_io.core.errors import ModelError
from slidelane.dicom_io.core.geometry import Floats
from slidelane.plugins.kinds import Network

ACTIVATIONS = ("linear", "relu", "sigmoid", "softmax")


@dataclass(frozen=True)
class Convolution:
    kernel: Floats
    bias: Floats
    activation: str
    dilation: int
    stride = 1

    @property
    def reach(self) -> int:
        return (len(self.kernel) - 1) * self.dilation


@dataclass(frozen=True)
class Pooling:
    """The maximum of 2 × 2."""

    stride: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation


Step = Convolution | Pooling


def lower(network: Network, stride_px: int) -> tuple[int, list[Step]]:
    """The pixels that the network crops from each side, and steps that score every stride.

    Past the wanted stride, pooling keeps every position and later steps dilate. That equals
    shifted passes, with the layers before it computed once.
    """
    steps: list[Step] = []
    crop, stride, dilation = 0, 1, 1
    # Rescaling and batch norm are affine, and without padding fold exactly into the next kernel.
    scale: NDArray[np.float64] = np.ones(1)
    shift: NDArray[np.float64] = np.zeros(1)
    side, channels = network.input_shape[2:]
    for layer in network.layers:
        config, weights = layer.get_config(), [w.astype(np.float64) for w in layer.get_weights()]
        match type(layer).__name__, config:
            case (("InputLayer" | "Dropout" | "Flatten"), _):
                pass
            case "Cropping2D", _ if not steps and np.ptp(config["cropping"]) == 0:
                crop += config["cropping"][0][0]
            case "Rescaling", _:
                scale, shift = scale * config["scale"], shift * config["scale"] + config["offset"]
            case "BatchNormalization", {"center": True, "scale": True}:
                gamma, beta, mean, variance = weights
                gain = gamma / np.sqrt(variance + config["epsilon"])
                scale, shift = scale * gain, (shift - mean) * gain + beta
            case "MaxPooling2D", {"pool_size": (2, 2), "strides": (2, 2), "padding": "valid"} if (
                scale > 0
            ).all():
                if stride < stride_px:
                    steps.append(Pooling(2, 1))
                    stride *= 2
                else:
                    steps.append(Pooling(1, dilation))
                    dilation *= 2
            case ("Dense", {"use_bias": True}) | (
                "Conv2D",
                {"use_bias": True, "padding": "valid", "strides": (1, 1), "dilation_rate": (1, 1)},
            ) if config["activation"] in ACTIVATIONS:
                kernel, bias = weights
                if kernel.ndim == 2:
                    kernel, side = kernel.reshape(side, side, channels, -1), 1
                bias = bias + (kernel * shift[:, None]).sum(axis=(0, 1, 2))
                kernel = kernel * scale[:, None]
                steps.append(
                    Convolution(
                        kernel.astype(np.float32),
                        bias.astype(np.float32),
                        config["activation"],
                        dilation,
                    )
                )
                scale, shift, channels = np.ones(1), np.zeros(1), len(bias)
            case kind, _:
                raise ModelError(
                    f"this network's {kind} layer cannot run densely; choose segment 'tile-by-tile'"
                )
        if len(layer.output.shape) == 4:
            side = layer.output.shape[2]
    if stride != stride_px:
        raise ModelError(f"this network cannot run densely at a stride over {stride} px")
    return crop, steps
