"""Taking in an instance: checking it, finding its slide, and keeping it safely."""

import contextlib
import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from pydicom.filereader import read_file_meta_info

from slidelane.dicom_io.core.errors import UnreadableSlideError, unreadable
from slidelane.dicom_io.core.files import make_folder, move_durably, sync
from slidelane.dicom_io.core.findings import Status
from slidelane.dicom_io.network.inbox import PartialFile, Visit
from slidelane.dicom_io.slides.grouping import family_of, slide_id_of
from slidelane.dicom_io.slides.instance import Header, Instance, read_header, read_instance
from slidelane.dicom_io.slides.sameness import is_same_image
from slidelane.service.settings.values import GB, Settings
from slidelane.service.store.database import cause_of_database_error
from slidelane.service.store.ledger import Ledger, locked, note, printable
from slidelane.service.store.records import describe, read_instances, source_record, text_of
from slidelane.service.store.tables import Entry, Role, State, StoredInstance


class Intake:
    def __init__(self, ledger: Ledger, settings: Settings, incoming: Path | None = None) -> None:
        self._ledger, self._spool, self._settings = ledger, ledger.spool, settings.listener
        self._incoming = incoming or ledger.spool.incoming
        self._reserve_bytes = int(settings.spool.reserve_gb * GB)
        self._lock = threading.Lock()
        self._slides_by_visit: dict[Visit, set[str]] = defaultdict(set)
        self._in_flight: dict[Path, str] = {}

    @property
    def has_room(self) -> bool:
        return self._spool.free_bytes > self._reserve_bytes

    def new_file(self) -> PartialFile:
        return PartialFile(self._incoming, self._reserve_bytes)

    def store(self, path: Path, visit: Visit) -> None:
        try:
            if not self._is_our_result(path):
                self._store(path, visit)
        except sa.exc.DBAPIError as error:
            raise OSError(cause_of_database_error(error)) from error

    def ended(self, visit: Visit) -> None:
        with self._lock:
            ended = self._slides_by_visit.pop(visit, set())
            if visit.in_order:
                ended = ended.difference(*self._slides_by_visit.values())
                self._set_quiet(ended, self._settings.short_quiet_seconds, in_order=True)

    def hold_slides_in_flight(self) -> None:
        """A long transfer is activity, though its slide is known only from its first bytes."""
        known, self._in_flight = self._in_flight, {}
        for path in self._incoming.glob("*.part"):
            with contextlib.suppress(UnreadableSlideError), unreadable("header not here yet"):
                self._in_flight[path] = known.get(path) or self._slide_id_of(_header_in(path))
        with self._lock:
            # A transfer that has ended meanwhile has set its own quiet period.
            active = {slide_id for path, slide_id in self._in_flight.items() if path.exists()}
            self._set_quiet(active, self._settings.quiet_seconds, in_order=False)

    def clear_up(self) -> None:
        """Remove what a crash left. None of it was acknowledged."""
        for partial in self._incoming.glob("*.part"):
            partial.unlink()
        with self._spool.sorting():
            for marker in self._spool.incoming.glob("*.placing"):
                self._remove_unless_recorded(marker)

    def _is_our_result(self, path: Path) -> bool:
        """We have it, or its destinations do."""
        with unreadable(f"{path.name} is not a DICOM file"):
            uid = printable(str(read_file_meta_info(path).get("MediaStorageSOPInstanceUID")))
        query = sa.select(StoredInstance.id).filter_by(uid=uid, role=Role.RESULT)
        return bool(self._ledger.all(query))

    def _store(self, path: Path, visit: Visit) -> None:
        instance = read_instance(path)
        if instance.uid != instance.header.file_meta.get("MediaStorageSOPInstanceUID"):
            raise UnreadableSlideError("the request's SOP Instance UID is not the instance's")
        # The slow parts come before the locks.
        sync(path)
        earlier = self._target(instance, self._home_of(instance))
        is_same = earlier.exists() and is_same_image(instance, earlier)
        with self._spool.sorting():
            slide_id = self._home_of(instance)
            target = self._target(instance, slide_id)
            with self._placing(target), self._lock, self._ledger.writing() as session:
                entry = locked(session, slide_id) if slide_id else None
                if slide_id and not entry:
                    entry = _new_entry(slide_id, visit)
                known = next(iter(self._known(instance, slide_id, session)), None)
                is_repeat = is_same and target == earlier and target.exists()
                is_changed = not is_repeat and self._place(path, target)
                record = source_record(instance, self._spool.relative(target))
                record.is_replacement = is_changed
                if entry:
                    session.add(entry)
                    self._note_arrival(entry, instance, is_new=not known, is_changed=is_changed)
                    self._slides_by_visit[visit].add(entry.id)
                if not (known and known.path and is_repeat):
                    if known:
                        session.delete(known)
                    record.slide_id = slide_id
                    session.add(record)
                what = "a level of {} x {} px" if instance.is_level else "a label or overview"
                note(
                    entry or session,
                    "received",
                    f"received {what.format(*instance.size)} by {visit.protocol}",
                    f"{visit.calling_ae}@{visit.address}",
                )

    def _note_arrival(
        self, entry: Entry, instance: Instance, is_new: bool, is_changed: bool
    ) -> None:
        """An instance reopens a slide whose findings, if any, do not hold with it."""
        now = time.time()
        entry.quiet_at = now + self._settings.quiet_seconds
        entry.is_whole = entry.ended_in_order = False
        if not entry.delivered_at:
            entry.last_byte_at = now
        if is_new or is_changed or entry.freed_at:
            entry.confirmed_at = entry.freed_at = None
        if not instance.is_level:
            return
        is_outdated = is_changed or (is_new and _changes_findings(entry, instance))
        describe(entry, instance.header)
        if is_new or is_changed:
            entry.revision = (entry.revision or 0) + 1
            for analysis in entry.analyses:
                if is_outdated or analysis.status == Status.NOT_ANALYSABLE:
                    analysis.status, entry.status, entry.analysed_early = None, None, False
                    entry.reopen()
        is_news = is_new or is_changed or not entry.is_cancelled
        if is_news and (is_outdated or entry.state in (State.FAILED, State.UNROUTED)):
            entry.reopen()

    def _known(
        self, instance: Header, slide_id: str | None, session: sa.orm.Session
    ) -> list[StoredInstance]:
        query = sa.select(StoredInstance).filter_by(uid=instance.uid, key=instance.key)
        return list(session.scalars(query.filter_by(slide_id=slide_id)))

    def _home_of(self, instance: Header) -> str | None:
        """The slide's id. A new label has none: a worker finds its slide once that has come."""
        study = str(instance.header.StudyInstanceUID)
        query = sa.select(StoredInstance.slide_id).filter_by(
            uid=instance.uid,
            key=instance.key,
            study_uid=study,
            series_uid=str(instance.header.SeriesInstanceUID),
            container=text_of(instance.header, "ContainerIdentifier"),
        )
        if known := self._ledger.all(query):
            return known[0] and str(known[0])
        return self._slide_id_of(instance) if instance.is_level else None

    def _slide_id_of(self, instance: Header) -> str:
        family = family_of(instance.header)
        relatives = {
            family + folder.name: read_instances(sorted(folder.glob("source/*.dcm")))
            for folder in sorted(self._spool.folder(family).glob("*"))
        }
        return slide_id_of(instance, {key: found for key, found in relatives.items() if found})

    def _target(self, instance: Header, slide_id: str | None) -> Path:
        is_level = slide_id and instance.is_level
        folder = self._spool.sources(slide_id or "") if is_level else self._spool.associated
        return folder / f"{instance.key}.dcm"

    def _place(self, path: Path, target: Path) -> bool:
        """Whether it took another's place. Nothing that was acknowledged is overwritten."""
        if is_taken := target.exists():
            earlier = target.parent / "superseded" / f"{target.stem}-{time.time_ns()}.dcm"
            make_folder(earlier.parent)
            os.link(target, earlier)
            sync(earlier.parent)
        move_durably(path, target)
        return is_taken

    @contextlib.contextmanager
    def _placing(self, target: Path) -> Iterator[None]:
        """Marks a file until its row is committed, so that no failure can leave it astray."""
        marker = self._spool.incoming / f"{uuid.uuid4().hex}.placing"
        marker.symlink_to(self._spool.relative(target))
        try:
            yield
        except BaseException:
            self._remove_unless_recorded(marker)
            raise
        marker.unlink()

    def _remove_unless_recorded(self, marker: Path) -> None:
        path = marker.readlink()
        query = sa.select(StoredInstance.id).filter_by(uid=path.name.split("-")[0], path=str(path))
        if not self._ledger.all(query):
            (self._spool.data / path).unlink(missing_ok=True)
        marker.unlink()

    def _set_quiet(self, slide_ids: set[str], seconds: float, in_order: bool) -> None:
        # Where this fails, the slide only waits for its long quiet period.
        with contextlib.suppress(sa.exc.DBAPIError):
            for slide_id in slide_ids:
                with self._ledger.writing() as session:
                    if entry := locked(session, slide_id):
                        entry.quiet_at, entry.ended_in_order = time.time() + seconds, in_order


def _new_entry(slide_id: str, visit: Visit) -> Entry:
    return Entry(
        id=slide_id,
        received_at=time.time(),
        calling_ae=visit.calling_ae,
        called_ae=visit.called_ae,
    )


def _changes_findings(entry: Entry, instance: Instance) -> bool:
    patients = (entry.patient_id, "PatientID"), (entry.patient_name, "PatientName")
    is_other_patient = any(
        known and text_of(instance.header, keyword) not in ("", known)
        for known, keyword in patients
    )
    # Nothing proves a sparse level whole, so findings may have been made from a part of it.
    extends_level = not instance.is_tiled_full and any(
        f"-{instance.level_key}-" in one.key for one in entry.instances if one.role == Role.LEVEL
    )
    return is_other_patient or extends_level


def _header_in(path: Path) -> Header:
    with path.open("rb") as file:
        header = read_header(file)
        if not file.read(1):
            raise EOFError
    return Header(header)
