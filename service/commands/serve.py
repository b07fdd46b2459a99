"""`slidelane serve`."""

import logging
import signal
import threading

from slidelane.service.server import running
from slidelane.service.settings import Settings

log = logging.getLogger(__name__)


def serve_until_signalled(settings: Settings) -> None:
    stopping = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stopping.set())
    log.info("starting")
    with running(settings) as service:
        if not settings.model:
            log.warning("no model is set: slides are kept until the service is started with one")
        if not settings.all_destinations:
            log.warning("no PACS is set: results are kept until the service is started with one")
        log.info("listening as %s, with data in %s", service.address, service.spool.data)
        service.run_until(stopping.is_set)
        log.info("stopping; unfinished slides resume at the next start")
