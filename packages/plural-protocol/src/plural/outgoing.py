"""What both halves decide before an outgoing request, and say after one fails. It sends none."""

import functools
import ssl
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from plural.protocol.errors import InputError
from plural.protocol.identity import is_local_url
from plural.protocol.text import one_line

if TYPE_CHECKING:
    import aiohttp

_is_local = functools.lru_cache(maxsize=256)(is_local_url)


def proxy_for(url: str) -> str | None:
    """Honour `HTTPS_PROXY` and `NO_PROXY`. aiohttp's `trust_env` would also send ~/.netrc."""
    # By origin, since every episode has paths of its own.
    if _is_local("/".join(url.split("/", 3)[:3])):
        return None
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.lru_cache(maxsize=16)
def trusting(ca_bundle: str) -> ssl.SSLContext:
    """Trust the authorities in the file *ca_bundle*, beside the system's."""
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_bundle)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(
            f"Can't use the CA bundle {ca_bundle}: {cause}. Name a PEM file."
        ) from None
    return context


def refusing_redirects() -> "aiohttp.TraceConfig":
    """A WebSocket upgrade has no option against redirects, so its session stops at the first."""
    import aiohttp

    async def refuse(_: object, __: object, redirect: aiohttp.TraceRequestRedirectParams) -> None:
        response = redirect.response
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)

    hooks = aiohttp.TraceConfig()
    hooks.on_request_redirect.append(refuse)
    return hooks


def failures() -> tuple[type[Exception], ...]:
    """What a request raises when it gets no whole reply."""
    import aiohttp

    return (aiohttp.ClientError, OSError)


def describe(failure: BaseException) -> str:
    """Say why a request failed. aiohttp's own text can hold a proxy's password."""
    import aiohttp

    if isinstance(failure, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {failure.status}"
    if isinstance(failure, aiohttp.ClientResponseError):
        return "the reply isn't HTTP"
    if isinstance(failure, aiohttp.InvalidURL):
        return "the address, or the proxy's, isn't valid"
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        reason = str(getattr(failure.certificate_error, "verify_message", "")).rstrip(".")
        return f"its certificate isn't trusted: {reason}"
    if isinstance(failure, aiohttp.ClientSSLError):
        return "it doesn't speak TLS on that port"
    if isinstance(failure, aiohttp.ClientProxyConnectionError):
        return "the proxy can't be reached"
    if isinstance(failure, aiohttp.ClientConnectorDNSError):
        return "its host name isn't known"
    if isinstance(getattr(failure, "os_error", None), ConnectionRefusedError):
        return "nothing listens there"
    if isinstance(failure, TimeoutError):
        return "it timed out"
    return one_line(str(failure)) or type(failure).__name__


def seconds_until(retry_after: str | None) -> float:
    """Read `Retry-After`, which is a number of seconds or an HTTP date."""
    import email.utils

    try:
        return max(0, float(retry_after or 0))
    except ValueError:
        date = email.utils.parsedate_tz(retry_after)
        return max(0, email.utils.mktime_tz(date) - time.time()) if date else 0
