"""The listener's process: it spools instances and keeps each slide's quiet period."""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path

import sqlalchemy as sa
from pydicom.uid import VLWholeSlideMicroscopyImageStorage

from slidelane.dicom_io.core.errors import UnreadableSlideError, unreadable
from slidelane.dicom_io.core.files import sync
from slidelane.dicom_io.network.listener import Sender, listening
from slidelane.dicom_io.network.peer import Peer
from slidelane.dicom_io.slides.instance import Header, read_header, read_instance
from slidelane.service import database
from slidelane.service.ledger import Ledger
from slidelane.service.settings import ListenerSettings, Settings
from slidelane.service.spool import Spool

_TICK_SECONDS = 0.2

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, spool: Spool, ledger: Ledger, settings: ListenerSettings) -> None:
        self.incoming = spool.incoming
        self._spool, self._ledger, self._settings = spool, ledger, settings
        self._lock = threading.Lock()
        self._slides_by_association: dict[object, set[str]] = defaultdict(set)
        self._in_flight: dict[Path, str] = {}

    def store(self, path: Path, association: object) -> None:
        instance = read_instance(path)
        if instance.uid != instance.header.file_meta.MediaStorageSOPInstanceUID:
            raise UnreadableSlideError("the request's SOP Instance UID is not the instance's")
        if not instance.is_level:
            self._spool.keep(instance, None)
            log.info("kept a label, overview or result image, which is not analysed")
            return
        # The slow part, before the lock that makes slides' ids agree among associations.
        sync(path)
        with self._lock:
            slide_id = self._spool.slide_id_of(instance)
            known = {
                one.key
                for one in self._spool.instances(slide_id)
                if one.level_key == instance.level_key
            }
            # Nothing proves a sparse level whole, so findings may have been made from a part of it.
            adds_tissue = bool(known) and instance.key not in known and not instance.is_tiled_full
            self._spool.keep(instance, slide_id)
            self._slides_by_association[association].add(slide_id)
            try:
                self._ledger.received(
                    slide_id, time.time() + self._settings.quiet_seconds, adds_tissue
                )
            except sa.exc.OperationalError as error:
                raise OSError(str(error.orig)) from error
        log.info("slide %s: received a level of %d x %d px", slide_id, *instance.size)

    def ended(self, association: object, in_order: bool) -> None:
        with self._lock:
            ended = self._slides_by_association.pop(association, set())
            if in_order:
                ended = ended.difference(*self._slides_by_association.values())
                self._ledger.set_quiet_at(ended, time.time() + self._settings.short_quiet_seconds)

    def hold_slides_in_flight(self) -> None:
        """A long transfer is activity, though its slide is known only from its first bytes."""
        known, self._in_flight = self._in_flight, {}
        for path in self.incoming.glob("*.part"):
            with contextlib.suppress(UnreadableSlideError), unreadable("header not here yet"):
                self._in_flight[path] = known.get(path) or self._spool.slide_id_of(_header_in(path))
        with self._lock:
            # A transfer that has ended meanwhile has set its own quiet period.
            active = {slide_id for path, slide_id in self._in_flight.items() if path.exists()}
            self._ledger.set_quiet_at(active, time.time() + self._settings.quiet_seconds)


def _header_in(path: Path) -> Header:
    with path.open("rb") as file:
        header = read_header(file)
        if not file.read(1):
            raise EOFError
    return Header(header)


def run_listener(parent: Connection, settings: Settings) -> None:
    """Tell the parent the bound address, and serve until it closes the pipe or dies."""
    spool, own = Spool(settings.data), settings.listener
    spool.clear_incoming()
    intake = Intake(spool, Ledger(database.connect(spool.database)), own)
    senders = [Sender(one.ae_title.strip(), one.address) for one in own.senders]
    wanted = Peer(own.ae_title, own.host, own.port)
    with listening(
        wanted, intake, [VLWholeSlideMicroscopyImageStorage], senders, own.stall_seconds
    ) as address:
        parent.send(address)
        while not parent.poll(_TICK_SECONDS):
            with contextlib.suppress(sa.exc.OperationalError):
                intake.hold_slides_in_flight()
