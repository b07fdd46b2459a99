"""Creating the tables, and bringing those of an earlier release up to date."""

import uuid

import sqlalchemy as sa
from sqlalchemy.orm import Session

from slidelane.dicom_io.core.errors import SettingsError
from slidelane.dicom_io.core.files import move_durably
from slidelane.service.store import database
from slidelane.service.store.spool import Spool
from slidelane.service.store.tables import Event, Format, Table

FORMAT_VERSION = 2
"""Of the tables and of the spool's layout."""


@database.explained()
def prepare(engine: sa.Engine, spool: Spool) -> None:
    """In one transaction, so that a crash leaves the earlier format whole."""
    is_moving = database.is_shared(engine) and spool.database.exists()
    if spool.identity.exists() and not (database.is_shared(engine) or spool.database.exists()):
        raise _mismatch(spool)
    with Session(database.for_writing(engine)) as session, session.begin():
        connection = session.connection()
        version = _version(connection)
        if version == 1:
            from slidelane.service.store.format_1 import upgrade

            upgrade(session, spool)
        elif version is None:
            Table.metadata.create_all(connection)
            if is_moving:
                _copy_from_sqlite(session, spool)
            elif spool.identity.exists():
                raise _mismatch(spool)
        if version in (None, 1) and not is_moving:
            session.add(Format(version=FORMAT_VERSION, spool_id=uuid.uuid4().hex))
    if not spool.identity.exists() and not (
        version and database.is_shared(engine) and _used(engine)
    ):
        fresh = spool.incoming / "spool-id.part"
        fresh.write_text(_spool_id(engine))
        move_durably(fresh, spool.identity)
    require_current(engine, spool)
    if is_moving:
        move_durably(spool.database, spool.database.with_suffix(".db.moved"))


@database.explained()
def require_current(engine: sa.Engine, spool: Spool) -> None:
    """For programs that use what `serve` has set up."""
    version = None
    if database.is_shared(engine) or spool.database.exists():
        with engine.connect() as connection:
            version = _version(connection)
    if version is None:
        raise SettingsError(
            f"no Slidelane has run on {spool.data}; give the --config or --data of `serve`"
        )
    if version < FORMAT_VERSION:
        raise SettingsError(f"{spool.data} has format {version}; start `serve` to upgrade it")
    if not spool.identity.exists() or spool.identity.read_text() != _spool_id(engine):
        raise _mismatch(spool)


def _version(connection: sa.Connection) -> int | None:
    if not sa.inspect(connection).has_table(Format.__tablename__):
        return None
    version = connection.scalar(sa.select(Format.version))
    if version and version > FORMAT_VERSION:
        raise SettingsError(f"the database has format {version}, which needs a newer Slidelane")
    return version


def _spool_id(engine: sa.Engine) -> str:
    with engine.connect() as connection:
        return connection.execute(sa.select(Format.spool_id)).scalar_one()


def _used(engine: sa.Engine) -> bool:
    with engine.connect() as connection:
        return connection.scalar(sa.select(Event.id).limit(1)) is not None


def _mismatch(spool: Spool) -> SettingsError:
    return SettingsError(
        f"the data folder {spool.data} and the database do not belong together; is the shared "
        "folder mounted, and is `database` the one that it was last used with?"
    )


def _copy_from_sqlite(session: Session, spool: Spool) -> None:
    """A lab that grows to several machines keeps its slides."""
    earlier = database.connect(spool)
    prepare(earlier, spool)
    with earlier.connect() as source:
        for table in Table.metadata.sorted_tables:
            # PostgreSQL numbers the events anew, in the same order.
            columns = [column for column in table.c if column is not Event.__table__.c.id]
            rows = source.execute(sa.select(*columns).order_by(*table.primary_key)).mappings()
            for some in rows.partitions(1000):
                session.execute(table.insert(), [dict(row) for row in some])
    earlier.dispose()
