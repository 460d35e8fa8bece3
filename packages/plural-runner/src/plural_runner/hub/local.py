"""A hub for one person: `plural view` fills a scratch one from folders."""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from plural.protocol.errors import InputError
from plural_runner.hub import server
from plural_runner.hub.database import Database
from plural_runner.hub.feed import Feed, is_running
from plural_runner.hub.routing import Hub
from plural_runner.hub.settings import Settings
from plural_runner.hub.store import boards, jobs, keys, summaries
from plural_runner.results.folder import JobFolder, Jobs

PROJECT = "local"
_LOOK_SECONDS = 0.5
# How long the link waits for the Jobs to load. The rest then fill in behind the open page.
_LOAD_SECONDS = 2


@contextlib.contextmanager
def _scratch_database() -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory(prefix="plural-") as folder,
        contextlib.closing(Database.open(Path(folder))) as database,
    ):
        yield database


class _Copy:
    """Keeps the database's copy of one folder in step."""

    def __init__(self, database: Database, folder: JobFolder) -> None:
        self._database, self._folder, self.job = database, folder, folder.job()
        with database.writing() as connection:
            self._feed = Feed(folder, jobs.begin(connection, PROJECT, self.job))
        self._size_at_rest: int | None = None

    def step(self) -> bool:
        """Copy one update, and say whether that was the last for now."""
        running = is_running(self._folder, self.job)
        size = self._folder.trials_file.stat().st_size
        if not running and size == self._size_at_rest:
            return True
        update, at_end = self._feed.next(running=running)
        summaries.take_update(self._database, PROJECT, self.job.job_id, update)
        self._size_at_rest = size if at_end and not running else None
        return at_end

    def remove(self) -> None:
        with self._database.reading() as connection:
            stored = jobs.find(connection, PROJECT, self.job.job_id)
        boards.remove(self._database, stored)


class _Mirror:
    def __init__(self, database: Database, root: Path, warn: Callable[[str], None]) -> None:
        self._database, self._jobs, self._warn = database, Jobs(root), warn
        # None for a folder that can't be read.
        self._copies: dict[Path, _Copy | None] = {}
        self.loaded = asyncio.Event()

    async def keep_in_step(self) -> None:
        while True:
            folders = list(self._jobs.newest_first())
            if gone := self._copies.keys() - {folder.path for folder in folders}:
                await asyncio.to_thread(self._forget, gone)
            # A step of each in turn, so that a huge old Job doesn't hold up a running one.
            steps = [await asyncio.to_thread(self._step, folder) for folder in folders]
            if all(steps):
                self.loaded.set()
                await asyncio.sleep(_LOOK_SECONDS)

    def _forget(self, paths: set[Path]) -> None:
        for copy in map(self._copies.pop, paths):
            # Someone may have kept a second folder of the same Job.
            if copy and copy.job not in [kept.job for kept in self._copies.values() if kept]:
                copy.remove()

    def _step(self, folder: JobFolder) -> bool:
        try:
            if folder.path not in self._copies:
                self._copies[folder.path] = _Copy(self._database, folder)
            copy = self._copies[folder.path]
            return copy is None or copy.step()
        except (InputError, OSError) as error:
            self._copies[folder.path] = None
            self._warn(f"Job {folder.path.name} can't be shown in full. {error}")
            return True


def view(
    root: Path, port: int, announce: Callable[[str], None], warn: Callable[[str], None]
) -> None:
    with _scratch_database() as database:
        with database.writing() as connection:
            _, key = keys.create(connection, "viewer", project=PROJECT)
        mirror = _Mirror(database, root, warn)

        async def beside(url: str) -> None:
            async with asyncio.TaskGroup() as group:
                group.create_task(mirror.keep_in_step())
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(mirror.loaded.wait(), _LOAD_SECONDS)
                announce(f"{url}/sign-in?key={key}")

        settings = Settings(listen=f"127.0.0.1:{port}", local_name=root.name or str(root))
        server.serve(Hub(database, settings), beside)
