"""Record 100 traces of 20 model steps, and send them to the sink. The figures are CPU time.

A step has 10 messages of 200 characters, a reply and usage. No message repeats, so Plural gains
nothing from storing a history once. Plural masks its keys in all of it; OpenTelemetry masks none.
"""

import contextlib
import json
import random
import sys

from tests.benchmarks.workloads import common, tracers

TRACES, STEPS = 100, 20


def plural(**tracing):
    tracer = tracers.plural_tracer(**tracing)

    @contextlib.contextmanager
    def trace():
        with tracer.run() as run:
            yield lambda messages, output: run.llm(
                model="m",
                messages=messages,
                output=output,
                usage={"input_tokens": 812, "output_tokens": 64},
            )

    return trace, tracer.flush


def plural_with_a_pattern():
    return plural(redact=[r"\b\d{3}-\d{2}-\d{4}\b"])


def otel():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{common.url()}/v1/traces")))
    tracer = provider.get_tracer("benchmark")

    def step(messages, output):
        attributes = {
            "gen_ai.request.model": "m",
            "gen_ai.input.messages": json.dumps(messages),
            "gen_ai.output.messages": output,
            "gen_ai.usage.input_tokens": 812,
            "gen_ai.usage.output_tokens": 64,
        }
        tracer.start_span("llm", attributes=attributes).end()

    @contextlib.contextmanager
    def trace():
        with tracer.start_as_current_span("run"):
            yield step

    return trace, provider.force_flush


def model_calls():
    dice = random.Random(0)
    words = ["".join(dice.choices("abcdefghijklmnop", k=dice.randint(2, 9))) for _ in range(2000)]

    def text(opening=""):
        return (opening + " ".join(dice.choices(words, k=70)))[:200]

    return [
        (
            [{"role": role, "content": text()} for role in ["user", "assistant"] * 5],
            text(f"reply-{n}-"),
        )
        for n in range(TRACES * STEPS)
    ]


def main(trace, flush):
    calls = model_calls()

    def record():
        for first in range(0, len(calls), STEPS):
            with trace() as step:
                for call in calls[first : first + STEPS]:
                    step(*call)

    on_caller, in_all = tracers.cpu_seconds(record, flush, replies=len(calls))
    common.leave(
        {"µs in all": in_all / len(calls) * 1e6, "µs on the caller": on_caller / len(calls) * 1e6}
    )


if __name__ == "__main__":
    main(*globals()[sys.argv[1]]())
