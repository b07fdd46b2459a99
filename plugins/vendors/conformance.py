"""The conformance kit. It runs in a process of its own, so a hang or a crash is a finding."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from slidelane.dicom_io.core.errors import PluginError, cause_of

MAX_SECONDS_A_CHECK = 600


class Check(NamedTuple):
    subject: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok     ' if self.passed else 'FAILED '} {self.subject}: {self.detail}"


def check_plugin(plugin: ModuleType | str | Path, slide: Path | None = None) -> list[Check]:
    """Check a plugin's module, an installed plugin or model, or a model's folder.

    Raises SlidelaneError with every failure, so that a test needs only this call.
    """
    checks = list(run_checks(plugin, slide))
    if failed := [str(check) for check in checks if not check.passed]:
        raise PluginError("\n".join(failed))
    return checks


def run_checks(plugin: ModuleType | str | Path, slide: Path | None = None) -> Iterator[Check]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    is_module = isinstance(plugin, ModuleType)
    name = plugin.__name__ if isinstance(plugin, ModuleType) else plugin
    with tempfile.TemporaryDirectory() as scratch:
        arguments = theirs, name, is_module, slide, Path(scratch)
        process = context.Process(target=_run, args=arguments)
        process.start()
        theirs.close()
        subject = "loading"
        try:
            while ours.poll(MAX_SECONDS_A_CHECK):
                if (message := ours.recv()) is None:
                    return
                if isinstance(message, Check):
                    yield message
                else:
                    subject = message
            yield Check(subject, False, f"it took over {MAX_SECONDS_A_CHECK} s")
        except EOFError:
            process.join()
            yield Check(subject, False, f"it ended the process (exit code {process.exitcode})")
        finally:
            process.kill()
            process.join()


def _run(
    parent: Connection, name: str | Path, is_module: bool, slide: Path | None, scratch: Path
) -> None:
    from slidelane.plugins.vendors.checks import checks_for

    def report(subject: str, check: Callable[[], str]) -> None:
        parent.send(subject)
        try:
            parent.send(Check(subject, True, check()))
        except Exception as error:
            parent.send(Check(subject, False, cause_of(error)))

    try:
        for subject, check in checks_for(name, is_module, slide, scratch):
            report(subject, check)
    except Exception as error:
        parent.send(Check("loading", False, cause_of(error)))
    parent.send(None)
