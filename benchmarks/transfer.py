"""Receive and forward one huge instance, beside DCMTK's `storescp +B` in the same run."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pydicom
from pydicom.encaps import generate_frames
from pydicom.uid import generate_uid

from slidelane.dicom_io.core.geometry import Size
from slidelane.dicom_io.network.web_archive import WebArchive
from slidelane.dicom_io.slides.conversion import write_pyramid
from slidelane.dicom_io.slides.pixel_data import write_with_frames
from slidelane.plugins.phantom import Phantom
from tests.programs import Service, free_port, program, started, storescu

MIN_RATIO, MAX_MB = 0.7, 150


def write_huge_instance(folder, gigabytes):
    """A phantom's frames, repeated."""
    source = write_pyramid(Phantom(0, Size(2048, 2048), tissue_share=0.9).slide(), folder)[0]
    header = pydicom.dcmread(source)
    frames = list(generate_frames(header.PixelData, number_of_frames=header.NumberOfFrames))
    del header.PixelData
    side = round((gigabytes * 1e9 / statistics.mean(map(len, frames))) ** 0.5)
    header.NumberOfFrames = side**2
    header.TotalPixelMatrixRows = header.TotalPixelMatrixColumns = side * header.Rows
    header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    write_with_frames(header, itertools.islice(itertools.cycle(frames), side**2), folder / "huge")
    return folder / "huge"


def timed(work):
    started_at = time.perf_counter()
    work()
    return time.perf_counter() - started_at


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def by_c_store(port, file):
    assert storescu(port, file).returncode == 0


def time_storescp(file):
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        started([program("storescp"), "+xa", "+B", "-od", folder, str(port)], port),
    ):
        return timed(lambda: by_c_store(port, file))


def time_slidelane(file, by_stow):
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        started([program("storescp"), "+xa", "+B", "-od", folder, str(port)], port),
        Service(
            Path(folder),
            routes=[{"name": "forward", "models": []}],
            pacs=f"PACS@127.0.0.1:{port}",
            listener={"dicomweb_port": 0},
        ) as service,
    ):
        web = WebArchive(f"http://127.0.0.1:{service.dicomweb_port}/dicom-web")
        receiving = timed(lambda: web.send([file]) if by_stow else by_c_store(service.port, file))
        forwarding = timed(lambda: service.wait_for_newest(lambda one: one.state == "delivered"))
        peaks = [peak_mb(service.children(name)[0]) for name in ("listener", "forwarder")]
    return receiving, forwarding, *peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        file = write_huge_instance(Path(scratch), options.gigabytes)
        runs = [(time_storescp(file), *time_slidelane(file, False)) for _ in range(options.runs)]
        stow, size = time_slidelane(file, True), file.stat().st_size
    theirs, ours, forwarding = (statistics.median(run[at] for run in runs) for at in range(3))
    listener_mb, forwarder_mb = (max(run[at] for run in runs) for at in (3, 4))
    print(f"One instance of {size / 1e9:.2f} GB; storescp +B: {theirs:.1f} s")
    print(f"C-STORE: {ours:.1f} s, {theirs / ours:.2f}x its speed, peak {listener_mb:.0f} MB")
    print(f"STOW-RS: {stow[0]:.1f} s, {theirs / stow[0]:.2f}x its speed, peak {stow[2]:.0f} MB")
    print(f"Forwarding: {forwarding:.1f} s, peak {forwarder_mb:.0f} MB")
    return theirs / ours >= MIN_RATIO and max(listener_mb, forwarder_mb) < MAX_MB


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
