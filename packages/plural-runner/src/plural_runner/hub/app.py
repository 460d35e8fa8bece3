"""The hub's one application, and the checks that every request passes before its handler.

In order: the Host, a form's origin, the key or session, its role, and its project.
"""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator

import sqlalchemy as sa
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from plural.protocol.errors import FieldError, InputError, TooLargeError
from plural.protocol.text import one_line
from plural_runner.hub import api
from plural_runner.hub.gateway import routes as gateway_routes
from plural_runner.hub.pages import routes as page_routes
from plural_runner.hub.pages import signing_in
from plural_runner.hub.refusals import RefusalError
from plural_runner.hub.routing import Call, Hub, Route, reply
from plural_runner.hub.settings import host_in, is_ours
from plural_runner.hub.store import keys

ROUTES: list[Route] = [*api.ROUTES, *gateway_routes.ROUTES, *page_routes.ROUTES]

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

logger = logging.getLogger("plural.hub")


def application(hub: Hub) -> Starlette:
    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with hub.gateway or contextlib.nullcontext():
            with contextlib.closing(hub.intake):
                yield

    door = _Door(hub)
    routes = [
        routing.Route(route.path, functools.partial(door.serve, route), methods=[route.method])
        for route in ROUTES
    ]
    app = Starlette(
        routes=routes, exception_handlers={HTTPException: door.no_such_route}, lifespan=lifespan
    )
    app.router.redirect_slashes = False
    return app


class _Door:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._hosts = hub, hub.settings.host_names()

    async def serve(self, route: Route, request: Request) -> Response:
        call = Call(self._hub, request)
        try:
            self._check_address(route, request)
            if route.page and request.method == "POST":
                signing_in.check_origin(call)
            if route.roles != "no key":
                call = Call(self._hub, request, await _identify(route, call))
                _authorize(route, call)
            response = await route.handler(call)
        except InputError as error:
            response = _refuse(route, call, _status(error), str(error))
        except ClientDisconnect:
            response = Response(status_code=400)
        except sa.exc.DataError:
            response = _refuse(route, call, 422, "That holds a value that can't be stored.")
        except (sa.exc.OperationalError, sa.exc.TimeoutError) as error:
            logger.error("The database failed: %s", one_line(str(getattr(error, "orig", error))))
            response = _refuse(route, call, 503, "The hub can't use its database. Try again.")
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def no_such_route(self, request: Request, error: Exception) -> Response:
        async def refuse(_: Call) -> Response:
            status = getattr(error, "status_code", 404)
            raise RefusalError(status, "Nothing answers that method at that address.")

        is_page = "text/html" in request.headers.get("accept", "")
        return await self.serve(Route("", "", refuse, "no key", is_page), request)

    def _check_address(self, route: Route, request: Request) -> None:
        host = host_in(request.headers.get("host", ""))
        if route.path != api.HEALTH_PATH and not is_ours(host, self._hosts):
            raise RefusalError(
                400,
                f'This hub doesn\'t answer to the name "{one_line(host)}". '
                "Whoever runs it can add that name with --public-url or --allow-host.",
            )
        # PostgreSQL can't compare text that holds one.
        if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
            raise RefusalError(400, "The address holds a NUL character. Remove it.")


async def _identify(route: Route, call: Call) -> keys.Key:
    if route.page:
        return await signing_in.identify(call)
    if not call.bearer:
        raise RefusalError(401, "Send an API key, as Authorization: Bearer KEY.")
    if key := await call.database.read(keys.find, call.bearer):
        return key
    raise RefusalError(401, "That API key is unknown to this hub, or was revoked.")


def _authorize(route: Route, call: Call) -> None:
    if call.key.role not in route.roles:
        needed = " or ".join(route.roles)
        raise RefusalError(403, f"That needs a key of role {needed}; this one is {call.key.role}.")
    if call.query("project") not in ("", call.project):
        raise RefusalError(
            403,
            f'This key belongs to the project "{call.project}", '
            f'not "{one_line(call.query("project"))}".',
        )


def _status(error: InputError) -> int:
    if isinstance(error, RefusalError):
        return error.status
    if isinstance(error, TooLargeError):
        return 413
    return 422 if isinstance(error, FieldError) else 400


def _refuse(route: Route, call: Call, status: int, message: str) -> Response:
    if route.page:
        return page_routes.refusal(call, status, message)
    return reply({"error": message}, status)
