"""Our tables, which share one database with the queue so that both change together."""

from enum import StrEnum
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from slidelane.dicom_io.core.errors import SettingsError

FORMAT_VERSION = 1
"""Of the tables and of the spool's layout."""


class State(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    ANALYSING = "analysing"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    UNROUTED = "unrouted"
    FAILED = "failed"


_metadata = sa.MetaData()
_format = sa.Table("slidelane_format", _metadata, sa.Column("version", sa.Integer, nullable=False))
slides = sa.Table(
    "slides",
    _metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("state", sa.String, nullable=False, index=True),
    sa.Column("reason", sa.String),
    sa.Column("received_at", sa.Double, nullable=False),
    # When the slide counts as whole, unless more of it comes.
    sa.Column("quiet_at", sa.Double, nullable=False),
    # Goes up with each instance, so that a job can tell that the slide changed under it.
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("analysed_early", sa.Boolean, nullable=False, default=False),
    # The one analysis job that may change the state. Any other is out of date.
    sa.Column("job", sa.String),
    sa.Column("status", sa.String),
    # For each destination by name: its pending job, or null once done, and any reason.
    sa.Column("deliveries", sa.JSON, nullable=False, default=dict),
)


def connect(path: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")

    @sa.event.listens_for(engine, "begin")
    def lock_at_once(connection: sa.Connection) -> None:
        # A read that later becomes a write would fail at once if another process wrote between.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def prepare(engine: sa.Engine) -> None:
    """Create the tables, or check that this release can read them."""
    try:
        with engine.begin() as connection:
            _format.create(connection, checkfirst=True)
            version = connection.scalar(sa.select(_format.c.version))
            if version is None:
                _metadata.create_all(connection)
                connection.execute(_format.insert().values(version=FORMAT_VERSION))
            elif version > FORMAT_VERSION:
                raise SettingsError(
                    f"{engine.url.database} has format {version}, which needs a newer Slidelane"
                )
    except sa.exc.DatabaseError as error:
        raise SettingsError(f"cannot use {engine.url.database}: {error.orig}") from error
