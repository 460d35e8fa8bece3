"""The messages of `plural-episode-v1`. Receivers ignore fields that they don't know."""

from typing import Any, Literal

from attrs import Factory, field, frozen

from plural.protocol import codec, jsontext, limits
from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import one_line

PROTOCOL: Literal["plural-episode-v1"] = "plural-episode-v1"
IDEMPOTENCY_HEADER = "Idempotency-Key"
# A service may name its release on any reply, so that a Job notices when it scores another one.
VERSION_HEADER = "Plural-Agent-Version"


@frozen(kw_only=True)
class Ping:
    protocol: Literal["plural-episode-v1"] = PROTOCOL
    type: Literal["ping"] = "ping"


@frozen(kw_only=True)
class TaskBrief:
    """All that an agent learns of a Task."""

    name: str
    instructions: str
    info: dict[str, Any] = Factory(dict)


@frozen(kw_only=True)
class ActionSpec:
    name: str
    description: str = ""
    parameters: dict[str, Any] = Factory(dict)


@frozen(kw_only=True)
class Urls:
    """Where the episode is served. On the channel the Job has no address and sends none."""

    actions: str = ""
    files: str = ""
    trace: str = ""
    finish: str = ""
    mcp: str = ""


@frozen(kw_only=True)
class Gateway:
    url: str
    key: str = field(repr=False)


@frozen(kw_only=True)
class EpisodeStart:
    protocol: Literal["plural-episode-v1"] = PROTOCOL
    type: Literal["episode.start"] = "episode.start"
    episode_id: str
    task: TaskBrief
    observation: Any = None
    actions: list[ActionSpec] = Factory(list)
    files: list[str] = Factory(list)
    urls: Urls = Urls()
    token: str = field(repr=False)
    deadline: str
    max_turns: int
    gateway: Gateway | None = None
    # In PEM: the one certificate to trust at `urls`, when the Job made its own.
    certificate: str | None = field(default=None, repr=False)


Message = Ping | EpisodeStart


@frozen(kw_only=True)
class ActionReply:
    observation: Any
    done: bool


@frozen
class Finish:
    """An answer, or the reason for giving up."""

    response: Any = None
    error: str | None = None

    def encode(self) -> bytes:
        gave_up = self.error is not None
        return jsontext.dumps({"error": self.error} if gave_up else {"response": self.response})

    @classmethod
    def from_body(cls, body: Any) -> "Finish":
        """A null `response` is an answer, unless it stands beside an `error`."""
        if isinstance(body, dict):
            response, error = body.get("response"), body.get("error")
            if response is None and isinstance(error, str):
                return cls(error=error)
            if "response" in body and not error:
                return cls(response)
        raise FieldError('must be either {"response": ANSWER} or {"error": "why"}.', ("body",))


def refusal(reason: str) -> bytes:
    return jsontext.dumps({"error": reason})


def refusal_reason(body: bytes) -> str:
    """Return what a reply that isn't 2xx says, fit for one line of a message."""
    try:
        said = jsontext.loads(body)
    except InputError:
        return one_line(body[:1000].decode(errors="replace"), 300)
    if isinstance(said, dict):
        said = said.get("error") or said.get("detail") or ""
    return one_line(jsontext.as_text(said), 300)


def decode(body: bytes) -> Message:
    """Read a request from a Job. Check its signature first."""
    # The start wraps values that are themselves allowed the full depth.
    fields = jsontext.parse(
        body, what="The request", limit=limits.START_BYTES, nesting=2 * limits.NESTING
    )
    if not isinstance(fields, dict) or fields.get("protocol") != PROTOCOL:
        raise InputError(f'The request isn\'t "{PROTOCOL}". Use matching releases of Plural.')
    if fields.get("type") == "ping":
        return Ping()
    if "type" not in fields:
        raise FieldError("is missing. Add it.", ("type",), "The request")
    return codec.structure(fields, EpisodeStart, place="The request", ignore_unknown=True)
