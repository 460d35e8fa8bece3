"""What `plural-agent.yaml` holds, and the environment variables that override it.

Every mistake stops start-up: a setting that was ignored could let content out.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attrs import Factory, evolve, frozen

from plural.protocol import hub, identity, limits, signing
from plural.protocol.errors import FieldError, InputError
from plural.protocol.text import one_line, suggest
from plural_external.tracing.schedule import Schedule

FILE_NAME = "plural-agent.yaml"
PATH_VARIABLE = "PLURAL_AGENT_CONFIG"
VERSION_VARIABLE = "PLURAL_AGENT_VERSION"
# Room for the fields that every trace carries.
MIN_TRACE_BYTES = 1000


@frozen(kw_only=True)
class AgentConfig:
    name: str
    version: str | None = None
    model: str | None = None
    url: str | None = None
    signing_key: str | None = None
    ca_bundle: str | None = None

    def __attrs_post_init__(self) -> None:
        identity.check_name(self.name)
        for field in ("version", "model"):
            label = getattr(self, field)
            if label is not None and not (label.strip() and label.isprintable()):
                raise FieldError("must be one line of text.", (field,))
        if self.url is not None:
            identity.check_url(self.url)
        if self.signing_key is not None:
            identity.check_secret_name(self.signing_key)

    @property
    def secret_name(self) -> str:
        return self.signing_key or identity.default_secret_name(self.name)


@frozen(kw_only=True)
class HubConfig:
    api_key: str = hub.KEY_VARIABLE
    project: str | None = None
    api_url: str | None = None

    def __attrs_post_init__(self) -> None:
        # Errors name this variable, so a pasted key must not pass for one.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,127}", self.api_key):
            problem = f"must name a variable in capitals, such as {hub.KEY_VARIABLE}, never a key."
            raise FieldError(problem, ("api_key",))
        if self.api_url is not None:
            identity.check_url(self.api_url, "api_url")

    def url(self) -> str:
        chosen = self.api_url or os.environ.get(hub.URL_VARIABLE, "").strip() or hub.DEFAULT_URL
        return identity.check_url(chosen, hub.URL_VARIABLE).rstrip("/")

    def key(self, otherwise: str = "") -> str:
        key = os.environ.get(self.api_key, "").strip()
        if not key:
            raise InputError(
                f"{self.api_key} isn't set. Export your Plural API key in it{otherwise}."
            )
        if not re.fullmatch(r"[!-~]+", key):
            raise InputError(f"{self.api_key} holds more than an API key. Copy the key again.")
        return key


@frozen(kw_only=True)
class Capture:
    messages: bool = True
    system_prompt: bool = True
    reasoning: bool = True
    tool_arguments: bool = True
    tool_results: bool = True
    usage: bool = True
    metadata: bool = True


@frozen(kw_only=True)
class TracingConfig:
    enabled: bool = True
    production: bool = True
    sample_rate: float = 1.0
    flush: str = "end"
    capture: Capture = Capture()
    redact: list[str] = Factory(list)
    max_trace_bytes: int = 4_000_000
    tags: dict[str, str] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.sample_rate <= 1:
            raise FieldError("must be from 0 to 1, such as 0.1 for a tenth.", ("sample_rate",))
        Schedule.parse(self.flush)
        if not MIN_TRACE_BYTES <= self.max_trace_bytes <= limits.TRACE_BYTES:
            problem = f"must be from {MIN_TRACE_BYTES} to {limits.TRACE_BYTES}."
            raise FieldError(problem, ("max_trace_bytes",))
        for index, pattern in enumerate(self.redact):
            if problem := _pattern_problem(pattern):
                raise FieldError(problem, ("redact", index))


# Curly quotes, and the notations of Python and JavaScript.
_WRAPPED = re.compile(
    r"""
      [\u2018\u201c] (?! \[\^ | \.[*+] ) .* [\u2019\u201d]
    | r (['"]) .* \1
    | / (?: \^ | \\b ) .* / [gim]* | / [^/]* \\ [^/]* / [gim]+
    """,
    re.VERBOSE,
)


def _pattern_problem(pattern: str) -> str:
    """Never repeat *pattern*, which may spell out the very text to hide."""
    if "\b" in pattern:
        return r"has \b in double quotes, where YAML reads it as a backspace. Use single quotes."
    if pattern.endswith("\n") and "(?x)" not in pattern:
        return "ends in a line break, as a | or > block does. Put it on one line, in single quotes."
    if _WRAPPED.fullmatch(pattern):
        return "has marks around it that would count too. Remove them, or put ( ) around it all."
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"isn't a regular expression ({error}). Put \\ before a sign that means itself."
    return "" if pattern else "is empty. Write a regular expression, or remove it."


@frozen(kw_only=True)
class Config:
    agent: AgentConfig
    plural: HubConfig = HubConfig()
    tracing: TracingConfig = TracingConfig()

    @property
    def traces_production(self) -> bool:
        return self.tracing.enabled and self.tracing.production

    def secrets(self) -> list[str]:
        """Return the keys that this process holds, in each form that could reach a trace."""
        names = (self.plural.api_key, hub.KEY_VARIABLE, signing.SERVICE_KEY_VARIABLE)
        keys = " ".join(os.environ.get(name, "") for name in (*names, self.agent.secret_name))
        bare = [key.removeprefix(signing.KEY_PREFIX) for key in keys.split()]
        return list(filter(None, [*keys.split(), *bare, *(key.rstrip("=") for key in bare)]))


def find() -> Path | None:
    """Return the config file in effect. One named by the environment must exist."""
    if named := os.environ.get(PATH_VARIABLE):
        return Path(named)
    path = Path(FILE_NAME)
    if path.exists() or path.is_symlink():
        return path
    for near_miss in ("plural-agent.yml", "plural_agent.yaml", f"{FILE_NAME}.txt"):
        if Path(near_miss).exists():
            raise InputError(f"Plural doesn't read {near_miss}. Rename it to {FILE_NAME}.")
    return None


def locate() -> Path:
    if path := find():
        return path
    raise InputError(
        f"There is no {FILE_NAME} in {Path.cwd()}, and {PATH_VARIABLE} isn't set.\n"
        "Write one with: plural external init NAME"
    )


def load(path: str | os.PathLike[str] | None = None) -> Config:
    """Read the config file and apply the environment's overrides."""
    from plural.protocol import yamlfile

    file = Path(path) if path else locate()
    document = yamlfile.read(file)
    _drop_empty(document.value, "plural", "tracing")
    if isinstance(document.value, dict):
        _drop_empty(document.value.get("tracing"), "capture", "redact", "tags")
    config = document.structure(Config)
    for place in document.run_on:
        if place[:2] == ("tracing", "redact"):
            raise document.fault(place, "runs on into the next line. Line up each item's dash.")
    if bundle := config.agent.ca_bundle:
        beside = file.parent / Path(bundle).expanduser()
        config = evolve(config, agent=evolve(config.agent, ca_bundle=str(beside)))
    return _overridden(config)


def _drop_empty(section: Any, *names: str) -> None:
    """A heading whose lines are all commented out reads as null."""
    for name in names:
        if isinstance(section, dict) and section.get(name, ...) is None:
            del section[name]


def without_file() -> Config:
    """Trace episodes only, and keep the vendor's prompts and reasoning from the Job's owner."""
    tracing = TracingConfig(production=False, capture=Capture(system_prompt=False, reasoning=False))
    config = _overridden(Config(agent=AgentConfig(name="agent"), tracing=tracing))
    if config.traces_production:
        raise InputError(
            f"PLURAL_TRACE_PRODUCTION needs a {FILE_NAME}, which names the Agent.\n"
            "Write one with: plural external init NAME"
        )
    return config


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise FieldError("must be true or false.")
    return text.lower() in ("true", "1", "yes", "on")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise FieldError("must be a number, such as 0.1.") from None


_OVERRIDES: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "PLURAL_TRACE_ENABLED": ("tracing", "enabled", _flag),
    "PLURAL_TRACE_PRODUCTION": ("tracing", "production", _flag),
    "PLURAL_TRACE_SAMPLE_RATE": ("tracing", "sample_rate", _number),
    "PLURAL_TRACE_FLUSH": ("tracing", "flush", str),
    VERSION_VARIABLE: ("agent", "version", str),
}


def _overridden(config: Config) -> Config:
    for name in os.environ:
        if name.startswith("PLURAL_TRAC") and name not in _OVERRIDES:
            raise InputError(f"{one_line(name)} isn't a setting. {suggest(name, _OVERRIDES)}")
    for name, (section, field, read) in _OVERRIDES.items():
        if text := os.environ.get(name, "").strip():
            try:
                changed = evolve(getattr(config, section), **{field: read(text)})
            except FieldError as error:
                raise FieldError(error.problem, (name,), "The environment") from None
            config = evolve(config, **{section: changed})
    return config
