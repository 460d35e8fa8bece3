"""The OpenTelemetry adapter on spans made by hand, which any release of the SDK can run."""

import json
import threading

import pytest
from opentelemetry import context
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from plural.external import otel
from tests.support.frameworks import long_history
from tests.support.tracing import episode_run, said, text, tool_uses, valid


def chat(question, answer, **more):
    """The attributes of a model's span in the GenAI conventions."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([genai("user", question)]),
        "gen_ai.output.messages": json.dumps([genai("assistant", answer)]),
        **more,
    }


def genai(role, words):
    return {"role": role, "parts": [{"type": "text", "content": words}]}


def test_messages_cut_by_a_length_limit_cannot_smuggle_out_a_system_prompt(collector):
    tracer = collector.tracer(capture={"system_prompt": False})
    provider = TracerProvider(span_limits=SpanLimits(max_attribute_length=90))
    otel.instrument(tracer, provider=provider)
    history = json.dumps([genai("system", "Private. " * 20)])
    attributes = chat("", "Hi.", **{"gen_ai.input.messages": history})
    provider.get_tracer("app").start_span("chat", attributes=attributes).end()
    assert "Private" not in text(collector.only(tracer))


def test_older_openllmetry_attributes_are_read_in_numeric_order(collector, tracer, span):
    attributes = {
        f"gen_ai.prompt.{number}.{key}": value
        for number, message in reversed(list(enumerate(long_history(11))))
        for key, value in message.items()
    }
    attributes |= {
        "llm.request.type": "chat",
        "gen_ai.completion.0.tool_calls.0.name": "lookup",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"order": "A"}',
        "gen_ai.usage.prompt_tokens": 7,
    }
    with span("openai.chat", attributes=attributes):
        pass
    trace = collector.only(tracer)
    assert [words for _, words in said(trace)] == [*(f"turn {n}" for n in range(11)), ""]
    assert tool_uses(trace) == [("lookup", {"order": "A"}, None)]
    assert trace["final_metrics"]["total_prompt_tokens"] == 7


def test_message_that_changes_between_calls_is_read_anew(collector, tracer, span):
    with span("request"):
        for question in ("One?", "Two?"):
            attributes = {
                "openinference.span.kind": "LLM",
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": question,
                "llm.output_messages.0.message.content": question.upper(),
            }
            with span("chat", attributes=attributes):
                pass
    assert [words for _, words in said(collector.only(tracer))] == ["One?", "ONE?", "Two?", "TWO?"]


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "lookup",
            "gen_ai.tool.call.arguments": '{"order": "A"}',
            "gen_ai.tool.call.result": "shipped",
        },
        {
            "openinference.span.kind": "TOOL",
            "tool.name": "lookup",
            "input.value": '{"order": "A"}',
            "output.value": "shipped",
        },
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": "lookup",
            "traceloop.entity.input": '{"args": [], "kwargs": {"order": "A"}}',
            "traceloop.entity.output": "shipped",
        },
    ],
)
def test_tool_span_is_read_in_each_dialect(collector, tracer, span, attributes):
    with span("request"), span("tool", attributes=attributes):
        pass
    assert tool_uses(collector.only(tracer)) == [("lookup", {"order": "A"}, "shipped")]


def test_tree_with_no_model_or_tool_span_is_no_run(collector, provider, span):
    tracer = collector.tracer(flush="interval:0.001")
    otel.instrument(tracer, provider=provider)
    embedding = {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e"}
    with span("GET /health"), span("embed", attributes=embedding):
        pass
    with span("chat", attributes=chat("Hi.", "Hello.")):
        pass
    assert said(collector.only(tracer)) == [("user", "Hi."), ("agent", "Hello.")]
    assert len({trace["trajectory_id"] for trace in collector.traces}) == 1


def test_span_keeps_its_episode_on_a_thread_that_has_only_its_parent(collector, tracer, span):
    def call(parent):
        with span("chat", parent, attributes=chat("Do the task.", "Done.")):
            pass

    with span("POST /plural"), episode_run(tracer).activate() as run, span("work"):
        thread = threading.Thread(target=call, args=[context.get_current()])
        thread.start()
        thread.join()
    assert said(valid(run.document())) == [("user", "Do the task."), ("agent", "Done.")]
    assert collector.finished(tracer) == []
