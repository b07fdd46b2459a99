"""`slidelane demo`: a scanner, the service and a PACS on this machine."""

import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydicom import uid

from slidelane.dicom_io.core.errors import SettingsError, SlidelaneError
from slidelane.dicom_io.core.geometry import Size
from slidelane.dicom_io.core.progress import Progress
from slidelane.dicom_io.network.listener import listening
from slidelane.dicom_io.network.peer import Peer
from slidelane.dicom_io.network.sender import send_files
from slidelane.dicom_io.results.picture import PICTURE
from slidelane.dicom_io.slides.conversion import write_pyramid
from slidelane.plugins import load_model
from slidelane.plugins.output import FINDINGS, replacing_results
from slidelane.plugins.phantom import Phantom
from slidelane.service.commands.send import as_dicom_files
from slidelane.service.console import shown_progress
from slidelane.service.database import State
from slidelane.service.ledger import Entry
from slidelane.service.server import Service, running
from slidelane.service.settings import load_settings

_PHANTOM_SEED, _PHANTOM_SIZE = 7, Size(4000, 3000)
_LISTED_LESIONS = 10


class _Pacs:
    """Keeps what it is sent in a folder."""

    def __init__(self, folder: Path) -> None:
        self.incoming = folder
        self.received = 0

    def store(self, path: Path, association: object) -> None:
        self.received += 1
        path.rename(self.incoming / f"pacs-{self.received}.dcm")

    def ended(self, association: object, in_order: bool) -> None:
        """Nothing waits for the end of an association here."""


def run_demo(path: Path | None, model: str | None, mpp: float | None, out: Path) -> None:
    if path and not model:
        raise SettingsError("name the tissue model for this slide, such as --model breast")
    model = model or "phantom"
    load_model(model)
    with tempfile.TemporaryDirectory() as temporary, shown_progress() as progress:
        scratch = Path(temporary)
        if path:
            files = as_dicom_files(path, mpp, scratch / "slide", progress)
        else:
            print("No slide was given, so this is a phantom: a drawn slide, not real tissue.")
            phantom = Phantom(_PHANTOM_SEED, _PHANTOM_SIZE).slide()
            files = write_pyramid(phantom, scratch / "slide", progress)[::-1]
        pacs = _Pacs(scratch)
        results = [
            uid.SegmentationStorage,
            uid.Comprehensive3DSRStorage,
            uid.VLWholeSlideMicroscopyImageStorage,
        ]
        progress("Starting a PACS and the service", 0, 1)
        with listening(Peer("DEMO_PACS", "127.0.0.1", 0), pacs, results) as pacs_address:
            settings = load_settings(None, 0, data=scratch / "data", model=model, pacs=pacs_address)
            with running(settings) as service:
                entries = _send_through(service, files, progress)
                print(f"A scanner sent {len(files)} instances to {service.address}.")
                print(f"The PACS at {pacs_address} received {pacs.received} result objects.")
                name = path.resolve().stem if path else "phantom"
                for entry in entries:
                    folder = out / (name if len(entries) == 1 else f"{name}-{entry.id}")
                    with replacing_results(folder) as copy:
                        shutil.copytree(service.spool.results(entry.id), copy, dirs_exist_ok=True)
                    _print_findings(folder)


def _send_through(service: Service, files: list[Path], progress: Progress) -> list[Entry]:
    """Act as the scanner, and wait until every slide is delivered."""
    with ThreadPoolExecutor(1) as scanner:
        sending = scanner.submit(send_files, files, service.address, "DEMO_SCANNER")

        def delivered() -> bool:
            if not sending.done():
                progress("Sending the slide", 0, 1)
                return False
            sending.result()
            entries = service.ledger.entries()
            if not entries:
                raise SlidelaneError("those are only label or overview images, and no slide")
            if reasons := [entry.reason for entry in entries if entry.reason]:
                raise SlidelaneError(reasons[0])
            done = sum(entry.state == State.DELIVERED for entry in entries)
            progress("Analysing and delivering", done, len(entries))
            return done == len(entries)

        service.run_until(delivered)
    return service.ledger.entries()


def _print_findings(folder: Path) -> None:
    findings = json.loads((folder / FINDINGS).read_bytes())
    print(f"\n{findings['headline']}")
    for number, lesion in enumerate(findings["lesions"][:_LISTED_LESIONS], 1):
        print(
            f"  Lesion {number}: {lesion['area_mm2']:.2f} mm², {lesion['long_axis_mm']:.2f} mm "
            f"long, probability {lesion['probability']:.2f}"
        )
    print(f"\nOverlay picture: {(folder / PICTURE).absolute()}")
    print(f"DICOM results and {FINDINGS}: {folder.absolute()}")
