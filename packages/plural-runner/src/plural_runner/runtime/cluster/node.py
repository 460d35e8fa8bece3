"""The Ray actor: it starts one worker on its node, and passes on what goes in and out."""

import asyncio
import io
import os
import tempfile
import zipfile
from pathlib import Path

from plural_runner.runtime.process import Ending, LocalProcess, worker_environment

# Of what is printed between two collections, only the end is kept.
_PRINTED_BYTES = 1024 * 1024
# Ray kills an actor's own children outright, which would give the keeper no time to clean up.
_SHIELD = ("/bin/sh", "-c", '"$@"; exit', "sh")


class Relay:
    def __init__(self) -> None:
        self._printed, self._received = bytearray(), bytearray()
        self._closed = False
        self._news = asyncio.Event()

    async def start(
        self, project: bytes, passed: dict[str, str], secrets: list[str], memory_mb: int | None
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="plural-"))
        root = self._folder / "project"
        root.mkdir()
        with zipfile.ZipFile(io.BytesIO(project)) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, root)).chmod(member.external_attr >> 16 & 0o777)
        environment = worker_environment(os.environ | passed, secrets=secrets, passed=passed)
        self._process = LocalProcess(
            self,
            root=root,
            environment=environment,
            memory_mb=memory_mb,
            scratch=self._folder,
            through=_SHIELD,
        )

    async def write(self, data: bytes) -> None:
        self._process.write(data)

    async def collect(self) -> tuple[bytes, bytes, bool]:
        """Wait for news: what was printed, what was replied, and whether the worker hung up."""
        await self._news.wait()
        self._news.clear()
        news = bytes(self._printed), bytes(self._received), self._closed
        self._printed.clear()
        self._received.clear()
        return news

    async def append(self, name: str, data: bytes) -> str:
        """Add to one of the Tasks' files, and return its path."""
        path = self._folder / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
        return str(path)

    async def end(self) -> tuple[Ending, bytes]:
        return await self._process.end(), bytes(self._printed)

    def printed(self, data: bytes) -> None:
        self._printed += data
        del self._printed[:-_PRINTED_BYTES]
        self._news.set()

    def received(self, data: bytes) -> None:
        self._received += data
        self._news.set()

    def closed(self) -> None:
        self._closed = True
        self._news.set()
