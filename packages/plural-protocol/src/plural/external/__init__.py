"""The agent's half of Plural: take episodes from Jobs, and trace runs.

These names come from `plural-external`.
"""

from typing import TYPE_CHECKING

__all__ = [
    "AsyncEpisode",
    "Episode",
    "EpisodeClosedError",
    "EpisodeError",
    "JobUnreachableError",
    "ReplayStore",
    "Run",
    "SignatureError",
    "ToolCall",
    "Tracer",
    "tracer",
    "verify_request",
]

if TYPE_CHECKING:
    from plural.protocol.errors import SignatureError
    from plural_external.episode.api import AsyncEpisode, Episode
    from plural_external.episode.errors import (
        EpisodeClosedError,
        EpisodeError,
        JobUnreachableError,
    )
    from plural_external.replay import ReplayStore
    from plural_external.tracing.run import Run, ToolCall
    from plural_external.tracing.tracer import Tracer, tracer
    from plural_external.verify import verify_request
else:
    _HOMES = {
        "AsyncEpisode": "plural_external.episode.api",
        "Episode": "plural_external.episode.api",
        "EpisodeClosedError": "plural_external.episode.errors",
        "EpisodeError": "plural_external.episode.errors",
        "JobUnreachableError": "plural_external.episode.errors",
        "ReplayStore": "plural_external.replay",
        "Run": "plural_external.tracing.run",
        "SignatureError": "plural.protocol.errors",
        "ToolCall": "plural_external.tracing.run",
        "Tracer": "plural_external.tracing.tracer",
        "tracer": "plural_external.tracing.tracer",
        "verify_request": "plural_external.verify",
    }

    def __getattr__(name):
        from plural._halves import load

        return load(globals(), _HOMES, name)
