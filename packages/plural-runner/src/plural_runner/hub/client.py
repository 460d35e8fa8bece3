"""The runner's side of the hub's API."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self

import aiohttp

from plural import outgoing
from plural.protocol import identity, jsontext
from plural.protocol.errors import InputError, PluralError
from plural.protocol.hub import DEFAULT_URL, KEY_VARIABLE, URL_VARIABLE
from plural.protocol.messages import refusal_reason
from plural.protocol.text import REDACTED
from plural_runner.definitions.root import project_root
from plural_runner.hub.refusals import RefusalError
from plural_runner.project.secrets import Secrets


class HubDownError(PluralError):
    """The hub gave no answer, or one that says to try again."""


class Client:
    """Calls the hub at `PLURAL_API_URL` with `PLURAL_API_KEY`, exported or a project's secret."""

    def __init__(self) -> None:
        chosen = os.environ.get(URL_VARIABLE, "").strip() or DEFAULT_URL
        self.url = identity.check_url(chosen, URL_VARIABLE).rstrip("/")
        self._key = (Secrets(project_root()).get(KEY_VARIABLE) or "").strip()
        if not self._key:
            raise InputError(
                f"{KEY_VARIABLE} isn't set, and the hub at {self.url} needs a key.\n"
                f"Export it, or run: plural secret set {KEY_VARIABLE}\n"
                "Whoever runs the hub makes one with: plural hub key create --role owner"
            )
        if not re.fullmatch(r"[!-~]+", self._key):
            raise InputError(f"{KEY_VARIABLE} holds more than an API key. Copy the key again.")

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(total=300, sock_connect=10, sock_read=120),
            proxy=outgoing.proxy_for(self.url),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        query: Mapping[str, str | list[str]] | None = None,
    ) -> Any:
        """Return the reply's JSON.

        Raises:
            RefusalError: Sending the same again would be refused again.
            HubDownError: It may work later.
        """
        try:
            async with self._session.request(
                method, self.url + path, data=body, params=query, allow_redirects=False
            ) as response:
                status, data = response.status, await response.read()
        except outgoing.failures() as failure:
            raise HubDownError(
                f"Can't reach the hub at {self.url}: {outgoing.describe(failure)}. "
                f"Check {URL_VARIABLE}."
            ) from None
        if status < 300:
            try:
                return jsontext.loads(data)
            except InputError:
                problem = f"{self.url} doesn't answer like a hub. Check {URL_VARIABLE}."
                raise RefusalError(status, problem) from None
        # A proxy's error page may repeat the request's headers.
        reason = refusal_reason(data.replace(self._key.encode(), REDACTED.encode()))
        said = f"The hub at {self.url} answered {status}{': ' if reason else '.'}{reason}"
        if status in (408, 429) or status >= 500:
            raise HubDownError(said)
        raise RefusalError(status, said + f" Check {KEY_VARIABLE}." * (status in (401, 403)))
