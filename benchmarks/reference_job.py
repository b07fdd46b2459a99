"""Time the reference job beside tile-by-tile Keras with the same weights, each in its own process.

Slidelane's time runs from DICOM files on disk to result objects on disk, with a warm model.
Keras's is that of its networks alone, on the tiles that Slidelane kept, at its best batch size.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from paper_model import write_paper_model

from slidelane.dicom_io.core.geometry import Box, Size
from slidelane.dicom_io.core.progress import no_progress
from slidelane.dicom_io.slides.conversion import write_pyramid
from slidelane.plugins import Overview, analyse, load_model, open_slides, write_results
from slidelane.plugins.phantom import Phantom
from slidelane.plugins.stopwatch import Stopwatch
from slidelane.plugins.survey import survey_slide

REFERENCE_SIZE = Size(7263, 5505)
MIN_RATIO, MAX_GB = 15, 1.5
# Keras's large buffers would otherwise be mapped and faulted in anew for every batch.
KERAS_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


def draw_slide(folder, seed, scale):
    size = Size(*(round(side * scale) for side in REFERENCE_SIZE))
    write_pyramid(Phantom(seed, size).slide(), folder / "slide")
    return size


def time_slidelane(folder, runs):
    model = load_model(folder / "model")
    model.warm()
    seconds = []
    for run in range(runs):
        started = time.perf_counter()
        (slide,) = open_slides(folder / "slide").values()
        findings = write_results(slide, analyse(slide, model), folder / f"results-{run}")
        seconds.append(time.perf_counter() - started)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return seconds, peak_gb, findings.seconds


def time_keras(folder, most_tiles):
    from slidelane.plugins.networks.backend import keras

    model = load_model(folder / "model")
    classifier, tile_px = model.segmentation, model.manifest.segmentation.tile_px
    (slide,) = open_slides(folder / "slide").values()
    dense = survey_slide(slide, model, Stopwatch(), no_progress).tiles
    networks = []
    for fold in classifier.networks:
        layers = classifier.architecture.layers(tile_px)
        networks.append(keras.Sequential([keras.Input((tile_px, tile_px, 3)), *layers]))
        networks[-1].set_weights(fold.get_weights())
    kept = np.argwhere(dense.kept)
    places = np.random.default_rng(0).permutation(kept)[:most_tiles]

    with classifier.open(slide) as (raster, _):
        normalise = classifier.stain.fit(Overview.of(raster))

        def run(places, batch):
            seconds, difference = 0.0, 0.0
            for start in range(0, len(places), batch):
                some = places[start : start + batch]
                corners = (some * classifier.tiling.stride_px + 1).tolist()
                boxes = [Box(x, y, x + tile_px, y + tile_px) for y, x in corners]
                tiles = np.stack([normalise(raster.read(box)) for box in boxes]).astype(np.float32)
                started = time.perf_counter()
                scores = [network.predict_on_batch(tiles) for network in networks]
                seconds += time.perf_counter() - started
                difference = max(difference, np.abs(scores - dense.scores[:, *some.T]).max())
            return seconds, difference

        def trial(batch):
            run(places[:batch], batch)
            return run(places[:256], batch)[0]

        batch = min((2, 4, 8, 16, 32, 64), key=trial)
        seconds, difference = run(places, batch)
    return seconds * len(kept) / len(places), len(kept), len(places), batch, difference


def in_own_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="which phantom")
    parser.add_argument("--scale", type=float, default=1, help="of the slide's sides")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keras-tiles", type=int, help="time this many, and scale up to all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_paper_model(folder / "model")
        size = in_own_process(draw_slide, folder, options.seed, options.scale)
        print(f"Phantom {options.seed}: {size.width} x {size.height} px, {os.cpu_count()} cores")
        seconds, peak_gb, stages = in_own_process(time_slidelane, folder, options.runs)
        ours = statistics.median(seconds)
        print(f"Slidelane: {ours:.2f} s (median of {np.round(seconds, 2)}), peak {peak_gb:.2f} GB")
        print(
            "  " + ", ".join(f"{stage} {spent:.2f}" for stage, spent in stages.items()), flush=True
        )
        os.environ.update(KERAS_ENVIRONMENT)
        theirs, kept, timed, batch, difference = in_own_process(
            time_keras, folder, options.keras_tiles
        )
    print(f"Keras, tile by tile: {theirs:.1f} s for {kept} tiles ({timed} timed, batch {batch})")
    print(f"Largest difference in a tile's score: {difference:.1e}")
    print(f"Ratio: {theirs / ours:.1f}x (target {MIN_RATIO}x, in under {MAX_GB} GB)")
    return theirs / ours >= MIN_RATIO and peak_gb < MAX_GB and difference < 1e-4


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
