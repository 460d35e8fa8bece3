"""Register an Agent with a hub, and check that a Job could use it."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from attrs import asdict, frozen

from plural import outgoing
from plural.protocol import codec, jsontext, messages, signing
from plural.protocol.errors import InputError, PluralError
from plural.protocol.hub import AGENTS_PATH, Registered, Registration
from plural.protocol.text import one_line
from plural_external import config, http
from plural_external.config import Config
from plural_external.hubclient import Hub, Response, UnreachableError, fetch
from plural_external.verify import signing_keys

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


@frozen
class Check:
    name: str
    ok: bool
    detail: str


def register(settings: Config) -> Registered:
    body = codec.encode(_registration(settings))
    return _registered(settings, _ask(settings, "PUT", body))


def check() -> Iterator[Check]:
    """Make every check that can be made, whatever the earlier ones found."""
    try:
        path = config.locate()
        settings = config.load(path)
    except InputError as error:
        yield Check("config", False, str(error))
        return
    yield Check("config", True, f"{path} loads.")
    checks: dict[str, Callable[[Config], str]] = {
        "api_key": _check_key,
        "registration": _check_registration,
        "ping": _check_ping,
        "traces": _check_traces,
    }
    for name, make in checks.items():
        try:
            yield Check(name, True, make(settings))
        except PluralError as error:
            yield Check(name, False, str(error))


def _check_key(settings: Config) -> str:
    settings.plural.key()
    return f"{settings.plural.api_key} is set."


def _check_registration(settings: Config) -> str:
    name, ours = settings.agent.name, asdict(_registration(settings))
    response = _ask(settings, "GET")
    if response.status == 404:
        raise PluralError(f"{name} isn't registered. Run: plural external register")
    found = _registered(settings, response)
    if changed := [field for field, value in asdict(found.latest).items() if value != ours[field]]:
        raise PluralError(
            f"{name} is registered with another {' and '.join(changed)}. "
            "Run: plural external register"
        )
    return f"{name} is registered in {one_line(found.project)}, as {one_line(found.revision)}."


def _check_ping(settings: Config) -> str:
    url, keys = _required(settings, "url"), signing_keys(None)
    body = codec.encode(messages.Ping())

    def ping(keys: list[bytes]) -> Response:
        headers = signing.sign(body, keys, now=time.time())
        try:
            return http.submit(fetch("POST", url, body, headers, settings.agent.ca_bundle)).result()
        except UnreachableError as error:
            fix = "Start the service, or correct agent.url or agent.ca_bundle."
            raise PluralError(f"Can't reach {url}: {error}. {fix}") from None

    if not (response := ping(keys)).ok:
        same_key = f"Give it the same {signing.SERVICE_KEY_VARIABLE} as this command."
        fix = same_key if response.status == 401 else "Check agent.url."
        raise PluralError(f"{url} answered a signed ping with {response}. {fix}")
    if ping(signing.parse_keys(signing.new_key(), source="A new key")).ok:
        raise PluralError(
            f"{url} also accepts a ping with a wrong signature. Use serve.app or verify_request."
        )
    return f"{url} answers a signed ping."


def _check_traces(settings: Config) -> str:
    tracing = settings.tracing
    if not tracing.enabled:
        return "Tracing is off, so Jobs will find no trace of an episode."
    if not tracing.production:
        return "Production runs aren't traced. An episode's trace goes to its Job."
    share = "" if tracing.sample_rate == 1 else f", for {tracing.sample_rate * 100:g}% of runs"
    return f"Production traces go to {settings.plural.url()}{share}."


def _registration(settings: Config) -> Registration:
    bundle = settings.agent.ca_bundle
    return Registration(
        url=_required(settings, "url"),
        model=_required(settings, "model"),
        version=_required(settings, "version"),
        signing_key=settings.agent.secret_name,
        ca_bundle=_certificates(bundle) if bundle else None,
    )


def _required(settings: Config, field: str) -> str:
    value: str | None = getattr(settings.agent, field)
    if value is None:
        raise InputError(f"agent.{field} isn't set. Add it to {config.locate()}.")
    return value


def _certificates(bundle: str) -> str:
    """Only the certificates are sent, since a PEM file often holds a private key as well."""
    outgoing.trusting(bundle)
    found = _CERTIFICATE.findall(Path(bundle).read_bytes().replace(b"\r", b""))
    if not found:
        raise InputError(f"The CA bundle {bundle} holds no PEM certificate. Name a PEM file.")
    return b"\n".join([*found, b""]).decode()


def _ask(settings: Config, method: str, body: bytes | None = None) -> Response:
    hub = Hub(settings.plural, settings.plural.key())
    try:
        return http.submit(hub.call(method, f"{AGENTS_PATH}/{settings.agent.name}", body)).result()
    except UnreachableError as error:
        raise PluralError(
            f"Can't reach the hub at {hub.url}: {error}. Check plural.api_url or PLURAL_API_URL."
        ) from None


def _registered(settings: Config, response: Response) -> Registered:
    url = settings.plural.url()
    if not response.ok:
        fix = f" Check {settings.plural.api_key}." if response.status in (401, 403) else ""
        raise PluralError(f"The hub at {url} answered {response}.{fix}")
    try:
        return codec.structure(jsontext.loads(response.body), Registered, ignore_unknown=True)
    except InputError:
        raise PluralError(f"{url} doesn't answer like a hub. Check plural.api_url.") from None
