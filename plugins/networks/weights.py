"""Weights as safetensors, a format that cannot carry code."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from slidelane.dicom_io.core.errors import ModelError


def save_weights(network: Any, path: Path, kernel_dtype: str = "float32") -> None:
    arrays = [one.astype(kernel_dtype) if one.ndim > 1 else one for one in network.get_weights()]
    # By position: Keras numbers its layer names anew in each process.
    path.write_bytes(save({f"{at:04}": array for at, array in enumerate(arrays)}))


def read_weights(path: Path) -> list[NDArray[Any]]:
    try:
        arrays = [array for _, array in sorted(load_file(path).items())]
    except SafetensorError as error:
        raise unfit(path) from error
    if not all(np.isfinite(array).all() for array in arrays):
        raise ModelError(f"{path} holds weights that are not numbers")
    return arrays


def load_weights(network: Any, path: Path) -> Any:
    try:
        network.set_weights(read_weights(path))
    except ValueError as error:
        raise unfit(path) from error
    return network


def unfit(path: Path) -> ModelError:
    return ModelError(f"{path} does not fit the manifest's architecture and tile size")
