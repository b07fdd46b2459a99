"""Writes that survive a crash."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def move_durably(source: Path, target: Path) -> None:
    sync(source)
    make_folder(target.parent)
    source.replace(target)
    sync(target.parent)


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if all of them were written."""
    make_folder(folder.parent)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder.parent))
    try:
        yield scratch
        for file in (files := sorted(scratch.iterdir())):
            sync(file)
        make_folder(folder)
        for file in files:
            file.replace(folder / file.name)
        sync(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
