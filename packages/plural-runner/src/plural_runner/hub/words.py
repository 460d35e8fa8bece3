"""The words that a search finds a trace by.

Text is split here and not by the database, so that both databases find the same traces, and so
that no query syntax can reach either.
"""

import hashlib
import re
from collections.abc import Iterable

# Together these keep a trace's words within PostgreSQL's 1 MB for one value.
MOST_WORDS = 5000
_WORD_CHARS = 40
_SEARCHED_CHARS = 500_000

# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,{_WORD_CHARS}}}|[{_UNSPACED}]")
# Not half of a surrogate pair, which is no text by itself.
_ESCAPE = re.compile(r"\\(?:[nrt]|u(?![dD][89a-fA-F])([0-9a-fA-F]{4}))")
_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))


def words_in(text: str) -> list[str]:
    pieces = dict.fromkeys(text[:_SEARCHED_CHARS].casefold().encode().translate(_SPACES).split())
    distinct = b" ".join(pieces).decode()
    # The pattern costs more than all the rest, and plain text is split already.
    if distinct.isascii() and max(map(len, pieces), default=0) <= _WORD_CHARS:
        return distinct.split()[:MOST_WORDS]
    return list(dict.fromkeys(_WORD.findall(distinct)))[:MOST_WORDS]


def unescaped(text: str) -> str:
    """Add the words that escapes hide, as in a tool's JSON. C:\\new is still found as written."""
    text = text[:_SEARCHED_CHARS]
    if "\\" not in text:
        return text
    return f"{text}\n{_ESCAPE.sub(lambda found: chr(int(found[1] or '20', 16)), text)}"


def labels(tags: Iterable[str], **fields: str | None) -> list[str]:
    """Make one word of each tag and field, so that it matches only itself, whole."""
    named = [*(("tag", tag) for tag in tags), *(pair for pair in fields.items() if pair[1])]
    return [hashlib.sha256(f"{name} {value}".encode()).hexdigest()[:24] for name, value in named]
