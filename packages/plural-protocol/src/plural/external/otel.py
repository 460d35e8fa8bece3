"""Trace any framework that emits OpenTelemetry spans. Needs `opentelemetry-sdk`."""

from typing import TYPE_CHECKING

__all__ = ["instrument"]

if TYPE_CHECKING:
    from plural_external.adapters.otel import instrument
else:
    _HOMES = {
        "instrument": "plural_external.adapters.otel",
    }

    def __getattr__(name):
        from plural._halves import load

        return load(globals(), _HOMES, name)
