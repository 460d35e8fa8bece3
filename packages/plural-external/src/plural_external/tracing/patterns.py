"""Find what a `redact` pattern matches.

A pattern means what `re` takes it to mean. The `regex` package searches wherever the two agree: it
is often ten times as quick, and it can let go of the interpreter's lock.
"""

import functools
import re

Span = tuple[int, int]

# Past this length, an everyday pattern such as one for email addresses can take seconds.
_LONG_TEXT = 2000
# To `regex` these start a POSIX class or a fuzzy match; to `re` they are plain signs.
_OTHER_SYNTAX = re.compile(r"\[:[^\]]*:\]|(?<!\\)(?:\\\\)*\{[\d\s<=]*[deis]")
# Only `re` counts these as white space.
_SEPARATORS = "\x1c\x1d\x1e\x1f"


class Pattern:
    def __init__(self, source: str) -> None:
        import regex

        self.source = source
        self._exact = re.compile(source)
        self._quick = None if _OTHER_SYNTAX.search(source) else regex.compile(source)
        self._separators = _SEPARATORS if r"\s" in source.lower() else ""

    def spans(self, text: str) -> list[Span]:
        agree = text.isascii()
        for separator in self._separators:
            agree = agree and separator not in text
        if self._quick and len(text) > _LONG_TEXT:
            readings = {text} if agree else {text, text.translate(_as_re_reads())}
            found = (m for one in readings for m in self._quick.finditer(one, concurrent=True))
            return [match.span() for match in found if match[0]]
        # The last argument keeps the lock, which costs more to hand over than this search takes.
        if self._quick and agree and not self._quick.search(text, None, None, False):
            return []
        return [match.span() for match in self._exact.finditer(text) if match[0]]


@functools.cache
def _as_re_reads() -> dict[int, str]:
    """Stand-ins for the characters that the two class differently, such as an emoji's selector."""
    import regex

    # The other planes hold only ideographs, or nothing.
    characters = "".join(map(chr, [*range(0x20000), *range(0xE0000, 0xE1000)]))
    words, more = (set(module.findall(r"\w", characters)) for module in (re, regex))
    return str.maketrans(
        dict.fromkeys(more - words, "\ufffd")
        | dict.fromkeys(words - more, "\u3005")
        | dict.fromkeys(_SEPARATORS, "\v")
    )
