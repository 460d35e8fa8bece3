"""The gateway's routes: the OpenAI API for agents, and the granting of keys for Jobs."""

import asyncio
import functools
import math
from collections.abc import Awaitable, Callable

from starlette.responses import Response, StreamingResponse

from plural.protocol import jsontext
from plural.protocol.errors import InputError, TooLargeError
from plural_runner.hub.gateway import messages, store
from plural_runner.hub.gateway.calls import RESPONSES, GatewayError, ModelCall, dead_key
from plural_runner.hub.gateway.service import REQUEST_BYTES, Gateway
from plural_runner.hub.refusals import not_found
from plural_runner.hub.routing import OWNERS, Call, Route, reply
from plural_runner.hub.store.keys import hashed
from plural_runner.models.replies import CHAT

_NO_GATEWAY = "This hub has no gateway. Whoever runs it can add one with --upstream."

AgentHandler = Callable[[Call, Gateway, str], Awaitable[Response]]


async def status(call: Call) -> Response:
    enabled = call.hub.gateway is not None
    return reply(messages.Status(enabled=enabled, public_url=call.hub.settings.public_url))


async def grant(call: Call) -> Response:
    budget, asked = _gateway(call).options.budget, await call.json(messages.KeyGrant)
    await call.database.write(store.grant, call.project, asked.key_sha256, asked.seconds, budget)
    return reply({})


async def revoke(call: Call) -> Response:
    gateway, key = _gateway(call), (await call.json(messages.Revocation)).key_sha256
    if not await call.database.write(store.revoke, call.project, key):
        raise not_found("This project has no such gateway key.")
    return reply(await gateway.statement(key))


def _gateway(call: Call) -> Gateway:
    if call.hub.gateway is None:
        raise not_found(_NO_GATEWAY)
    return call.hub.gateway


async def _for_an_agent(handler: AgentHandler, call: Call) -> Response:
    """Check the key before any body is read, and refuse as the API does."""
    try:
        if call.hub.gateway is None:
            raise GatewayError(404, "not_found", _NO_GATEWAY)
        if not await call.database.read(store.is_live, key := hashed(call.bearer)):
            raise dead_key()
        return await handler(call, call.hub.gateway, key)
    except InputError as error:
        code = 413 if isinstance(error, TooLargeError) else 400
        return _refusal(GatewayError(code, "invalid_value", str(error)))
    except GatewayError as error:
        return _refusal(error)


async def _models(_: Call, gateway: Gateway, key: str) -> Response:
    return reply({"object": "list", "data": await gateway.models(key)})


async def _complete(path: str, call: Call, gateway: Gateway, key: str) -> Response:
    size = int(call.request.headers.get("content-length", REQUEST_BYTES))
    if size > REQUEST_BYTES:
        raise jsontext.too_large("The request", REQUEST_BYTES)
    with gateway.room_for(key, size):
        body = jsontext.parse(await call.body(size), what="The request", limit=REQUEST_BYTES)
        relay = await gateway.start(key, ModelCall.read(path, body, gateway.options))
        head = await asyncio.shield(relay.head)
    if isinstance(head, GatewayError):
        raise head
    if head is not None:
        return reply(head)
    # Without this header, nginx would gather the stream before passing it on.
    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(relay.frames(), media_type="text/event-stream", headers=unbuffered)


def _refusal(error: GatewayError) -> Response:
    response = reply(error.body(), error.status)
    if error.wait:
        response.headers["Retry-After"] = str(math.ceil(min(error.wait, 3600)))
    if error.code == "insufficient_quota":
        response.headers["x-should-retry"] = "false"
    return response


def _agents_route(method: str, path: str, handler: AgentHandler) -> Route:
    checked = functools.partial(_for_an_agent, handler)
    return Route(method, messages.BASE_PATH + path, checked, "no key")


ROUTES = [
    Route("GET", messages.STATUS_PATH, status, OWNERS),
    Route("POST", messages.GRANT_PATH, grant, OWNERS),
    Route("POST", messages.REVOKE_PATH, revoke, OWNERS),
    _agents_route("GET", "/models", _models),
    _agents_route("POST", CHAT, functools.partial(_complete, CHAT)),
    _agents_route("POST", RESPONSES, functools.partial(_complete, RESPONSES)),
]
