"""A slide's result folder."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from slidelane.dicom_io.core.files import staged_folder
from slidelane.dicom_io.core.findings import Findings
from slidelane.dicom_io.core.parallel import in_parallel
from slidelane.dicom_io.results.source import completed
from slidelane.dicom_io.slides.slide import Slide
from slidelane.plugins.registry import installed

FINDINGS = "findings.json"
DEFAULT_WRITERS = ("mask", "probability", "report", "picture")


def write_results(slide: Slide, findings: Findings, folder: Path) -> Findings:
    """Write the DICOM objects, the picture and `findings.json`, in place of any earlier ones.

    Returns the findings with the time for writing added.
    """
    started = time.perf_counter()
    slide = completed(slide)
    writers = [installed().writer(name) for name in DEFAULT_WRITERS]
    with replacing_results(folder) as scratch:
        list(in_parallel(lambda write: write(slide, findings, scratch), writers))
        spent = time.perf_counter() - started
        seconds = {**findings.seconds, "write": spent}
        seconds["total"] = seconds.pop("total", 0) + spent
        findings = replace(findings, seconds=seconds)
        files = sorted(file.name for file in scratch.iterdir())
        summary = {**findings.as_json(), "notes": list(slide.notes), "files": files}
        text = json.dumps(summary, indent=2, ensure_ascii=False)
        (scratch / FINDINGS).write_text(text + "\n", encoding="utf-8")
    return findings


@contextmanager
def replacing_results(folder: Path) -> Iterator[Path]:
    """A scratch folder for new results. An earlier mask must not stay beside a report without."""
    earlier = _listed_files(folder)
    with staged_folder(folder) as scratch:
        yield scratch
    for name in earlier - _listed_files(folder):
        (folder / name).unlink(missing_ok=True)


def _listed_files(folder: Path) -> set[str]:
    """Only what an earlier run says it wrote is ever deleted."""
    try:
        return {Path(name).name for name in json.loads((folder / FINDINGS).read_bytes())["files"]}
    except (OSError, ValueError, KeyError):
        return set()
