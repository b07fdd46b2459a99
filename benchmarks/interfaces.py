"""Time each way in, on small and large slides, as ratios to the warm Python call."""

import dataclasses
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from pydicom import uid

from slidelane.dicom_io.core.findings import TumourMap
from slidelane.dicom_io.core.geometry import Box, Size, Spacing
from slidelane.dicom_io.network.listener import listening
from slidelane.dicom_io.network.peer import Peer
from slidelane.dicom_io.network.sender import send_files
from slidelane.dicom_io.results.report import write_report
from slidelane.dicom_io.slides.conversion import write_pyramid
from slidelane.dicom_io.slides.jpeg import encode_jpeg
from slidelane.dicom_io.slides.level_header import level_header
from slidelane.dicom_io.slides.pixel_data import write_with_frames
from slidelane.plugins import analyse, load_model, open_slides, write_results
from slidelane.plugins.lesions import find_lesions
from slidelane.plugins.phantom import Phantom
from slidelane.service.database import State
from slidelane.service.server import running
from slidelane.service.settings import load_settings

SIZES = Size(1500, 1200), Size(6250, 4700)
# A child reports its own peak memory: getrusage would count the parent's at the time of the fork.
ANALYZE = """
import atexit, re
from slidelane.service.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


class Discard:
    def __init__(self, folder):
        self.incoming = folder

    def store(self, path, association):
        pass

    def ended(self, association, in_order):
        pass


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def in_python(path, model):
    (slide,) = open_slides(path).values()
    return slide, write_results(slide, analyse(slide, model), path.with_name("results"))


def on_command_line(path):
    options = "analyze", path, "--model", "phantom", "--out", path.with_name("results")
    run = subprocess.run([sys.executable, "-c", ANALYZE, *options], capture_output=True, check=True)
    return int(run.stdout.split()[-1]) * 1024 / 1e9


def through_service(files, folder):
    classes = (
        uid.SegmentationStorage,
        uid.Comprehensive3DSRStorage,
        uid.VLWholeSlideMicroscopyImageStorage,
    )
    with (
        listening(Peer("PACS", "127.0.0.1", 0), Discard(folder), classes) as pacs,
        running(
            load_settings(None, 0, data=folder / "data", model="phantom", pacs=pacs)
        ) as service,
    ):
        send_files(files, service.address, "SCANNER")
        return timed(service.run_until, lambda: bool(service.ledger.entries(State.DELIVERED)))[0]


def write_base_level(phantom, path):
    """At 0.25 µm/px and with no pyramid, so that each frame is 16 × 16 px of the phantom."""
    pixels, size = phantom.read_all(), phantom.size.box.times(16).size
    header = level_header(str(size), "base", datetime.now(), 0, size, Spacing(0.25, 0.25))

    @cache
    def frame(patch):
        square = np.frombuffer(patch, np.uint8).reshape(16, 16, 3)
        return encode_jpeg(cv2.resize(square, None, fx=16, fy=16, interpolation=cv2.INTER_CUBIC))

    pixels = np.pad(pixels, [(0, 16), (0, 16), (0, 0)], "edge")
    boxes = Box(0, 0, *phantom.size).tiles(Size(16, 16))
    write_with_frames(header, (frame(pixels[box.slices].tobytes()) for box in boxes), path)
    return size


def with_5000_lesions(findings):
    mask = np.zeros((200, 100), bool)
    mask[::2, ::2] = True
    tumour = TumourMap(mask.astype(np.float32), mask, mask, ~mask, Spacing(20, 20))
    return dataclasses.replace(findings, tumour=tumour, lesions=find_lesions(tumour, (2000, 4000)))


def main():
    model = load_model("phantom")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            folder, phantom = Path(scratch), Phantom(77, size)
            files = write_pyramid(phantom.slide(), folder / "slide")
            in_python(folder / "slide", model)
            warm, (slide, findings) = timed(in_python, folder / "slide", model)

            def show(what, seconds, peak_gb=None, warm=warm):
                memory = f", peak {peak_gb:.2f} GB" if peak_gb else ""
                print(f"  {what}: {seconds:.2f} s, {seconds / warm:.1f}x{memory}", flush=True)

            print(f"{size.width} x {size.height} px")
            show("Python, warm", warm)
            show("analyze, cold", *timed(on_command_line, folder / "slide"))
            show("serve, from the last byte to the PACS", through_service(files[::-1], folder))
            base = write_base_level(phantom, folder / "base.dcm")
            show(
                f"analyze, base level alone ({base.width} px)",
                *timed(on_command_line, folder / "base.dcm"),
            )
            show(
                "report with 5,000 lesions",
                timed(write_report, slide, with_5000_lesions(findings), folder)[0],
            )


if __name__ == "__main__":
    main()
