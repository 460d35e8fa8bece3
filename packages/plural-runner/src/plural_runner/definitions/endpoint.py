"""Where a model is served, and with which key and settings it is called."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from plural.protocol import identity
from plural.protocol.errors import FieldError
from plural_runner.definitions import values

# A provider's usual key goes to that provider only.
_USUAL_SECRETS = {"api.openai.com": "OPENAI_API_KEY", "openrouter.ai": "OPENROUTER_API_KEY"}
# Some servers ignore one of these that is text, and would sample otherwise than was asked.
NUMERIC_SAMPLING = (
    *("temperature", "top_p", "top_k", "seed", "max_tokens", "max_completion_tokens"),
    *("frequency_penalty", "presence_penalty"),
)
_NOT_SAMPLING = ("model", "messages", "tools", "tool_choice", "stream", "n", "api_key")


def base_url(url: str, *, keyed: bool, field: str = "endpoint") -> str:
    """Return the address that `/chat/completions` follows. Errors never repeat the URL."""
    if not isinstance(url, str) or not re.match(r"https?://", url) or re.search("[?#]", url):
        problem = "must be a whole address with no query, such as https://api.openai.com/v1."
        raise FieldError(problem, (field,))
    identity.check_url(url.replace("http://", "https://", 1), field)
    if keyed and url.startswith("http://") and not identity.is_local_url(url):
        raise FieldError("must use https, since a key is sent to it.", (field,))
    return url.rstrip("/").removesuffix("/chat/completions")


def secret_name(endpoint: str, api_key: str | None) -> str | None:
    """Name the secret that holds the endpoint's key, if it takes one."""
    if api_key is None:
        return _USUAL_SECRETS.get(urlsplit(base_url(endpoint, keyed=False)).hostname or "")
    # Capitals only: some keys would pass for a name, and then be shown in messages.
    if not isinstance(api_key, str) or not re.fullmatch(r"[A-Z][A-Z0-9_]{0,127}", api_key):
        problem = "must be a secret's name in capitals, such as OPENAI_API_KEY, never its value."
        raise FieldError(problem, ("api_key",))
    return identity.check_secret_name(api_key, "api_key")


def sampling(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check fields that are sent with every request as they stand, such as `temperature`."""
    settings = values.plain(given or {}, "sampling")
    if not isinstance(settings, dict):
        raise FieldError("must be a mapping, such as {temperature: 0}.", ("sampling",))
    for name in _NOT_SAMPLING:
        if name in settings:
            raise FieldError("isn't a sampling setting. Remove it.", ("sampling", name))
    for name in NUMERIC_SAMPLING:
        if type(settings.get(name, 0)) not in (int, float):
            raise FieldError("must be a number such as 0.2, without quotes.", ("sampling", name))
    return dict(sorted(settings.items()))
