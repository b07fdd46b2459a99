"""What happens to a slide once it is queued: analysis, then delivery."""

import logging
from dataclasses import dataclass

from slidelane.dicom_io.core.errors import SlidelaneError
from slidelane.service.analysis import Analyser, StoppingError
from slidelane.service.database import State
from slidelane.service.delivery import Courier
from slidelane.service.ledger import Change, Ledger
from slidelane.service.queue import JobKind, JobQueue
from slidelane.service.settings import Settings
from slidelane.service.spool import Spool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jobs:
    settings: Settings
    spool: Spool
    ledger: Ledger
    queue: JobQueue
    analyser: Analyser | None

    @property
    def courier(self) -> Courier:
        return Courier(self.settings, self.spool, self.ledger, self.queue)

    @property
    def kinds(self) -> dict[str, JobKind]:
        return {"analyse": JobKind(self._analyse, 1), "deliver": JobKind(self.courier.deliver, 4)}

    def queue_analysis(self, change: Change) -> None:
        job = self.queue.add(change.connection, "analyse", change.entry.id)
        change.set(state=State.QUEUED, job=job, reason=None)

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
                change.set(status=outcome.status, job=None)
                self.courier.queue(change, self.settings.all_destinations)
            elif failure:
                log.error("slide %s failed: %s. Its files are kept.", slide_id, failure)
                change.set(state=State.FAILED, job=None, reason=failure)
            else:
                change.reopen()
