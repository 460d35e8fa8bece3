"""How a model call fails. No message holds the provider's key.

ModelError
├── OutageError         no usable reply, for a reason that may pass
│   └── SilenceError    none in time, though the provider may be working on it, and charging
└── RefusedError        the provider won't take this request, or this key
    └── OversizeError   it took the request, and charged, but the reply is too large to read
"""

import re

_TOO_LONG = re.compile(r"context[ _](length|size|window)|(prompt|input|string) is too long", re.I)
# Some providers answer 400 for these.
_THE_ACCOUNT = re.compile(r"api[ _]key|credit|billing|quota|budget\D{0,10}exceeded", re.I)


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
    """*said* holds the provider's own `message`, `type`, `code` and `param`, where it gave them."""

    def __init__(self, message: str, status: int, said: dict[str, str]) -> None:
        super().__init__(message, status)
        self.said = said

    def mentions(self, word: str) -> bool:
        return any(word in text for text in self.said.values())

    @property
    def is_about_the_request(self) -> bool:
        """Otherwise the key, the account or the address is at fault, and any request would be."""
        # First, since the provider's message may only be quoting the request.
        names_a_field = "param" in self.said or self.said.get("code") == "model_not_found"
        if names_a_field and self.status in (400, 404, 422):
            return True
        if any(map(_THE_ACCOUNT.search, self.said.values())):
            return False
        return self.status in (400, 413, 422) or (self.status == 404 and self.mentions("model"))

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or any(map(_TOO_LONG.search, self.said.values()))


class OversizeError(RefusedError):
    def __init__(self, limit: int) -> None:
        message = f"The reply is over {limit:,} bytes. Ask for less."
        super().__init__(message, 400, {"message": message})
