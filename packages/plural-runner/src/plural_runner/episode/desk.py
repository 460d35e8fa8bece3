"""Take an agent's request, whichever door it came through, to the episode that its token opens."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from plural.protocol import jsontext, limits
from plural.protocol.errors import InputError, NotJSONError, TooLargeError
from plural.protocol.messages import Finish, refusal
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError, dead_token
from plural_runner.episode.tokens import token_hash

# For each kind of request, what its body is called and how large it may be.
BODIES = {
    "act": ("The action", limits.ACTION_BYTES),
    "trace": ("The trace", limits.TRACE_BYTES),
    "finish": ("The answer", limits.ANSWER_BYTES),
    "mcp": ("The request", limits.ACTION_BYTES),
}
_FINISHES_REMEMBERED = 10_000


class Request(NamedTuple):
    op: str
    token: str
    # The episode that the URL names, where there is a URL.
    episode_id: str | None = None
    name: str = ""
    key: str | None = None
    headers: Mapping[str, str] = {}


class Reply(NamedTuple):
    status: int
    body: bytes = b"{}"


class AlreadyFinishedError(Exception):
    """The request is a resent finish: the token is dead, but the reply is still 200."""


def refused(error: RefusalError | InputError | AlreadyFinishedError) -> Reply:
    if isinstance(error, AlreadyFinishedError):
        return Reply(200)
    if isinstance(error, RefusalError):
        return Reply(error.status, refusal(str(error)))
    status = {TooLargeError: 413, NotJSONError: 400}.get(type(error), 422)
    return Reply(status, refusal(str(error)))


REFUSALS = (RefusalError, InputError, AlreadyFinishedError)


class Desk:
    def __init__(self) -> None:
        self._episodes: dict[str, LiveEpisode] = {}
        self._finish_keys: OrderedDict[str, str] = OrderedDict()

    def add(self, token_sha256: str, episode: LiveEpisode) -> None:
        self._episodes[token_sha256] = episode

    def remove(self, token_sha256: str) -> None:
        if key := self._episodes.pop(token_sha256).finish_key:
            self._finish_keys[token_sha256] = key
            if len(self._finish_keys) > _FINISHES_REMEMBERED:
                self._finish_keys.popitem(last=False)

    def admit(self, request: Request) -> LiveEpisode:
        """Check the token. Doors call this before they read a body."""
        digest = token_hash(request.token)
        episode = self._episodes.get(digest)
        if episode is None or not episode.is_live or request.episode_id not in (None, episode.id):
            finish_key = episode.finish_key if episode else self._finish_keys.get(digest)
            if request.op == "finish" and request.key and request.key == finish_key:
                raise AlreadyFinishedError
            raise dead_token()
        episode.contact()
        if request.key and len(request.key) > limits.IDEMPOTENCY_KEY_CHARS:
            most = limits.IDEMPOTENCY_KEY_CHARS
            raise RefusalError(400, f"An idempotency key may have up to {most} characters.")
        return episode


async def answer(episode: LiveEpisode, request: Request, body: bytes) -> Reply:
    """Carry out a request that was admitted. *body* may be cut short once it is over its limit."""
    if request.op == "mcp":
        from plural_runner.episode import mcp

        return Reply(*await mcp.answer(episode, body, request.headers))
    what, limit = BODIES[request.op]
    try:
        value = episode.mask.parse(body or b"{}", what=what, limit=limit)
    except InputError as error:
        if request.op == "act":
            episode.rules.turn_away(request.name)
        elif request.op == "trace":
            episode.trace_fault = str(error)
        raise
    if request.op == "act":
        observation, _, done = await episode.act(request.name, value, request.key)
        return Reply(200, jsontext.dumps({"observation": observation, "done": done}))
    if request.op == "trace":
        episode.trace(value)
    else:
        await episode.finish(Finish.from_body(value), request.key)
    return Reply(200)
