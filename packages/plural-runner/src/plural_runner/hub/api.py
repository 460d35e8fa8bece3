"""The JSON API. `plural.protocol.hub` describes the part that the kit calls."""

import sqlalchemy as sa
from starlette.responses import Response

from plural_runner.hub.routing import EVERY_ROLE, Call, Route, reply

HEALTH_PATH = "/health"


async def health(call: Call) -> Response:
    await call.database.read(lambda connection: connection.scalar(sa.select(1)))
    return reply({"status": "ok"})


async def whoami(call: Call) -> Response:
    return reply({"project": call.project, "role": call.key.role, "agent": call.key.agent})


ROUTES = [
    Route("GET", HEALTH_PATH, health, "no key"),
    Route("GET", "/api/v1/key", whoami, EVERY_ROLE),
]
