"""A child process that talks over a pipe and never outlives its parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from slidelane.dicom_io.core.errors import SlidelaneError
from slidelane.service.console import log_level, start_logging


class ChildDiedError(SlidelaneError):
    pass


class Child:
    def __init__(self, name: str, main: Callable[..., None], *arguments: object) -> None:
        """Runs `main(pipe, *arguments)`."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_run, args=(main, theirs, log_level(), *arguments), name=name
        )
        self._process.start()
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def send(self, message: object) -> None:
        try:
            self._pipe.send(message)
        except OSError:
            raise self._death() from None

    def receive(self, timeout_seconds: float) -> Any:
        """The child's next message. An error that it sent is raised here."""
        try:
            if not self._pipe.poll(timeout_seconds):
                self.kill()
                raise SlidelaneError(f"the {self._process.name} took over {timeout_seconds:g} s")
            message = self._pipe.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(message, SlidelaneError):
            raise message
        return message

    def stop(self, grace_seconds: float) -> None:
        self._pipe.close()
        self._process.join(grace_seconds)
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def _death(self) -> ChildDiedError:
        self.kill()
        return ChildDiedError(f"the {self._process.name} died (exit code {self._process.exitcode})")


def _run(main: Callable[..., None], pipe: Connection, level: int, *arguments: object) -> None:
    # Ctrl-C and a service manager signal the whole group. The parent decides the order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    start_logging(level)
    try:
        main(pipe, *arguments)
    except SlidelaneError as error:
        pipe.send(error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
