"""The reference job in TIAToolbox's PatchPredictor, at the best settings that a trial finds.

It runs in the peer's own environment. It is given the tiles, so it neither sifts nor finds
tissue, and it writes only its scores.
"""

import itertools
import logging
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch
import torch._inductor.config
import zarr
from measuring import peak_gb, timed
from tiatoolbox.models.engine.io_config import IOPatchPredictorConfig
from tiatoolbox.models.engine.patch_predictor import PatchPredictor
from tiatoolbox.models.models_abc import ModelABC
from tiatoolbox.wsicore.wsireader import WSIReader
from torch import nn

TILE_PX, STRIDE_PX, MPP, TRIAL_TILES = 200, 32, 4.0, 400


def network_of(arrays):
    def loaded(layer, weight, bias):
        layer.weight.data, layer.bias.data = torch.tensor(weight), torch.tensor(bias)
        return layer

    arrays, layers = iter(arrays), []
    for _ in range(5):
        kernel, bias, gamma, beta, mean, variance = itertools.islice(arrays, 6)
        norm = loaded(nn.BatchNorm2d(len(bias), eps=1e-3), gamma, beta)
        norm.running_mean, norm.running_var = torch.tensor(mean), torch.tensor(variance)
        convolution = loaded(nn.Conv2d(*kernel.shape[2:], 3), kernel.transpose(3, 2, 0, 1), bias)
        # Pooling first gives the same, and leaves a quarter of the work to ReLU.
        layers += [convolution, nn.MaxPool2d(2), nn.ReLU(inplace=True), norm]
    layers.append(nn.Flatten())
    for number, (kernel, bias) in enumerate(zip(arrays, arrays, strict=True)):
        if number == 0:
            kernel = kernel.reshape(4, 4, 64, -1).transpose(2, 0, 1, 3).reshape(kernel.shape)
        layers.append(loaded(nn.Linear(*kernel.shape), kernel.T.copy(), bias))
        layers.append(nn.ReLU() if number < 2 else nn.Sigmoid())
    return nn.Sequential(*layers).eval().to(memory_format=torch.channels_last)


class Folds(nn.Module):
    def __init__(self, job):
        super().__init__()
        names = sorted(name for name in job if name.startswith("weights"))
        groups = itertools.groupby(names, lambda name: name.split("-")[1])
        self.folds = nn.ModuleList(network_of(job[name] for name in own) for _, own in groups)

    def forward(self, tiles):
        scaled = tiles.permute(0, 3, 1, 2).float() / 127.5 - 1
        return torch.stack([fold(scaled) for fold in self.folds]).mean(0)


class Ensemble(ModelABC):
    network_seconds = 0.0

    def __init__(self, folds, stain):
        super().__init__()
        self.run_folds = [folds]
        mean, spread, wanted_mean, wanted_spread = stain
        levels = (np.arange(256)[:, None] - mean) * np.clip(wanted_spread / spread, 0.5, 2)
        table = (levels + wanted_mean).round().clip(0, 255).astype(np.uint8).reshape(1, 256, 3)
        self.preproc_func = lambda tile: cv2.cvtColor(
            cv2.LUT(cv2.cvtColor(tile, cv2.COLOR_RGB2LAB), table), cv2.COLOR_LAB2RGB
        )
        self.postproc_func = lambda scores: scores[:, 0] >= 0.5

    def forward(self, tiles):
        return self.run_folds[0](tiles)

    @staticmethod
    def infer_batch(model, batch_data, *, device):
        started = time.perf_counter()
        with torch.inference_mode():
            scores = model(batch_data).numpy()
        Ensemble.network_seconds += time.perf_counter() - started
        return scores


class OnTheseTiles(PatchPredictor):
    def get_dataloader(self, *arguments, **options):
        loader = super().get_dataloader(*arguments, **options)
        loader.dataset.inputs = np.hstack([self.corners, self.corners + TILE_PX])
        return loader


def predict(folder, model, corners, batch, workers):
    predictor = OnTheseTiles(model, batch_size=batch, num_workers=workers, verbose=False)
    predictor.corners, Ensemble.network_seconds = corners, 0.0
    shape = IOPatchPredictorConfig(
        input_resolutions=[{"units": "mpp", "resolution": MPP}],
        patch_input_shape=(TILE_PX, TILE_PX),
        stride_shape=(STRIDE_PX, STRIDE_PX),
    )
    (written,) = predictor.run(
        [WSIReader.open(folder / "slide/level-0.dcm")],
        ioconfig=shape,
        patch_mode=False,
        save_dir=folder / "peer",
        overwrite=True,
        output_type="zarr",
        auto_get_mask=False,
        return_probabilities=True,
    ).values()
    return zarr.open(written, mode="r")["probabilities"][:, 0]


def main(folder):
    logging.disable(logging.WARNING)
    job = dict(np.load(folder / "job.npz"))
    folds, corners = Folds(job).eval(), job["corners"]
    torch._inductor.config.freezing = True
    forms = {"eager": folds, "compiled": torch.compile(folds, dynamic=False)}
    models = {name: Ensemble(form, job["stain"]) for name, form in forms.items()}

    def trial(settings):
        form, batch, workers = settings
        predict(folder, models[form], corners[:batch], batch, workers)
        start = timed(predict, folder, models[form], corners[:batch], batch, workers)[0]
        return (
            timed(predict, folder, models[form], corners[:TRIAL_TILES], batch, workers)[0] - start
        )

    form, batch, _ = min(itertools.product(forms, (4, 8, 16), [0]), key=trial)
    form, batch, workers = min(((form, batch, workers) for workers in (0, 1, 2)), key=trial)
    # A last, shorter batch would be compiled anew.
    predict(folder, models[form], corners[: batch + len(corners) % batch], batch, workers)
    seconds, scores = timed(predict, folder, models[form], corners, batch, workers)
    difference = np.abs(scores - job["scores"])
    print(
        f"TIAToolbox ({form}, batch {batch}, {workers} loaders): {seconds:.1f} s for "
        f"{len(corners)} tiles, {Ensemble.network_seconds:.1f} s of it in the networks, peak "
        f"{peak_gb():.2f} GB\n  its scores differ from ours by {difference.mean():.0e} on average, "
        f"and at most {difference.max():.0e}"
    )
    assert difference.mean() < 0.01
    (folder / "peer-seconds").write_text(str(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
