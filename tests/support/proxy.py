"""An HTTPS proxy on loopback. It lets a test call a local service by a name that isn't local."""

import asyncio
import contextlib

HOST = "vendor.test"


class ConnectProxy:
    """Tunnels `CONNECT vendor.test:PORT` to that port of 127.0.0.1, and nowhere else."""

    async def __aenter__(self):
        self.tunnels, self._tasks = 0, set()
        self._server = await asyncio.start_server(self._tunnel, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _tunnel(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            host, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().split(":")
            assert host == HOST
            their_reader, their_writer = await asyncio.open_connection("127.0.0.1", int(port))
            self.tunnels += 1
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pipe(reader, their_writer), _pipe(their_reader, writer))


async def _pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
