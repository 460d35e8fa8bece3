"""Exchange a key for a session cookie.

A form counts only if the browser says that it came from this site, and it holds the token that
belongs to the cookie. The sign-in page sets a cookie that opens nothing, for its own form's sake.
"""

import hmac
import re
from urllib.parse import parse_qsl, urlsplit

from starlette.responses import RedirectResponse, Response

from plural_runner.hub.pages.visit import cookie, cookie_name, form_token, page
from plural_runner.hub.refusals import RefusalError
from plural_runner.hub.routing import Call
from plural_runner.hub.store import keys

PATH = "/sign-in"
_FORM_BYTES = 16 * 1024


async def identify(call: Call) -> keys.Key:
    if key := await call.database.read(keys.find_session, cookie(call)):
        return key
    raise RefusalError(401, "Sign in first.")


def check_origin(call: Call) -> None:
    headers = call.request.headers
    ours = (headers.get("host"), urlsplit(call.hub.settings.public_url or "").netloc)
    if site := headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] in filter(None, ours)
    if not is_ours:
        raise RefusalError(403, "That form came from another site, so it was ignored.")


async def show(call: Call) -> Response:
    """On a shared hub a link can't sign in: it would leave the key in a proxy's log."""
    if call.hub.settings.local_name and call.query("key"):
        return await _exchange(call, call.query("key"), "/")
    return _form_page(call, call.query("next"))


async def submit(call: Call) -> Response:
    form = await _form(call)
    return await _exchange(call, form.get("key", "").strip(), form.get("next", ""))


async def sign_out(call: Call) -> Response:
    await _form(call)
    await call.database.write(keys.close_session, cookie(call))
    return _with_cookie(call, RedirectResponse(PATH, 303), keys.new_secret())


async def _form(call: Call) -> dict[str, str]:
    form = dict(parse_qsl((await call.body(_FORM_BYTES)).decode(errors="replace")))
    given, expected = form.get("token", "").encode(), form_token(cookie(call)).encode()
    if not (cookie(call) and hmac.compare_digest(given, expected)):
        raise RefusalError(403, "That form has expired, or cookies are off. Load it again.")
    return form


async def _exchange(call: Call, secret: str, destination: str) -> Response:
    key = await call.database.read(keys.find, secret)
    if key is None:
        return _form_page(call, destination, refused=True)
    session = await call.database.write(keys.open_session, key)
    on_this_hub = re.fullmatch(r"/(?![/\\])[!-~]*", destination)
    return _with_cookie(call, RedirectResponse(destination if on_this_hub else "/", 303), session)


def _form_page(call: Call, destination: str, *, refused: bool = False) -> Response:
    value = cookie(call) or keys.new_secret()
    fields = {"form_token": form_token(value), "destination": destination, "refused": refused}
    response = page(call, "sign_in.html", 401 if refused else 200, **fields)
    return response if cookie(call) else _with_cookie(call, response, value)


def _with_cookie(call: Call, response: Response, value: str) -> Response:
    secure = call.hub.settings.is_https
    response.set_cookie(
        cookie_name(call), value, keys.SESSION_SECONDS, secure=secure, httponly=True, samesite="lax"
    )
    return response
