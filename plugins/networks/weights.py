"""Weights as safetensors, a format that cannot carry code."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from slidelane.dicom_io.core.errors import ModelError
from slidelane.dicom_io.core.files import sha256_of
from slidelane.plugins.kinds import Network
from slidelane.plugins.manifest import Fold


def save_weights(network: Network, path: Path, kernel_dtype: str = "float32") -> Fold:
    arrays = [one.astype(kernel_dtype) if one.ndim > 1 else one for one in network.get_weights()]
    # By position: Keras numbers its layer names anew in each process.
    path.write_bytes(save({f"{at:04}": array for at, array in enumerate(arrays)}))
    return Fold(file=path.name, sha256=sha256_of(path))


def check_weights(folder: Path, fold: Fold) -> None:
    path = folder / fold.file
    if not path.is_file():
        raise ModelError(f"the weights {path} are missing")
    if sha256_of(path) != fold.sha256:
        raise ModelError(f"the weights {path} do not match their checksum in the manifest")


def load_weights(network: Network, path: Path) -> Network:
    try:
        arrays = [array for _, array in sorted(load_file(path).items())]
        network.set_weights(arrays)
    except (SafetensorError, ValueError) as error:
        raise ModelError(
            f"{path} does not fit the manifest's architecture and tile size"
        ) from error
    if not all(np.isfinite(array).all() for array in arrays):
        raise ModelError(f"{path} holds weights that are not numbers")
    return network
