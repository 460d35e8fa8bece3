"""The HTTP door: one Starlette application for all of a Job's episodes."""

import asyncio
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from plural.protocol import channel
from plural.protocol.messages import IDEMPOTENCY_HEADER, refusal
from plural_runner.episode.allowance import Claim
from plural_runner.episode.desk import BODIES, REFUSALS, Desk, Reply, Request, answer, refused
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError, dead_token


def application(desk: Desk) -> Starlette:
    def route(path: str, op: str, method: str) -> Route:
        return Route("/episodes/{episode}" + path, _Door(desk, op), methods=[method])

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


class _Door:
    def __init__(self, desk: Desk, op: str) -> None:
        self._desk, self._op = desk, op

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = self._request(scope)
        try:
            episode = self._desk.admit(request)
            with Claim(episode.allowance) as claim:
                if self._op == "file":
                    return await _download(episode.file(request.name), claim)(scope, receive, send)
                body = await _read(receive, BODIES[self._op][1], episode, claim)
                # Again, since the episode may have ended while a slow body arrived.
                reply = await answer(self._desk.admit(request), request, body)
        except REFUSALS as error:
            reply = refused(error)
        await _response(reply)(scope, receive, send)

    def _request(self, scope: Scope) -> Request:
        headers, path = Headers(scope=scope), scope["path_params"]
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        key = headers.get(IDEMPOTENCY_HEADER) or None
        return Request(self._op, token, path["episode"], path.get("name", ""), key, headers)


def _download(path: Path, claim: Claim) -> FileResponse:
    response = FileResponse(path, stat_result=(stat := path.stat()))
    response.chunk_size = channel.FILE_CHUNK_BYTES
    claim.add(min(stat.st_size, response.chunk_size))
    return response


async def _read(receive: Receive, limit: int, episode: LiveEpisode, claim: Claim) -> bytes:
    """Stop reading as soon as the body is over *limit*, or the episode ends."""
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(None) as patience:

            def give_up(_: object) -> None:
                if more:
                    patience.reschedule(0)

            episode.ended.add_done_callback(give_up)
            try:
                while more and len(body) <= limit:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise RefusalError(400, "The request was cut short.")
                    claim.add(len(chunk := message.get("body", b"")))
                    body += chunk
                    more = message.get("more_body", False)
            finally:
                more = False
                episode.ended.remove_done_callback(give_up)
    except TimeoutError:
        raise dead_token() from None
    return bytes(body)


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json" if reply.body else None)


async def _no_such_route(_: HttpRequest, error: Exception) -> Response:
    status, headers = getattr(error, "status_code", 404), getattr(error, "headers", None)
    reason = "Nothing answers that method at that address. Use the URLs of the start message."
    return Response(refusal(reason), status, headers, "application/json")
