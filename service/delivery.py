"""Sending a slide's results to each destination, until it has them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from slidelane.dicom_io.core.errors import NetworkError
from slidelane.dicom_io.network.sender import TypesRefusedError, send_files
from slidelane.plugins.output import DEFAULT_RESULTS, known_results, result_files
from slidelane.service.database import State
from slidelane.service.ledger import Change, Delivery, Entry, Ledger
from slidelane.service.queue import JobQueue
from slidelane.service.settings import Destination, Settings
from slidelane.service.spool import Spool

_MAX_BACK_OFF_SECONDS = 30

log = logging.getLogger(__name__)


def wanted_results(settings: Settings) -> list[str]:
    chosen = [one.results or DEFAULT_RESULTS for one in settings.all_destinations.values()]
    return known_results(name for names in chosen or [DEFAULT_RESULTS] for name in names)


@dataclass(frozen=True)
class Courier:
    settings: Settings
    spool: Spool
    ledger: Ledger
    jobs: JobQueue

    def queue(
        self, change: Change, names: Iterable[str], failures: int = 0, reason: str | None = None
    ) -> None:
        delay = min(2 ** min(failures, 10) - 1, _MAX_BACK_OFF_SECONDS)
        deliveries = {}
        for name in names:
            job = self.jobs.add(
                change.connection, "deliver", change.entry.id, name, failures, delay_seconds=delay
            )
            deliveries[name] = Delivery(job=job, reason=reason)
        self._record(change, deliveries)

    def resume(self, entry: Entry) -> None:
        """Queue the destinations that are new in the settings, or whose job was lost."""
        stranded = [
            name
            for name in self.settings.all_destinations
            if not (delivery := entry.deliveries.get(name))
            or (delivery["job"] and not self.jobs.is_unfinished(delivery["job"]))
        ]
        with self.ledger.changing(entry.id) as change:
            if change.entry == entry:
                self.queue(change, stranded)

    def deliver(self, job: str, slide_id: str, name: str, failures: int) -> None:
        destination = self.settings.all_destinations.get(name)
        with self.ledger.changing(slide_id) as change:
            if not destination or not _is_current(job, name, change.entry):
                return
        refusal, failure = None, None
        try:
            self._send(slide_id, destination)
        except TypesRefusedError as error:
            refusal = str(error)
            log.warning("slide %s: delivered, but %s", slide_id, refusal)
        except (NetworkError, OSError) as error:
            failure = str(error)

        with self.ledger.changing(slide_id) as change:
            if not _is_current(job, name, change.entry):
                return
            if not failure:
                self._record(change, {name: Delivery(job=None, reason=refusal)})
                return
            if failure != change.entry.deliveries[name]["reason"]:
                log.warning("slide %s: %s. The results are kept and retried.", slide_id, failure)
            self.queue(change, [name], failures + 1, failure)

    def _send(self, slide_id: str, destination: Destination) -> None:
        written = result_files(self.spool.results(slide_id))
        # The report goes last, so that whoever sees it can open the rest.
        wanted = sorted(destination.results or DEFAULT_RESULTS, key=lambda name: name == "report")
        files = [file for name in wanted for file in written.get(name, []) if file.suffix == ".dcm"]
        if files:
            send_files(files, destination.address, self.settings.listener.ae_title)
        log.info(
            "slide %s: delivered %d instances to %s", slide_id, len(files), destination.address
        )

    def _record(self, change: Change, changed: dict[str, Delivery]) -> None:
        """The slide is delivered once every destination that is now set is done."""
        deliveries = change.entry.deliveries | changed
        current = [deliveries.get(name) for name in self.settings.all_destinations]
        done = bool(current) and all(one and not one["job"] for one in current)
        reasons = (
            [one["reason"] for one in current if one and one["reason"]]
            if current
            else ["no PACS is set"]
        )
        change.set(
            state=State.DELIVERED if done else State.DELIVERING,
            deliveries=deliveries,
            reason="; ".join(reasons) or None,
        )


def _is_current(job: str, name: str, entry: Entry) -> bool:
    return name in entry.deliveries and entry.deliveries[name]["job"] == job
