"""A destination that is down is tried with one slide at a time, not with each that waits."""

import contextlib
import logging
import time

from sqlalchemy.exc import IntegrityError

from slidelane.dicom_io.core.errors import NetworkError, UnreachableError
from slidelane.service.destinations import archive_at
from slidelane.service.settings.values import Settings
from slidelane.service.store.ledger import Ledger, note
from slidelane.service.store.tables import Outage

_MAX_PAUSE_SECONDS = 30


def went_down(ledger: Ledger, name: str, reason: str) -> None:
    now = time.time()
    # Another lane may record it at the same moment.
    with contextlib.suppress(IntegrityError), ledger.writing() as session:
        outage = session.get(Outage, name)
        if not outage or outage.reason != reason:
            note(
                session, "unreachable", f"{reason}. Slides for it are kept.", level=logging.WARNING
            )
        since = outage.since if outage else now
        pause = min(1 + (now - since) / 2, _MAX_PAUSE_SECONDS)
        session.merge(Outage(destination=name, reason=reason, since=since, retry_at=now + pause))


def came_up(ledger: Ledger, name: str) -> None:
    with ledger.writing() as session:
        if outage := session.get(Outage, name, with_for_update=True):
            session.delete(outage)
            note(session, "reachable", f"the destination {name!r} answers again")


def probe(ledger: Ledger, settings: Settings) -> None:
    """So that the status is true also while no slide is on its way."""
    for name in settings.destinations:
        try:
            archive_at(name, settings).echo()
        except UnreachableError as error:
            went_down(ledger, name, str(error))
            continue
        except NetworkError:
            # It is there, though it answers no echo.
            pass
        came_up(ledger, name)
