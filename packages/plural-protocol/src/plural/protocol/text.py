"""Wording that both halves use in what they print."""

import re
from collections.abc import Iterable

REDACTED = "[REDACTED]"
# Starts every episode token and gateway key, so that one can be masked without being known.
TOKEN_PREFIX = "plural_ep_"

# Controls other than newline and tab, direction overrides, and lone surrogates.
_UNPRINTABLE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return re.sub(_UNPRINTABLE, lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int = 200) -> str:
    """Make someone else's *text* fit inside one line of ours."""
    return printable(shorten(" ".join(text[: width * 4].split()), width))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known name, or else lists a few."""
    import difflib

    names = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(wrong[:100].casefold(), names, n=1):
        return f'Did you mean "{names[close[0]]}"?'
    if not names:
        return "There are none."
    listed = list(names.values())
    return f"Choose from: {', '.join(listed[:20])}{', …' if len(listed) > 20 else '.'}"
