"""How a model call fails. No message holds the provider's key.

ModelError
├── OutageError         no usable reply, for a reason that may pass
│   └── SilenceError    none in time, though the provider may be working on it, and charging
└── RefusedError        the provider won't take this request, or this key
    └── OversizeError   it took the request, and charged, but the reply is too large to read
"""

import re
from typing import Any

from plural.protocol import jsontext

_TOO_LONG = re.compile(r"context[ _](length|size|window)|(prompt|input|string) is too long", re.I)
# Some providers answer 400 for these.
_THE_ACCOUNT = re.compile(r"api[ _]key|credit|billing|quota|budget\D{0,10}exceeded", re.I)
# What may stand between a provider's own words and those that it quotes: an escape, or a mark.
_BREAK = re.compile(r"\\(?:u....|x..|.)|[^a-z_ ]")


class ModelError(Exception):
    """*status* is the provider's, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class OutageError(ModelError):
    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message, status)
        self.retry_after = retry_after


class SilenceError(OutageError):
    pass


class RefusedError(ModelError):
    """*said* holds the provider's `message`, `type`, `code` and `param`, where it gave them.

    Attributes:
        asked: What someone else put in the request, if the caller passed it on. A provider may
            quote that, and then the words are no sign of the cause.
    """

    def __init__(self, message: str, status: int, said: dict[str, str]) -> None:
        super().__init__(message, status)
        self.said = said
        self.asked: dict[str, Any] = {}

    def mentions(self, word: str) -> bool:
        return any(word in text for text in self.said.values())

    def blames(self, field: str) -> bool:
        """Say whether the provider objects to *field*, which wasn't asked for."""
        if "param" in self.said:
            return self.said["param"] == field
        # Followed by its value, it is part of a quoted request.
        named = re.compile(rf"""{re.escape(field)}(?!\\?["']: ?[0-9{{])""")
        return any(map(named.search, self.said.values())) and not self._was_asked(field)

    @property
    def is_about_the_request(self) -> bool:
        """Otherwise the key, the account or the address is at fault, and any request would be."""
        # First, since the provider's message may only be quoting the request.
        names_a_field = "param" in self.said or self.said.get("code") == "model_not_found"
        if names_a_field and self.status in (400, 404, 422):
            return True
        if any(map(self._speaks_of_the_account, self.said.values())):
            return False
        return self.status in (400, 413, 422) or (self.status == 404 and self.mentions("model"))

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or any(map(_TOO_LONG.search, self.said.values()))

    def _speaks_of_the_account(self, text: str) -> bool:
        """The whole clause counts, since a bank's agent writes "credit" in every request."""
        text = text.lower()
        # A model's name is the one thing that providers repeat with no mark around it.
        if _THE_ACCOUNT.search(model := str(self.asked.get("model", "")).lower()):
            text = text.replace(model, ".")
        if not (found := _THE_ACCOUNT.search(text)):
            return False
        before, after = (
            _BREAK.split(text[: found.start()])[-1],
            _BREAK.split(text[found.end() :])[0],
        )
        return not self._was_asked(f"{before}{found[0]}{after}".strip())

    def _was_asked(self, words: str) -> bool:
        return words.encode() in jsontext.dumps(self.asked).lower()


class OversizeError(RefusedError):
    def __init__(self, limit: int) -> None:
        message = f"The reply is over {limit:,} bytes. Ask for less."
        super().__init__(message, 400, {"message": message})
