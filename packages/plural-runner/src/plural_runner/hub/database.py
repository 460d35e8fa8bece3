"""Open the hub's database, bring it to our format, and run transactions on it.

The format is the number of the newest migration in `migrations/versions`.
"""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection

from plural.protocol.errors import InputError
from plural.protocol.text import one_line

T = TypeVar("T")
P = ParamSpec("P")

MIGRATIONS = Path(__file__).with_name("migrations")
FORMAT = max(file.name[:4] for file in MIGRATIONS.glob("versions/[0-9]*.py"))
FILE_NAME = "hub.db"

_THREADS = 8
_SQLITE_SETTINGS = (
    *("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"),
    *("cache_size=-16000", "wal_autocheckpoint=8000"),
)
# Any number that no other program locks, so that replicas starting together migrate in turn.
_MIGRATION_LOCK = 7587_7587


class Database:
    def __init__(self, engine: sa.Engine, name: str) -> None:
        self._engine, self.name = engine, name
        self._readers = ThreadPoolExecutor(_THREADS, "hub-read")
        # SQLite has one writer at a time, and a queue is fairer than its polling for the lock.
        writers = 1 if engine.dialect.name == "sqlite" else _THREADS
        self._writers = ThreadPoolExecutor(writers, "hub-write")
        try:
            self._migrate()
        except sa.exc.DBAPIError as error:
            self.close()
            cause = one_line(str(error.orig)).rstrip(".")
            raise InputError(f"Can't open {name}: {cause}. Check --data or --database.") from None

    @classmethod
    def open(cls, data: Path | None = None, url: str | None = None) -> "Database":
        """Open PostgreSQL at *url*, or else SQLite in the folder *data* or the default one."""
        if url and data:
            raise InputError("--data holds SQLite and --database names PostgreSQL. Give one.")
        if url:
            return cls(*_postgresql(url))
        folder = data or default_folder()
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        file = folder.absolute() / FILE_NAME
        with contextlib.ExitStack() as stack:
            # SQLite doesn't wait its turn for the switch to WAL, which each new database makes.
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not file.exists():
                # It holds answer keys. SQLite gives its other files the same mode.
                file.touch(0o600)
            return cls(_sqlite(file), str(file))

    def reading(self) -> Connection:
        return self._engine.connect()

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """What the block wrote is on disk once it ends."""
        with self._engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    async def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work(connection, …)` on a thread."""
        return await _run(self._readers, self.reading, lambda c: work(c, *args, **kwargs))

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work(connection, …)` on a thread, as one transaction."""
        return await _run(self._writers, self.writing, lambda c: work(c, *args, **kwargs))

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writers.shutdown(cancel_futures=True)
        self._engine.dispose()

    def _migrate(self) -> None:
        with self.reading() as connection:
            if self._stored_format(connection) == FORMAT:
                return
        from alembic import command
        from alembic.config import Config

        with self.writing() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

    def _stored_format(self, connection: Connection) -> str | None:
        if not sa.inspect(connection).has_table("alembic_version"):
            return None
        stored: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if stored and not (len(stored) == len(FORMAT) and stored.isdigit()):
            raise InputError(f"{self.name} belongs to another program. Give the hub its own.")
        if stored and stored > FORMAT:
            raise InputError(
                f"{self.name} is a hub database of format {int(stored)}, and this Plural reads up "
                f"to format {int(FORMAT)}. Upgrade Plural to open it."
            )
        return stored


def default_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("plural") / "hub"


def insert(connection: Connection, table: sa.Table) -> Any:
    """Start an INSERT that takes `on_conflict_do_…`, which both databases spell alike."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def tune(connection: Connection, **settings: str) -> None:
    """Change PostgreSQL's *settings* until the transaction ends. SQLite needs none."""
    if connection.dialect.name == "postgresql":
        connection.execute(
            sa.select(*(sa.func.set_config(*each, True) for each in settings.items()))
        )


def upsert(
    connection: Connection, table: sa.Table, rows: list[dict[str, Any]], *, replace: bool = True
) -> None:
    """Write *rows*. One whose primary key is taken replaces the stored row, or is dropped."""
    if not rows:
        return
    statement, key = insert(connection, table), table.primary_key.columns
    if replace:
        changes = {name: statement.excluded[name] for name in rows[0] if name not in key}
        statement = statement.on_conflict_do_update(index_elements=list(key), set_=changes)
    else:
        statement = statement.on_conflict_do_nothing()
    connection.execute(statement, rows)


async def _run(
    threads: ThreadPoolExecutor,
    connect: Callable[[], contextlib.AbstractContextManager[Connection]],
    work: Callable[[Connection], T],
) -> T:
    def connected() -> T:
        with connect() as connection:
            return work(connection)

    return await asyncio.get_running_loop().run_in_executor(threads, connected)


def _sqlite(file: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"isolation_level": None, "timeout": 30},
        pool_size=2 * _THREADS,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for setting in _SQLITE_SETTINGS:
            connection.execute(f"PRAGMA {setting}")

    return engine


def _postgresql(text: str) -> tuple[sa.Engine, str]:
    """Errors never repeat *text*, which may hold a password."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(
            "--database takes an address such as postgresql://plural@db.example.com/plural. "
            "For SQLite, name a folder with --data."
        )
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 10},
            pool_size=2 * _THREADS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise InputError("PostgreSQL needs its driver: pip install 'psycopg[binary]'") from None
    return engine, url.set(query={}).render_as_string(hide_password=True)
