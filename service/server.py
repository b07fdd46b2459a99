"""The running service: a listener process, an analysis process and the worker between them."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa

from slidelane.dicom_io.core.errors import SlidelaneError
from slidelane.dicom_io.network.peer import Peer
from slidelane.plugins import load_model
from slidelane.service import database
from slidelane.service.analysis import Analyser
from slidelane.service.child import Child
from slidelane.service.delivery import wanted_results
from slidelane.service.dispatch import Dispatcher
from slidelane.service.intake import run_listener
from slidelane.service.jobs import Jobs
from slidelane.service.ledger import Ledger
from slidelane.service.queue import JobQueue
from slidelane.service.settings import Settings
from slidelane.service.spool import Spool

_TICK_SECONDS, _RESUME_SECONDS = 0.1, 30
_START_SECONDS, _STOP_SECONDS = 120, 5

log = logging.getLogger(__name__)


class _ListenerProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child = Child("listener", run_listener, settings)

    def address(self) -> Peer:
        """Waits until it listens."""
        address: Peer = self._child.receive(_START_SECONDS)
        own = self._settings.listener.model_copy(update={"port": address.port})
        self._settings = self._settings.model_copy(update={"listener": own})
        return address

    def restart_if_dead(self) -> None:
        if not self._child.is_alive:
            log.warning("the listener died; starting it again")
            self._child = Child("listener", run_listener, self._settings)
            self.address()

    def stop(self) -> None:
        self._child.stop(_STOP_SECONDS)


class Service:
    def __init__(
        self, listener: _ListenerProcess, dispatcher: Dispatcher, jobs: Jobs, address: Peer
    ) -> None:
        self._listener, self._dispatcher = listener, dispatcher
        self.address, self.ledger, self.spool = address, jobs.ledger, jobs.spool

    def run_until(self, done: Callable[[], bool]) -> None:
        resume_at = 0.0
        while not done():
            try:
                self._listener.restart_if_dead()
                if time.monotonic() >= resume_at:
                    resume_at = time.monotonic() + _RESUME_SECONDS
                    self._dispatcher.resume_stranded_slides()
                self._dispatcher.start_due_slides()
            except (sa.exc.OperationalError, SlidelaneError) as error:
                # A full disk or a busy port passes; the service must still be there when it does.
                log.error("%s", getattr(error, "orig", error))
                time.sleep(5)
            time.sleep(_TICK_SECONDS)


@contextmanager
def running(settings: Settings) -> Iterator[Service]:
    """Start everything, or raise for the first thing that cannot start."""
    model = load_model(settings.model) if settings.model else None
    results = wanted_results(settings)
    spool = Spool(settings.data)
    with ExitStack() as stack:
        stack.enter_context(spool.claimed())
        engine = database.connect(spool.database)
        stack.callback(engine.dispose)
        database.prepare(engine)
        listener = _ListenerProcess(settings)
        stack.callback(listener.stop)
        analyser = None
        if model:
            analyser = Analyser(
                spool, str(model.folder.absolute()), results, settings.analysis_timeout_seconds
            )
            stack.callback(analyser.close)
        address = listener.address()
        if analyser:
            analyser.wait_until_warm()
        jobs = Jobs(settings, spool, Ledger(engine), JobQueue(engine), analyser)
        stack.enter_context(jobs.queue.working(jobs.kinds))
        # On the way out, take no more slides while the running jobs drain.
        stack.callback(listener.stop)
        yield Service(listener, Dispatcher(jobs, model), jobs, address)
