"""The data folder: received instances and their results."""

import fcntl
import filecmp
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from slidelane.dicom_io.core.errors import SettingsError
from slidelane.dicom_io.core.files import make_folder, move_durably, sync
from slidelane.dicom_io.slides.grouping import FAMILY_LENGTH, family_of, slide_id_of
from slidelane.dicom_io.slides.instance import Header, Instance, read_instance
from slidelane.dicom_io.slides.levels import slide_of
from slidelane.dicom_io.slides.slide import Slide


class Spool:
    def __init__(self, data: Path) -> None:
        self.data = data.absolute()
        self.database = self.data / "slidelane.db"
        self.incoming = self.data / "incoming"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one service, and clear what a crash left half written."""
        try:
            make_folder(self.data.parent)
            # Slides are patient data.
            self.data.mkdir(mode=0o700, exist_ok=True)
            lock = (self.data / "lock").open("w")
        except OSError as error:
            raise SettingsError(
                f"cannot use the data folder {self.data}: {error.strerror}"
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SettingsError(f"another Slidelane is using {self.data}") from None
            make_folder(self.incoming)
            sync(self.data.parent)
            yield

    def clear_incoming(self) -> None:
        for partial in self.incoming.glob("*.part"):
            partial.unlink()

    def clear_unfinished_results(self, slide_id: str) -> None:
        for scratch in self.results(slide_id).parent.glob(".partial-*"):
            shutil.rmtree(scratch)

    def results(self, slide_id: str) -> Path:
        return self._folder(slide_id) / "results"

    def sources(self, slide_id: str) -> Path:
        return self._folder(slide_id) / "source"

    def slide_id_of(self, instance: Header) -> str:
        family = family_of(instance.header)
        relatives = [family + folder.name for folder in sorted(self._folder(family).glob("*"))]
        return slide_id_of(
            instance, {one: found for one in relatives if (found := self.instances(one))}
        )

    def keep(self, instance: Instance, slide_id: str | None) -> None:
        """Move a received file to its place. Nothing that was acknowledged is overwritten."""
        folder = self.sources(slide_id) if slide_id else self.data / "associated"
        target = folder / f"{instance.key}.dcm"
        if target.exists():
            if filecmp.cmp(instance.path, target, shallow=False):
                sync(folder)
                return
            earlier = folder / "superseded" / f"{instance.key}-{time.time_ns()}.dcm"
            make_folder(earlier.parent)
            os.link(target, earlier)
            sync(earlier.parent)
        move_durably(instance.path, target)

    def instances(self, slide_id: str) -> list[Instance]:
        files = sorted(self.sources(slide_id).glob("*.dcm"))
        return [_read_once(file, file.stat().st_mtime_ns) for file in files]

    def slide(self, slide_id: str) -> Slide:
        if not (instances := self.instances(slide_id)):
            raise SettingsError(f"its files are missing from {self.sources(slide_id)}")
        return slide_of(instances)

    def _folder(self, slide_id: str) -> Path:
        return self.data / "slides" / slide_id[:FAMILY_LENGTH] / slide_id[FAMILY_LENGTH:]


@lru_cache(maxsize=64)
def _read_once(path: Path, modified: int) -> Instance:
    return read_instance(path)
