"""A worker: its analysis processes, its jobs and its chores. All workers are alike."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from slidelane.dicom_io.core.errors import PluginError, SlidelaneError
from slidelane.plugins.registry import Registry
from slidelane.service.repeating import HEARTBEAT_SECONDS, repeating, surviving
from slidelane.service.scales import Scales
from slidelane.service.settings.values import Settings
from slidelane.service.store.ledger import Ledger
from slidelane.service.work import analysis, courier
from slidelane.service.work.analysers import Analysers
from slidelane.service.work.dispatch import Dispatcher
from slidelane.service.work.labels import attach_labels
from slidelane.service.work.lanes import start_due_deliveries
from slidelane.service.work.outages import probe
from slidelane.service.work.queue import JobKind, JobQueue
from slidelane.service.work.recovery import Recovery
from slidelane.service.work.retention import free_confirmed_slides

_TICK_SECONDS, _CHORE_SECONDS, _PROBE_SECONDS = 0.1, 2, 60

log = logging.getLogger(__name__)


@contextmanager
def working(settings: Settings, ledger: Ledger, name: str) -> Iterator[None]:
    """On the way out it starts nothing new, and gives running jobs time to end."""
    registry = Registry(allowed=settings.plugins)
    _check_names(settings, registry)
    analysers, queue = Analysers(settings), JobQueue(ledger.engine, name)
    analyst = analysis.Analyst(settings, ledger, queue, analysers)
    sender = courier.Courier(settings, ledger)
    dispatcher = Dispatcher(analyst, Scales(registry))
    recovery = Recovery(ledger, queue, settings.worker_timeout_seconds)
    kinds = {analysis.KIND: JobKind(analyst.run, 1), courier.KIND: JobKind(sender.run)}
    started = time.time()

    def tick() -> None:
        with surviving():
            attach_labels(ledger, settings.listener.quiet_seconds)
        dispatcher.start_due_slides()
        dispatcher.settle_changed_slides()
        start_due_deliveries(settings, ledger, queue)

    with ExitStack() as stack:
        stack.callback(analysers.close)
        stack.callback(sender.close)
        _warm(analysers, settings)
        stack.enter_context(
            repeating(lambda: ledger.beat(name, started, dict(analysers.states)), HEARTBEAT_SECONDS)
        )
        stack.enter_context(queue.working(kinds))
        with surviving():
            dispatcher.apply_new_settings()
        stack.enter_context(repeating(recovery.recover, _CHORE_SECONDS))
        stack.enter_context(
            repeating(lambda: free_confirmed_slides(ledger, settings.spool), _CHORE_SECONDS)
        )
        stack.enter_context(
            repeating(lambda: probe(ledger, settings), _PROBE_SECONDS, at_once=False)
        )
        stack.enter_context(repeating(tick, _TICK_SECONDS))
        yield


def _check_names(settings: Settings, registry: Registry) -> None:
    """A misspelt name stops the start. A broken plugin fails only the slides that need it."""
    try:
        for destination in settings.destinations.values():
            if destination.tls:
                destination.tls.client_context()
            for writer in destination.results or ():
                registry.require("writer", writer)
        for model in settings.models:
            registry.model_folder(model)
    except PluginError as error:
        log.error("%s", error)


def _warm(analysers: Analysers, settings: Settings) -> None:
    chosen = settings.models[: settings.warm_models]
    for model in chosen:
        try:
            analysers.warm(model)
        except SlidelaneError as error:
            if len(settings.models) == 1 and not isinstance(error, PluginError):
                raise
            log.error("model %s does not load, so its slides will fail: %s", model, error)
