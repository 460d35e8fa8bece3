"""The templates, and what they may call. Whatever they print is escaped."""

import functools
import hashlib
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2

from plural.protocol import atif, jsontext
from plural.protocol.identity import shown_url
from plural.protocol.text import counted, printable, shorten
from plural_runner.hub.incoming import SHORT_ID_CHARS
from plural_runner.hub.pages import charts
from plural_runner.results import wording

STATIC = Path(__file__).with_name("static")


class Pager(NamedTuple):
    number: int
    size: int
    total: int

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.number * self.size, self.total)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def address(*segments: str, **query: Any) -> str:
    """Build an address on this hub out of any text. Empty parameters are left out."""
    path = "/" + "/".join(quote(segment, safe="") for segment in segments)
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


@functools.cache
def _static(name: str) -> str:
    """The address changes with the file, so a browser may keep it for good."""
    return address("static", name, v=hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8])


def _as_text(value: Any) -> str:
    """Spread JSON over lines only where one would be long."""
    text = jsontext.as_text(value)
    if isinstance(value, str) or not 80 < len(text) < 100_000:
        return text
    return jsontext.dumps(value, indent=True).decode()


def _when(moment: float | str) -> str:
    try:
        at = (
            datetime.fromisoformat(moment)
            if isinstance(moment, str)
            else datetime.fromtimestamp(moment, UTC)
        )
        return f"{at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError):
        return str(moment)


def _ago(moment: float | str) -> str:
    at = datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment
    age = time.time() - at
    if age > 14 * 86400:
        return _when(at)[:10]
    for unit, seconds in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if age >= seconds:
            return f"{counted(int(age // seconds), unit)} ago"
    return "just now"


def _shown(value: Any) -> Any:
    """Spell out characters that would reorder or hide the text around them."""
    if type(value) is str and not value.isprintable():
        return printable(value.replace("\r\n", "\n"))
    return value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    figures = (wording.score, wording.percent, wording.interval, wording.seconds, wording.dollars)
    environment.filters.update(
        {
            function.__name__: function
            for function in (*figures, counted, shorten, shown_url, atif.text_of, atif.error_of)
        },
        as_text=_as_text,
        when=_when,
        ago=_ago,
        number=lambda value: wording.NOTHING if value is None else f"{value:,}",
        words=lambda code: code.replace("_", " ").capitalize(),
        short_id=lambda text: text[:SHORT_ID_CHARS] if len(text) > 20 else text,
    )
    environment.globals.update(address=address, static=_static, charts=charts)
    return environment


def warm_up() -> None:
    """Compile every template, so that no visitor waits for it."""
    for name in _environment().list_templates():
        _environment().get_template(name)
