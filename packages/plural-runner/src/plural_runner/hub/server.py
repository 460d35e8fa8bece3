"""Serve a hub until the process is told to stop."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from plural_runner import serving
from plural_runner.blocking import rare_collections
from plural_runner.hub.app import application
from plural_runner.hub.pages import rendering
from plural_runner.hub.routing import Hub

GRACE_SECONDS = 10


def serve(hub: Hub, beside: Callable[[str], Coroutine[Any, Any, None]]) -> None:
    """Run `beside(url)` once the hub listens. SIGINT and SIGTERM let open requests finish."""
    settings = hub.settings
    tls = serving.tls_context(settings.tls_cert, settings.tls_key)
    listen = serving.Listen.parse(settings.listen)
    app = application(hub)
    rendering.warm_up()
    serving.allow_many_connections()
    listener = listen.bind()
    url = settings.public_url or listen.url(listener, tls=tls is not None)

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.set_exception_handler(serving.ignore_lost_connections)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)

        async with asyncio.TaskGroup() as group:
            companion = group.create_task(beside(url))
            await serving.serve(app, listener, tls, stop, grace_seconds=GRACE_SECONDS)
            companion.cancel()

    # So that a collection, when it comes, needn't look through the libraries.
    gc.freeze()
    with rare_collections():
        uvloop.run(main())
