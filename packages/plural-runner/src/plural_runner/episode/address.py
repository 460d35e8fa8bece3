"""The address at which a Job serves its episodes."""

import asyncio
import contextlib
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

from plural.protocol import identity
from plural.protocol.errors import FieldError, InputError
from plural.protocol.messages import Urls
from plural_runner import serving
from plural_runner.episode.desk import Desk


@frozen(kw_only=True)
class AddressOptions:
    listen: str | None = None
    public_url: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_self_signed: bool = False

    @property
    def chosen(self) -> bool:
        """Someone has arranged for a service elsewhere to reach this Job."""
        return bool(self.listen or self.public_url)


class Address:
    """Checks its options when made, and takes the port in `open`."""

    def __init__(self, options: AddressOptions) -> None:
        self.options = options
        self._listen = serving.Listen.parse(options.listen or "127.0.0.1:0")
        self._tls = serving.tls_context(options.tls_cert, options.tls_key)
        self.certificate: str | None = None
        self._base = _checked_public_url(options.public_url)
        if options.tls_self_signed:
            if self._tls:
                raise InputError("Use either --tls-self-signed or --tls-cert, not both.")
            from plural_runner.episode.certificate import self_signed

            host = urlsplit(self._base).hostname or self._listen.host
            self._tls, self.certificate = self_signed(host)
        if not self._listen.is_loopback and not self._tls:
            raise InputError(
                f"The Job won't listen on {options.listen} without TLS, since tokens would cross "
                "the network in the clear.\nAdd --tls-cert and --tls-key, or --tls-self-signed."
            )
        if self._listen.is_wildcard and not self._base:
            raise InputError(
                f"A service can't be told to call {options.listen}. "
                "Add --public-url with the address that it should use."
            )
        self._started, self._stop = asyncio.Event(), asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    def open(self, desk: Desk) -> None:
        """Listen now, but load the server only at the first connection: many Jobs get none."""
        self._listener = self._listen.bind()
        self._base = self._base or self._listen.url(self._listener, tls=self._tls is not None)
        asyncio.get_running_loop().add_reader(self._listener, self._start, desk)

    def _start(self, desk: Desk) -> None:
        from plural_runner.episode.http import application

        asyncio.get_running_loop().remove_reader(self._listener)
        self._started.set()
        self._serving = asyncio.create_task(
            serving.serve(application(desk), self._listener, self._tls, self._stop, grace_seconds=1)
        )

    async def watch(self) -> None:
        """Raise if the server fails. The Job must then stop, or its agents would score zeros."""
        await self._started.wait()
        if self._serving:
            await asyncio.shield(self._serving)

    async def close(self) -> None:
        if self._serving is None:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
        else:
            self._stop.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._serving, 3)

    def urls(self, episode_id: str) -> Urls:
        at = f"{self._base}/episodes/{episode_id}"
        return Urls(
            actions=f"{at}/actions",
            files=f"{at}/files",
            trace=f"{at}/trace",
            finish=f"{at}/finish",
            mcp=f"{at}/mcp",
        )


def _checked_public_url(url: str | None) -> str:
    if not url:
        return ""
    if "?" in identity.check_url(url, "--public-url") or "#" in url:
        raise FieldError("can't have a query or a fragment. Remove it.", ("--public-url",))
    return url.rstrip("/")
