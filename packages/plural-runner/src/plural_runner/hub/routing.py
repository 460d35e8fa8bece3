"""What a route is, and what its handler is given. `app.ROUTES` lists them all."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from attrs import Factory, frozen
from starlette.requests import Request
from starlette.responses import Response

from plural.protocol import codec, jsontext, limits
from plural_runner.hub.database import Database
from plural_runner.hub.gateway.service import Gateway
from plural_runner.hub.intake import Intake
from plural_runner.hub.refusals import RefusalError
from plural_runner.hub.settings import Settings
from plural_runner.hub.store.keys import Key, Role

T = TypeVar("T")

OWNERS: tuple[Role, ...] = ("owner",)
# Those who may see Jobs, scores and every Agent.
TEAM: tuple[Role, ...] = ("owner", "viewer")
# A handler that admits `agent` must confine it to `call.key.agent`.
WRITERS: tuple[Role, ...] = ("owner", "agent")
EVERY_ROLE: tuple[Role, ...] = ("owner", "viewer", "agent")


@frozen
class Hub:
    database: Database
    settings: Settings
    gateway: Gateway | None = None
    intake: Intake = Factory(Intake)


@frozen
class Call:
    hub: Hub
    request: Request
    caller: Key | None = None

    @property
    def database(self) -> Database:
        return self.hub.database

    @property
    def key(self) -> Key:
        if self.caller is None:
            raise RefusalError(401, "That needs an API key.")
        return self.caller

    @property
    def project(self) -> str:
        return self.key.project

    @property
    def bearer(self) -> str:
        scheme, _, token = self.request.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def count(self, name: str, default: int, most: int = 10**9) -> int:
        """Read a whole number from the query."""
        text = self.query(name) or str(default)
        if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
            raise RefusalError(400, f"{name} must be a whole number from 1 to {most:,}.")
        return int(text)

    async def body(self, limit: int = limits.MIB) -> bytes:
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > limit:
                raise jsontext.too_large("The request", limit)
        return bytes(body)

    async def json(self, kind: type[T], limit: int = limits.MIB) -> T:
        fields = jsontext.parse(await self.body(limit), what="The request", limit=limit)
        return codec.structure(fields, kind, place="The request", ignore_unknown=True)


Handler = Callable[[Call], Awaitable[Response]]


@frozen
class Route:
    """
    Attributes:
        roles: Whose key opens it. With "no key", the handler does any checking itself.
        page: It takes a session cookie in place of the `Authorization` header, and answers in HTML.
    """

    method: str
    path: str
    handler: Handler
    roles: tuple[Role, ...] | Literal["no key"]
    page: bool = False


def reply(value: Any, status: int = 200) -> Response:
    """Answer with an attrs record or plain values, as JSON."""
    return Response(codec.encode(value), status, media_type="application/json")
