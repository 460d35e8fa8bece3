"""The HTTP door: one Starlette application for all of a Job's episodes."""

import functools

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from plural.protocol import limits
from plural.protocol.messages import IDEMPOTENCY_HEADER, refusal
from plural_runner.episode.desk import BODIES, REFUSALS, Desk, Reply, Request, answer, refused


class _TaskFile(FileResponse):
    chunk_size = limits.MIB


def application(desk: Desk) -> Starlette:
    def route(path: str, op: str, method: str) -> Route:
        endpoint = functools.partial(_serve, desk, op)
        return Route("/episodes/{episode}" + path, endpoint, methods=[method])

    routes = [
        route("/actions/{name:path}", "act", "POST"),
        route("/trace", "trace", "POST"),
        route("/finish", "finish", "POST"),
        route("/mcp", "mcp", "POST"),
        route("/files/{name:path}", "file", "GET"),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
    app.router.redirect_slashes = False
    return app


async def _serve(desk: Desk, op: str, http: HttpRequest) -> Response:
    headers = http.headers
    scheme, _, token = headers.get("authorization", "").partition(" ")
    request = Request(
        op,
        token.strip() if scheme.lower() == "bearer" else "",
        http.path_params["episode"],
        http.path_params.get("name", ""),
        headers.get(IDEMPOTENCY_HEADER) or None,
        headers,
    )
    try:
        episode = desk.admit(request)
        if op == "file":
            return _TaskFile(episode.file(request.name))
        body = await _read(http, BODIES[op][1])
        # Again, since the episode may have ended while a slow body arrived.
        return _response(await answer(desk.admit(request), request, body))
    except REFUSALS as error:
        return _response(refused(error))
    except ClientDisconnect:
        return Response(status_code=400)


async def _read(http: HttpRequest, limit: int) -> bytes:
    """Stop reading as soon as the body is over *limit*."""
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json" if reply.body else None)


async def _no_such_route(_: HttpRequest, error: Exception) -> Response:
    status, headers = getattr(error, "status_code", 404), getattr(error, "headers", None)
    reason = "Nothing answers that method at that address. Use the URLs of the start message."
    return Response(refusal(reason), status, headers, "application/json")
