"""Older instrumentations, which can't be installed beside the current ones."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.frameworks import assert_two_lookups, two_lookups
from tests.support.openai_stub import openai_stub
from tests.support.tracing import said

pytestmark = pytest.mark.system

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SPANS = {CAPTURE: "span_only", "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
AGENT = """
import importlib, json, sys
from openai import OpenAI
from opentelemetry import trace
from plural.external import otel, tracer
from tests.support.frameworks import chat_loop

otel.instrument()
importlib.import_module(sys.argv[1]).OpenAIInstrumentor().instrument()
with trace.get_tracer("app").start_as_current_span("request"):
    chat_loop(OpenAI(), "A", **json.loads(sys.argv[2]))
assert tracer().flush(60)
"""


@pytest.fixture
def traced(collector, monkeypatch, pytestconfig):
    def run(module, settings=(), **options):
        Path("plural-agent.yaml").write_text("agent: {name: bot}")
        with openai_stub(two_lookups) as stub:
            for name, value in {**collector.env, **stub.env, **dict(settings)}.items():
                monkeypatch.setenv(name, value)
            monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
            name = f"opentelemetry.instrumentation.{module}"
            subprocess.run([sys.executable, "-c", AGENT, name, json.dumps(options)], check=True)
        [trace] = collector.traces
        return trace

    return run


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("module", "settings"), [("openai", {}), ("openai_v2", SPANS)], ids=["openllmetry", "official"]
)
def test_root_span_becomes_one_trace(traced, module, settings, stream):
    assert_two_lookups(traced(module, settings, stream=stream))


def test_openllmetry_s_long_conversation_keeps_its_order_and_its_end(traced):
    history = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(80)]
    words = [message for _, message in said(traced("openai", history=history))]
    assert words[1:] == [*(f"turn {n}" for n in range(80)), "A", "Looking.", "Both of A shipped."]


def test_official_content_sent_as_log_records_is_unseen_but_steps_and_tokens_are_kept(traced):
    trace = traced("openai_v2", {CAPTURE: "true"})
    assert said(trace) == [("agent", "")] * 2
    assert trace["final_metrics"]["total_prompt_tokens"] == 200
