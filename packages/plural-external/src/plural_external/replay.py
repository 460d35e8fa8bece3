"""Remember the ids of signed requests, so that none is accepted twice."""

import functools
import os
import sqlite3
import tempfile
import threading
import time
from pathlib import Path
from typing import Protocol

from plural.protocol.errors import InputError

_SWEEP_SECONDS = 1
_SWEEP_ROWS = 20_000
_BUSY_SECONDS = 5


class ReplayStore(Protocol):
    """Give the hosts of one service a shared store, such as Redis, to refuse replays among them."""

    def claim(self, message_id: str, until: int, /) -> bool:
        """Keep *message_id* past the Unix time *until*. Return False if it is already kept.

        Of several callers with the same id, exactly one may get True.
        """


class HostStore:
    """A SQLite file that every process of one user on this host shares."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._swept = 0.0
        if hasattr(os, "register_at_fork"):
            # SQLite's locks break if a connection crosses a fork.
            release = self._lock.release
            os.register_at_fork(before=self._close, after_in_parent=release, after_in_child=release)

    def claim(self, message_id: str, until: int, /) -> bool:
        with self._lock:
            try:
                database = self._database = self._database or self._open()
                self._sweep(database)
                added = database.execute(
                    "INSERT OR IGNORE INTO seen VALUES (?, ?)", (message_id, until)
                )
            except (OSError, sqlite3.Error) as error:
                raise InputError(
                    f"Can't remember requests in {self._folder}, so a replay can't be refused: "
                    f"{error}.\nSet XDG_STATE_HOME to a writable folder, or pass a replay_store."
                ) from None
        return added.rowcount == 1

    def _sweep(self, database: sqlite3.Connection) -> None:
        now = time.time()
        if abs(now - self._swept) >= _SWEEP_SECONDS:
            self._swept = now
            # The margin covers a request that was checked just before it expired.
            database.execute(
                "DELETE FROM seen WHERE id IN (SELECT id FROM seen WHERE until < ? LIMIT ?)",
                (now - 60, _SWEEP_ROWS),
            )

    def _open(self) -> sqlite3.Connection:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and self._folder.lstat().st_uid != os.getuid():
            raise PermissionError("the folder belongs to another user")
        database = sqlite3.connect(
            self._folder / "seen-v1.sqlite",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                database.executescript(_SET_UP)
            except sqlite3.OperationalError as error:
                # Switching to WAL doesn't wait for a worker that is doing the same.
                if "locked" not in str(error) or time.monotonic() > give_up:
                    database.close()
                    raise
                time.sleep(0.01)
            else:
                return database

    def _close(self) -> None:
        self._lock.acquire()
        if self._database:
            self._database.close()
            self._database = None


_SET_UP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 4000;
CREATE TABLE IF NOT EXISTS seen (id TEXT PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_expiry ON seen (until);
"""


def host_store() -> HostStore:
    return _store_under(os.environ.get("XDG_STATE_HOME"))


@functools.cache
def _store_under(state_home: str | None) -> HostStore:
    # Not the home folder: a service's is often missing, read-only or shared between hosts.
    user = os.getuid() if hasattr(os, "getuid") else "user"
    return HostStore(Path(state_home or tempfile.gettempdir(), f"plural-replay-{user}"))
