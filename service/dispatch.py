"""Deciding when a slide's analysis starts, and picking up slides whose job was lost."""

import logging

from slidelane.dicom_io.slides.slide import Slide
from slidelane.plugins import TissueModel
from slidelane.service.database import State
from slidelane.service.jobs import Jobs
from slidelane.service.ledger import Entry

log = logging.getLogger(__name__)


def can_start_early(slide: Slide, model: TissueModel) -> bool:
    """With a provably complete level this near the model's scale, no other is worth the wait."""
    return all(
        level.complete and level.spacing and level.spacing.mpp * 2 > classifier.method.mpp
        for classifier, level in zip(model.classifiers, model.levels_read(slide), strict=True)
    )


class Dispatcher:
    def __init__(self, jobs: Jobs, model: TissueModel | None) -> None:
        self._jobs, self._ledger, self._model = jobs, jobs.ledger, model
        self._looked_at: dict[str, int] = {}

    def start_due_slides(self) -> None:
        receiving = self._ledger.entries(State.RECEIVING)
        for entry in receiving:
            if entry.is_quiet or self._is_ready_early(entry):
                with self._ledger.changing(entry.id) as change:
                    if self._model:
                        self._jobs.queue_analysis(change)
                    else:
                        log.warning("slide %s is kept as unrouted: no model is set", entry.id)
                        change.set(state=State.UNROUTED, reason="no model is set")
        self._looked_at = {entry.id: entry.revision for entry in receiving}

    def resume_stranded_slides(self) -> None:
        """Those whose job ended without finishing, or that waited for a model or a PACS."""
        for entry in self._ledger.entries(
            State.QUEUED, State.ANALYSING, State.UNROUTED, State.DELIVERING
        ):
            if entry.state == State.DELIVERING:
                self._jobs.courier.resume(entry)
            elif self._model and not (entry.job and self._jobs.queue.is_unfinished(entry.job)):
                with self._ledger.changing(entry.id) as change:
                    if change.entry == entry:
                        change.reopen()

    def _is_ready_early(self, entry: Entry) -> bool:
        if (
            not self._model
            or entry.analysed_early
            or self._looked_at.get(entry.id) == entry.revision
        ):
            return False
        try:
            return can_start_early(self._jobs.spool.slide(entry.id), self._model)
        except Exception:
            # Whatever is wrong gets reported once the slide is quiet, and must not stop others.
            return False
