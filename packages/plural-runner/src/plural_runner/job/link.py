"""How a start reaches an Agent, and what its reply means."""

from typing import NamedTuple, Protocol

from plural.outgoing import seconds_until
from plural.protocol.messages import EpisodeStart, Urls, refusal_reason
from plural_runner.episode.live import LiveEpisode


class StartReply(NamedTuple):
    status: int
    body: bytes = b""
    retry_after: str | None = None
    # The release that the service says it is.
    version: str | None = None
    location: str | None = None

    @property
    def accepted(self) -> bool:
        return 200 <= self.status < 300

    @property
    def passing(self) -> bool:
        """It says nothing of the request itself, which is worth another try."""
        return self.status >= 500 or self.status in (408, 429)


class NotAcceptedError(Exception):
    """The Agent didn't take the request.

    Attributes:
        passing: It is worth another try.
        for_all: The cause would meet any request, not only this one.
        busy_seconds: For a 429, how long the service asked us to wait.
    """

    def __init__(
        self, reason: str, *, passing: bool, for_all: bool, busy_seconds: float | None = None
    ) -> None:
        super().__init__(reason)
        self.passing, self.for_all, self.busy_seconds = passing, for_all, busy_seconds


class Link(Protocol):
    """The way to one Agent."""

    @property
    def certificate(self) -> str | None:
        """The certificate that the Agent is to trust at `urls`."""

    async def prepare(self, *, needs_address: bool) -> None:
        """Get ready for one start, before its clock runs. Raises `NotAcceptedError`."""

    def urls(self, episode_id: str) -> Urls: ...

    async def start(self, episode: LiveEpisode, message: EpisodeStart) -> StartReply:
        """Return an accepting reply, or raise `NotAcceptedError`."""

    async def ping(self) -> StartReply:
        """Return an accepting reply, or raise `NotAcceptedError`."""

    @property
    def may_be_walled_off(self) -> bool:
        """Whether a firewall could keep the Agent's requests from this Job."""

    async def close(self) -> None: ...


def not_accepted(reply: StartReply, *, url: str, secret: str) -> NotAcceptedError:
    """Explain a reply that isn't 2xx. Mask the message before it is shown or stored."""
    status, said = reply.status, refusal_reason(reply.body)
    answered = f"{url} answered {status}" + (f' ("{said}")' if said else "")
    if status == 429:
        wait = seconds_until(reply.retry_after)
        return NotAcceptedError(f"{answered}.", passing=True, for_all=False, busy_seconds=wait)
    if reply.passing:
        return NotAcceptedError(f"{answered}. Check the service's log.", passing=True, for_all=True)
    if 300 <= status < 400:
        target = refusal_reason((reply.location or "elsewhere").encode(errors="replace"))
        fix = (
            f"It redirects to {target}, and a Job follows no redirect. "
            "Put the final address in external.url; mind the trailing slash."
        )
    elif status in (401, 403):
        fix = (
            f"Check that the secret {secret} here and PLURAL_SIGNING_KEY there are the same key, "
            "and that both clocks are right."
        )
    elif status == 400 and url.startswith("http:") and b"HTTPS" in reply.body:
        fix = "That port speaks TLS. Start external.url with https://."
    elif status in (404, 405):
        fix = "Check the path in external.url: it must take a POST."
    else:
        fix = f"If that is how it refuses a signature, check the secret {secret}." * (status == 400)
        return NotAcceptedError(f"{answered}. {fix}".rstrip(), passing=False, for_all=False)
    return NotAcceptedError(f"{answered}. {fix}", passing=False, for_all=True)
