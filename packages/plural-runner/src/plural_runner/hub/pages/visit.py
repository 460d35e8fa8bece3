"""What every page's handler shares: its frame, its pager, and running on a thread."""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from sqlalchemy import Connection
from starlette.responses import HTMLResponse, Response

from plural_runner.hub.pages.rendering import Pager, render
from plural_runner.hub.routing import Call, Handler
from plural_runner.hub.store import keys


def cookie_name(call: Call) -> str:
    """Browsers share cookies between the ports of a host, and each may have its own hub."""
    port = call.request.headers.get("host", "").rpartition(":")[2]
    name = f"plural-session-{port}" if port.isascii() and port.isdigit() else "plural-session"
    return f"__Host-{name}" if call.hub.settings.is_https else name


def cookie(call: Call) -> str:
    return call.request.cookies.get(cookie_name(call), "")


def form_token(cookie_value: str) -> str:
    """Only a page that was served to the cookie's holder can know it."""
    return keys.hashed(f"form {cookie_value}")


def here(call: Call, **changes: Any) -> str:
    """Return this page's address, with some parameters changed."""
    kept = [pair for pair in call.request.query_params.multi_items() if pair[0] not in changes]
    query = urlencode([pair for pair in (*kept, *changes.items()) if pair[1]])
    return quote(call.request.scope["path"]) + (f"?{query}" if query else "")


def page(call: Call, template: str, status: int = 200, **values: Any) -> Response:
    frame = {
        "key": call.caller,
        "local_name": call.hub.settings.local_name,
        "form_token": form_token(cookie(call)),
        "section": call.request.scope["path"].split("/")[1],
        "here": functools.partial(here, call),
        "query": call.query,
        "linked": True,
    }
    return HTMLResponse(render(template, **{**frame, **values}), status)


def download(document: bytes, name: str) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(name, safe='')}.json"}
    return Response(document, headers=headers, media_type="application/json")


def reading(handler: Callable[[Connection, Call], Response]) -> Handler:
    """Query and render on one of the database's threads."""
    return lambda call: call.database.read(handler, call)


def asked_page(call: Call, size: int, total: int) -> Pager:
    return Pager(min(call.count("page", 1), max(1, -(-total // size))), size, total)
