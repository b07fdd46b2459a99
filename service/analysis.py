"""The warm child process that analyses slides, and the worker's handle on it."""

import json
import logging
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from slidelane.dicom_io.core.errors import NotAnalysableError, SlidelaneError, cause_of
from slidelane.dicom_io.core.findings import Findings, Status
from slidelane.dicom_io.slides.slide import Slide
from slidelane.plugins import TissueModel, analyse, load_model, write_results
from slidelane.plugins.output import FINDINGS
from slidelane.service.child import Child, ChildDiedError
from slidelane.service.spool import Spool

_START_SECONDS = 600
_REMEMBERED_SLIDES = 16

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    status: Status
    headline: str


class StoppingError(Exception):
    """The service is shutting down. It is no fault of the slide's."""


class Analyser:
    def __init__(
        self, spool: Spool, model: str, results: Sequence[str], timeout_seconds: float
    ) -> None:
        self._arguments = spool, model, results
        self._timeout_seconds = timeout_seconds
        self._closed = self._warm = False
        self._turn = threading.Lock()
        self._start()

    def wait_until_warm(self) -> None:
        if not self._warm:
            self._child.receive(_START_SECONDS)
            self._warm = True

    def analyse(self, slide_id: str, write: bool) -> Outcome:
        """Without `write`, the findings are only remembered for when the slide is whole."""
        with self._turn:
            try:
                return self._ask(slide_id, write)
            except ChildDiedError as error:
                # Once may be the machine's doing; twice is the slide's.
                log.warning("slide %s: %s; trying once more", slide_id, error)
                return self._ask(slide_id, write)

    def close(self) -> None:
        self._closed = True
        self._child.kill()

    def _start(self) -> None:
        self._child, self._warm = Child("analysis", _serve_requests, *self._arguments), False

    def _ask(self, slide_id: str, write: bool) -> Outcome:
        try:
            if not self._child.is_alive and not self._closed:
                self._start()
            self.wait_until_warm()
            self._child.send((slide_id, write))
            outcome: Outcome = self._child.receive(self._timeout_seconds)
        except ChildDiedError:
            if self._closed:
                raise StoppingError from None
            raise
        return outcome


def _serve_requests(
    parent: Connection, spool: Spool, model_name: str, results: Sequence[str]
) -> None:
    model = load_model(model_name)
    model.warm()
    parent.send("warm")
    remembered: dict[object, Findings] = {}
    while True:
        slide_id, write = parent.recv()
        try:
            slide = spool.slide(slide_id)
            key = _analysed_files(slide, model)
            findings = remembered.pop(key, None) or analyse(slide, model)
            if write:
                _write(spool, slide_id, slide, findings, results)
            elif key:
                remembered = dict([*remembered.items(), (key, findings)][-_REMEMBERED_SLIDES:])
            parent.send(Outcome(findings.status, findings.headline))
        except Exception as error:
            parent.send(SlidelaneError(cause_of(error)))


def _analysed_files(slide: Slide, model: TissueModel) -> object:
    """Early findings hold for as long as these stay the same."""
    try:
        levels = model.levels_read(slide)
    except NotAnalysableError:
        return None
    return tuple((file, file.stat().st_mtime_ns) for level in levels for file in level.files)


def _write(
    spool: Spool, slide_id: str, slide: Slide, findings: Findings, results: Sequence[str]
) -> None:
    folder = spool.results(slide_id)
    spool.clear_unfinished_results(slide_id)
    if findings.status is Status.NOT_ANALYSABLE and (folder / FINDINGS).exists():
        earlier = json.loads((folder / FINDINGS).read_bytes())
        # A late instance that changed nothing must not put a second report in the PACS.
        if (earlier["status"], earlier["level_mpp"]) == (findings.status, findings.level_mpp):
            return
    write_results(slide, findings, folder, results)
