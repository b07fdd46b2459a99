"""The job that sends one part of a slide to one destination, or has its arrival confirmed."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial

import sqlalchemy as sa
from pydicom.uid import generate_uid

from slidelane.dicom_io.core.errors import NetworkError, SlidelaneError, UnreachableError, cause_of
from slidelane.dicom_io.network import commitment
from slidelane.dicom_io.network.archive import Reference, TypesRefusedError, held_by
from slidelane.service.child import InterruptedJobError
from slidelane.service.destinations import archive_at, call_to
from slidelane.service.settings.values import Settings
from slidelane.service.store.confirmation import (
    QUERY,
    check_later,
    record_commitment_report,
    record_holdings,
)
from slidelane.service.store.ledger import Ledger, note, printable
from slidelane.service.store.records import files_of
from slidelane.service.store.tables import Delivery, Entry, Part, Step, StoredInstance
from slidelane.service.work import outages
from slidelane.service.work.forwarder import Forwarder
from slidelane.service.work.settling import owed, settle

KIND = "delivery"
_MAX_PAUSE_SECONDS = {Part.RESULTS: 30, Part.SOURCE: 900}
_REPORT_SECONDS = 30


class _OvertakenError(Exception):
    """Another job has taken this one's place."""


class Courier:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._forwarders = {name: Forwarder(name, settings) for name in settings.destinations}

    def close(self) -> None:
        for forwarder in self._forwarders.values():
            forwarder.close()

    def run(self, job: str, slide_id: str) -> None:
        with contextlib.suppress(_OvertakenError):
            with self._own(job, slide_id) as (entry, delivery):
                instances = owed(entry, delivery.destination, delivery.part, self._settings)
            name = delivery.destination
            try:
                if name not in self._settings.destinations:
                    raise NetworkError(f"a worker has no destination {name!r} in its settings")
                if delivery.step == Step.WAITING:
                    self._send(
                        job, delivery, [one for one in instances if one.id not in delivery.sent]
                    )
                else:
                    self._confirm(
                        job, delivery, [one for one in instances if one.id in delivery.sent]
                    )
            except InterruptedJobError:
                with self._own(job, slide_id) as (_, delivery):
                    delivery.job = None
            except (SlidelaneError, OSError) as error:
                self._record_failure(job, delivery, error)

    @contextlib.contextmanager
    def _own(self, job: str, slide_id: str) -> Iterator[tuple[Entry, Delivery]]:
        with self._ledger.changing(slide_id) as entry:
            if not (delivery := next((one for one in entry.deliveries if one.job == job), None)):
                raise _OvertakenError
            yield entry, delivery
            if not delivery.job:
                settle(entry, self._settings)

    def _send(self, job: str, delivery: Delivery, instances: Sequence[StoredInstance]) -> None:
        name, refusal = delivery.destination, None
        lacking = instances
        if delivery.part == Part.SOURCE:
            lacking = instances if delivery.is_forced else self._lacking(name, instances)
            if lacking:
                files = files_of(lacking, self._ledger.spool)
                self._forwarders[name].send(files, partial(self._is_current, job))
        elif instances:
            try:
                archive_at(name, self._settings).send(files_of(instances, self._ledger.spool))
            except TypesRefusedError as error:
                refusal = printable(str(error))
        outages.came_up(self._ledger, name)
        with self._own(job, delivery.slide_id) as (entry, delivery):
            delivery.sent = [*delivery.sent, *(one.id for one in instances)]
            delivery.step, delivery.reason = (Step.REFUSED if refusal else Step.SENT), refusal
            delivery.job, delivery.failures, delivery.is_forced = None, 0, False
            is_checked = not refusal and self._settings.destinations[name].confirm != "never"
            delivery.due_at = time.time() if is_checked else None
            had = len(instances) - len(lacking)
            detail = (
                f"delivered the {delivery.part}, {len(lacking)} instances, to {name} "
                f"({self._settings.destinations[name]})"
            )
            detail += f", which had {had} more" if had else f", but {refusal}" if refusal else ""
            note(entry, "delivered", detail, level=logging.WARNING if refusal else logging.INFO)

    def _lacking(self, name: str, instances: Sequence[StoredInstance]) -> list[StoredInstance]:
        try:
            held = held_by(archive_at(name, self._settings), _references(instances))
        except NetworkError:
            # One that cannot be asked gets everything. If it is down, sending will say so.
            held = set()
        return [one for one in instances if one.is_replacement or one.uid not in held]

    def _confirm(self, job: str, delivery: Delivery, instances: Sequence[StoredInstance]) -> None:
        name = delivery.destination
        method, call = self._settings.destinations[name].confirm, call_to(name, self._settings)
        if method == "never":
            with self._own(job, delivery.slide_id) as (_, delivery):
                delivery.job = delivery.due_at = None
            return
        # An earlier transaction that is still open got no report, so the query takes over.
        if call and (method == "commitment" or (method == "auto" and not delivery.transaction)):
            request = commitment.Request(
                generate_uid(None), {one.uid: one.sop_class for one in instances}
            )
            with self._own(job, delivery.slide_id) as (_, delivery):
                delivery.transaction = request.transaction
            try:
                commitment.ask(call, request, partial(record_commitment_report, self._ledger))
            except NetworkError as error:
                if method == "commitment" or isinstance(error, UnreachableError):
                    raise
            else:
                outages.came_up(self._ledger, name)
                with self._own(job, delivery.slide_id) as (_, delivery):
                    delivery.job, delivery.reason = None, "awaiting its storage commitment"
                    delivery.due_at = time.time() + _REPORT_SECONDS * 4 ** min(delivery.failures, 6)
                    delivery.failures += 1
                return
        held = held_by(archive_at(name, self._settings), _references(instances))
        outages.came_up(self._ledger, name)
        with self._own(job, delivery.slide_id) as (entry, delivery):
            record_holdings(entry, delivery, held, QUERY)

    def _record_failure(self, job: str, delivery: Delivery, error: Exception) -> None:
        reason = printable(cause_of(error))
        if is_down := isinstance(error, UnreachableError):
            outages.went_down(self._ledger, delivery.destination, reason)
        else:
            outages.came_up(self._ledger, delivery.destination)
        with self._own(job, delivery.slide_id) as (entry, delivery):
            delivery.job = None
            if is_down:
                delivery.due_at, delivery.reason, delivery.transaction = time.time(), reason, None
            elif delivery.step == Step.SENT:
                check_later(entry, delivery, reason)
            else:
                if reason != delivery.reason:
                    detail = f"{reason}. The {delivery.part} will be sent again."
                    note(entry, "undelivered", detail, level=logging.WARNING)
                delivery.failures, delivery.reason = delivery.failures + 1, reason
                pause = min(
                    2 ** min(delivery.failures, 10), _MAX_PAUSE_SECONDS[Part(delivery.part)]
                )
                delivery.due_at = time.time() + pause

    def _is_current(self, job: str) -> bool:
        with contextlib.suppress(sa.exc.DBAPIError):
            return bool(self._ledger.all(sa.select(Delivery.job).filter_by(job=job)))
        return True


def _references(instances: Sequence[StoredInstance]) -> list[Reference]:
    return [Reference(one.study_uid, one.series_uid, one.uid, one.sop_class) for one in instances]
