"""Do something as uvicorn stops, in an app whose lifespan isn't ours.

uvicorn closes every WebSocket as it begins to stop, and ends by raising SIGTERM again, so no exit
handler runs. Its server is found through its signal handler, which is no part of its public API.
"""

import inspect
import signal
from collections.abc import Awaitable, Callable
from typing import Any

Step = Callable[[], Awaitable[object]]


def around_uvicorns_shutdown(*, before: Step | None = None, after: Step | None = None) -> None:
    """Does nothing unless uvicorn is running on the main thread, nor for the same steps twice."""
    handler: Any = signal.getsignal(signal.SIGTERM)
    server = getattr(inspect.unwrap(handler), "__self__", None)
    if server is None or not any(k.__module__ == "uvicorn.server" for k in type(server).__mro__):
        return
    theirs, added = server.shutdown, vars(server).setdefault("plural_steps", set())
    if (before, after) in added:
        return
    added.add((before, after))

    async def shutdown(*given: Any, **named: Any) -> None:
        if before:
            await before()
        await theirs(*given, **named)
        if after:
            await after()

    server.shutdown = shutdown
