"""What an episode's calls raise, arranged by what callers catch.

PluralError
└── EpisodeError              the Job refused the call, such as one for an unknown file
    ├── EpisodeClosedError    it came after the end, or is an action after `done`
    └── JobUnreachableError   no reply came, so it may or may not have happened
"""

from plural.protocol.errors import PluralError


class EpisodeError(PluralError):
    """`status` is the Job's HTTP status, or 0 if it gave none."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class EpisodeClosedError(EpisodeError):
    pass


class JobUnreachableError(EpisodeError):
    pass
