"""Each slide's state, and the rules for changing it."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

import sqlalchemy as sa

from slidelane.dicom_io.core.findings import Status
from slidelane.service.database import State, slides


class Delivery(TypedDict):
    job: str | None
    reason: str | None


@dataclass(frozen=True)
class Entry:
    id: str
    state: str
    reason: str | None
    received_at: float
    quiet_at: float
    revision: int
    analysed_early: bool
    job: str | None
    status: str | None
    deliveries: dict[str, Delivery]

    @property
    def is_quiet(self) -> bool:
        return time.time() >= self.quiet_at


@dataclass(frozen=True)
class Change:
    """A slide's entry, locked until the transaction ends."""

    entry: Entry
    connection: sa.Connection

    def set(self, **values: Any) -> None:
        self.connection.execute(slides.update().where(slides.c.id == self.entry.id).values(values))

    def reopen(self, **values: Any) -> None:
        self.set(state=State.RECEIVING, job=None, reason=None, deliveries={}, **values)


class Ledger:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def entries(self, *states: State) -> list[Entry]:
        """Oldest first; all of them if no state is given."""
        query = slides.select().order_by(slides.c.received_at)
        with self._engine.begin() as connection:
            rows = connection.execute(query.where(slides.c.state.in_(states)) if states else query)
            return [Entry(**row) for row in rows.mappings()]

    @contextmanager
    def changing(self, slide_id: str) -> Iterator[Change]:
        with self._engine.begin() as connection:
            change = _locked(connection, slide_id)
            assert change, "entries are never deleted"
            yield change

    def received(self, slide_id: str, quiet_at: float, adds_tissue: bool = False) -> None:
        """Record an instance. It reopens a slide whose findings, if any, were made without it."""
        with self._engine.begin() as connection:
            if not (change := _locked(connection, slide_id)):
                values = {"state": State.RECEIVING, "received_at": time.time(), "revision": 1}
                connection.execute(slides.insert().values(id=slide_id, quiet_at=quiet_at, **values))
                return
            entry = change.entry
            change.set(revision=entry.revision + 1, quiet_at=quiet_at)
            in_vain = entry.state == State.FAILED or entry.status == Status.NOT_ANALYSABLE
            if in_vain or (adds_tissue and entry.status):
                change.reopen(status=None, analysed_early=False)

    def set_quiet_at(self, slide_ids: Collection[str], quiet_at: float) -> None:
        if slide_ids:
            with self._engine.begin() as connection:
                chosen = slides.update().where(slides.c.id.in_(slide_ids))
                connection.execute(chosen.values(quiet_at=quiet_at))


def _locked(connection: sa.Connection, slide_id: str) -> Change | None:
    query = slides.select().where(slides.c.id == slide_id).with_for_update()
    row = connection.execute(query).mappings().first()
    return Change(Entry(**row), connection) if row else None
