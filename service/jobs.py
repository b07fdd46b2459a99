"""What happens to a slide once it is queued: analysis, then delivery."""

import logging
from dataclasses import dataclass

from slidelane.dicom_io.core.errors import NetworkError, SlidelaneError
from slidelane.dicom_io.network.sender import send_files
from slidelane.service.analysis import Analyser, StoppingError
from slidelane.service.database import State
from slidelane.service.ledger import Change, Ledger
from slidelane.service.queue import JobKind, JobQueue
from slidelane.service.settings import Settings
from slidelane.service.spool import Spool

_MAX_BACK_OFF_SECONDS = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jobs:
    settings: Settings
    spool: Spool
    ledger: Ledger
    queue: JobQueue
    analyser: Analyser | None

    @property
    def kinds(self) -> dict[str, JobKind]:
        return {"analyse": JobKind(self._analyse, 1), "deliver": JobKind(self._deliver, 2)}

    def queue_analysis(self, change: Change) -> None:
        job = self.queue.add(change.connection, "analyse", change.entry.id)
        change.set(state=State.QUEUED, job=job, reason=None)

    def queue_delivery(self, change: Change, failures: int = 0, reason: str | None = None) -> None:
        if not self.settings.pacs:
            change.set(state=State.DELIVERING, job=None, reason="no PACS is set")
            return
        delay = min(2 ** min(failures, 10) - 1, _MAX_BACK_OFF_SECONDS)
        job = self.queue.add(
            change.connection, "deliver", change.entry.id, failures, delay_seconds=delay
        )
        change.set(state=State.DELIVERING, job=job, reason=reason)

    def _analyse(self, job: str, slide_id: str) -> None:
        with self.ledger.changing(slide_id) as change:
            before = change.entry
            if before.job != job:
                return
            if not self.analyser:
                change.reopen()
                return
            change.set(state=State.ANALYSING)
        whole = before.is_quiet
        log.info("slide %s: %s", slide_id, "analysing" if whole else "analysing early")
        outcome, failure = None, None
        try:
            outcome = self.analyser.analyse(slide_id, write=whole)
        except StoppingError:
            pass
        except SlidelaneError as error:
            failure = str(error)

        with self.ledger.changing(slide_id) as change:
            if change.entry.job != job:
                return
            if not whole or change.entry.revision != before.revision:
                change.reopen(analysed_early=True)
            elif outcome:
                log.info("slide %s: %s", slide_id, outcome.headline)
                log.info("slide %s: results are in %s", slide_id, self.spool.results(slide_id))
                change.set(status=outcome.status)
                self.queue_delivery(change)
            elif failure:
                log.error("slide %s failed: %s. Its files are kept.", slide_id, failure)
                change.set(state=State.FAILED, job=None, reason=failure)
            else:
                change.reopen()

    def _deliver(self, job: str, slide_id: str, failures: int) -> None:
        pacs = self.settings.pacs
        with self.ledger.changing(slide_id) as change:
            if change.entry.job != job:
                return
            if not pacs:
                self.queue_delivery(change)
                return
        failure = None
        try:
            # The report goes last, so that whoever sees it can open the rest.
            if not (files := sorted(self.spool.results(slide_id).glob("*.dcm"))):
                raise NetworkError("the results are missing from the spool")
            send_files(files, pacs, self.settings.listener.ae_title)
        except (NetworkError, OSError) as error:
            failure = str(error)

        with self.ledger.changing(slide_id) as change:
            if change.entry.job != job:
                return
            if failure:
                if failure != change.entry.reason:
                    log.warning(
                        "slide %s: %s. The results are kept and retried.", slide_id, failure
                    )
                self.queue_delivery(change, failures + 1, failure)
            else:
                log.info("slide %s: delivered %d instances to %s", slide_id, len(files), pacs)
                change.set(state=State.DELIVERED, job=None, reason=None)
