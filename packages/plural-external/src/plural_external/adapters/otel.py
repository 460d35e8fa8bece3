"""Trace any framework that emits OpenTelemetry spans."""

import functools
import weakref
from typing import Any, cast

from plural.protocol.errors import InputError
from plural_external.adapters import otel_attributes
from plural_external.adapters.visit import Visit, check_config, finders, logger
from plural_external.tracing import messages, values
from plural_external.tracing.run import current_run
from plural_external.tracing.tracer import Tracer

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import (
        ReadableSpan,
        Span,
        SpanLimits,
        SpanProcessor,
        TracerProvider,
    )
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON
except ModuleNotFoundError as error:
    # Instrumentations depend on the API alone, so the SDK is often what is missing.
    error.msg += ". Plural reads spans through the SDK: pip install opentelemetry-sdk"
    raise


def instrument(tracer: Tracer | None = None, *, provider: TracerProvider | None = None) -> None:
    """Record each root span that has a model or tool span under it as one run.

    Adds a span processor to *provider*, or to the global one, which it installs if there is none.
    The global provider can be set only once, so set up your own first. Calling this again only
    changes *tracer*.
    """
    check_config(tracer)
    if provider is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # The default sampler obeys a caller's `traceparent`, and the default limit of 128
        # attributes cuts off a long conversation.
        limits = SpanLimits(max_span_attributes=1_000_000)
        trace.set_tracer_provider(TracerProvider(sampler=ALWAYS_ON, span_limits=limits))
    chosen: Any = provider or trace.get_tracer_provider()
    if not hasattr(chosen, "add_span_processor"):
        raise InputError(
            f"The tracer provider, a {type(chosen).__name__}, takes no span processors. "
            "Use the TracerProvider of opentelemetry-sdk."
        )
    if chosen not in _processors:
        _processors[chosen] = _Processor()
        chosen.add_span_processor(_processors[chosen])
    _processors[chosen].tracer = tracer


# A span's id and start time, since ids repeat in a process that seeds `random`.
_Key = tuple[int, int | None]


class _Tree(Visit):
    def __init__(self, tracer: Tracer | None, root: _Key) -> None:
        super().__init__("otel", tracer)
        self.root = root
        self.known: otel_attributes.Known = {}


class _Processor(SpanProcessor):
    """Every open span holds its tree's visit, since a child can outlive its root."""

    tracer: Tracer | None = None

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        key, parent = (span.get_span_context().span_id, span.start_time), span.parent
        visit = _visit_of(parent) if parent and not parent.is_remote else None
        # A thread may carry the parent span and not the current run, but a new run comes first.
        if not (visit and current_run() in (None, visit.current) and visit.hold()):
            visit = _Tree(self.tracer, key)
        _spans[key[0]] = _started[key] = span
        _visits[span] = visit

    def on_end(self, span: ReadableSpan) -> None:
        # This is a copy of the span that `on_start` saw.
        key = (span.context.span_id if span.context else 0, span.start_time)
        if (original := _started.get(key)) is None:
            return
        visit = _visits[original]
        try:
            error = _error_of(span)
            if key == visit.root:
                visit.error = error
            _record(span, visit, error)
        finally:
            visit.release()


def _record(span: ReadableSpan, visit: _Tree, error: str | None) -> None:
    # The SDK's own mapping raises and catches an error for every key that it lacks.
    attributes = cast(Any, span.attributes).copy() if span.attributes else {}
    kind = otel_attributes.kind_of(attributes)
    if kind is None or not visit.run.is_recording:
        return
    seen: dict[str, Any] = {
        "error": error,
        "started": span.start_time and span.start_time / 1e9,
        # Two instrumentations of one client each report the same call.
        "witness": ("otel", span.instrumentation_scope and span.instrumentation_scope.name),
    }
    if kind == "tool":
        visit.run.tool(**otel_attributes.tool_call(attributes, span.name), **seen)
        return
    is_cut = span.dropped_attributes > 0
    call = otel_attributes.model_call(attributes, visit.known, is_cut=is_cut)
    if is_cut:
        _warn_cut()
    visit.run.llm(**call, **seen)
    if call["output"]:
        visit.guess = messages.answer_in(messages.read(values.copy(call["output"]), "agent"))


def _error_of(span: ReadableSpan) -> str | None:
    if span.status.status_code is not trace.StatusCode.ERROR:
        return None
    kind = (span.attributes or {}).get("error.type")
    return span.status.description or str(kind or "The span ended in error.")


@functools.cache
def _warn_cut() -> None:
    logger.warning(
        "OpenTelemetry dropped attributes of a model call, so its trace may lack some. "
        "Raise the limit, as with OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=100000."
    )


def _visit_of(context: trace.SpanContext | None) -> _Tree | None:
    span = _spans.get(context.span_id) if context else None
    return _visits.get(span) if span else None


# All weak, so that a span that never ends leaves nothing behind.
_processors: weakref.WeakKeyDictionary[Any, _Processor] = weakref.WeakKeyDictionary()
_spans: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
_started: weakref.WeakValueDictionary[_Key, Span] = weakref.WeakValueDictionary()
_visits: weakref.WeakKeyDictionary[Span, _Tree] = weakref.WeakKeyDictionary()

finders["otel"] = lambda: _visit_of(trace.get_current_span().get_span_context())
