"""The errors that Plural raises on purpose, arranged by what callers catch.

PluralError
├── InputError          a file, setting or body needs fixing
│   ├── TooLargeError   it is over a stated limit
│   ├── NotJSONError    it can't be read, or written, as JSON
│   └── FieldError      one value in it is wrong
└── SignatureError      a request didn't come from a Job that holds the key
"""

FieldPath = tuple[str | int, ...]


class PluralError(Exception):
    """The message is complete: show it without a traceback."""


class InputError(PluralError, ValueError):
    """The message names the place, the cause and the fix."""


class TooLargeError(InputError):
    pass


class NotJSONError(InputError):
    pass


class FieldError(InputError):
    """The value at *path* is wrong. *problem* continues a sentence that starts with its name."""

    def __init__(self, problem: str, path: FieldPath = (), place: str = "") -> None:
        super().__init__(problem, path, place)
        self.problem, self.path, self.place = problem, path, place

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        field = "".join(steps).removeprefix(".") or "the value"
        return f"{self.place}{': ' if self.place else ''}{field} {self.problem}"


class SignatureError(PluralError):
    """Answer the request with 401."""
