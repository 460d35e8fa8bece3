import asyncio
import contextlib
import importlib
import random
import subprocess
import sys
from pathlib import Path

import agents
import pytest
from openai import AsyncOpenAI, BadRequestError, OpenAI
from openai.resources.chat import AsyncCompletions, Completions
from openai.resources.responses import AsyncResponses, Responses

from plural.external import openai_agents
from plural.external.langchain import PluralCallbackHandler
from tests.support.frameworks import (
    assert_two_lookups,
    chat_loop,
    chat_model,
    graph,
    long_history,
    responses_loop,
    sdk_agent,
    two_lookups,
)
from tests.support.openai_stub import MODEL, openai_stub, refuse, say
from tests.support.tracing import episode_run, facts, model_steps, said

INSTRUMENTATIONS = {
    "openllmetry": "opentelemetry.instrumentation.openai",
    "official": "opentelemetry.instrumentation.genai.openai",
    "openinference": "openinference.instrumentation.openai",
}
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
each_instrumentation = pytest.mark.parametrize("name", INSTRUMENTATIONS)


@pytest.fixture
def instrument(provider, monkeypatch):
    monkeypatch.setenv(CAPTURE, "span_only")
    # OpenLLMetry's `uninstrument` leaves its wrappers in place.
    for resource in (Completions, AsyncCompletions, Responses, AsyncResponses):
        for method in ("create", "parse", "retrieve", "cancel"):
            if method in vars(resource):
                monkeypatch.setattr(resource, method, vars(resource)[method])
    with contextlib.ExitStack() as stack:

        def start(name):
            instrumentor = importlib.import_module(INSTRUMENTATIONS[name]).OpenAIInstrumentor()
            instrumentor.instrument(tracer_provider=provider)
            stack.callback(instrumentor.uninstrument)

        yield start


def client(stub, kind=OpenAI):
    return kind(base_url=stub.url, api_key="stub", max_retries=0)


@each_instrumentation
@pytest.mark.parametrize("loop", [chat_loop, responses_loop])
@pytest.mark.parametrize("stream", [False, True])
def test_root_span_becomes_one_trace(collector, tracer, instrument, span, name, loop, stream):
    instrument(name)
    with openai_stub(two_lookups) as stub, span("request"):
        loop(client(stub), "A", stream=stream)
    trace = collector.only(tracer)
    assert_two_lookups(trace)
    assert {step["model_name"] for step in model_steps(trace)} == {MODEL}


@each_instrumentation
async def test_concurrent_async_roots_each_hold_their_own_steps(
    collector, tracer, instrument, span, name
):
    async def ask(question):
        with span("request"):
            messages = [{"role": "user", "content": question}]
            await asynchronous.chat.completions.create(model="m", messages=messages)

    instrument(name)
    count = 100 if name == "official" else 5
    with openai_stub(lambda request: say(f"Re: {request.question}")) as stub:
        asynchronous = client(stub, AsyncOpenAI)
        await asyncio.gather(*(ask(f"Q{n}") for n in range(count)))
    assert sorted(map(said, collector.finished(tracer))) == sorted(
        [("user", f"Q{n}"), ("agent", f"Re: Q{n}")] for n in range(count)
    )


@each_instrumentation
def test_root_span_that_ends_in_error_is_a_failed_run(collector, tracer, instrument, span, name):
    instrument(name)
    with openai_stub([refuse(400, "Too long.")] * 2) as stub:
        with pytest.raises(BadRequestError), span("request"):
            chat_loop(client(stub), "A")
        with span("request"), contextlib.suppress(BadRequestError):
            chat_loop(client(stub), "A")
    failed, handled = collector.finished(tracer)
    assert (facts(failed)["status"], facts(handled)["status"]) == ("failed", "completed")
    assert "Too long." in facts(failed)["error"]
    assert "error" in model_steps(handled)[0]["extra"]["plural"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("official", {CAPTURE: ""}),
        ("openllmetry", {"TRACELOOP_TRACE_CONTENT": "false"}),
        ("openinference", {f"OPENINFERENCE_HIDE_{x}": "true" for x in ("INPUTS", "OUTPUTS")}),
    ],
)
def test_instrumentation_that_hides_content_still_gives_steps_and_tokens(
    collector, tracer, instrument, span, monkeypatch, name, settings
):
    for variable, value in settings.items():
        monkeypatch.setenv(variable, value)
    instrument(name)
    with openai_stub(two_lookups) as stub, span("request"):
        chat_loop(client(stub), "A")
    trace = collector.only(tracer)
    assert said(trace) == [("agent", "")] * 2
    assert trace["final_metrics"]["total_prompt_tokens"] == 200


@pytest.mark.parametrize("turns", [56, 80])
def test_long_conversation_survives_the_limit_on_attributes(
    collector, tracer, instrument, span, turns
):
    instrument("openinference")
    with openai_stub(two_lookups) as stub, span("request"):
        chat_loop(client(stub), "A", history=long_history(turns))
    trace = collector.only(tracer)
    assert [words for _, words in said(trace)[1 : turns + 1]] == [f"turn {n}" for n in range(turns)]
    del trace["steps"][1 : turns + 1]
    for number, step in enumerate(trace["steps"], 1):
        step["step_id"] = number
    assert_two_lookups(trace)


def test_two_instrumentations_of_one_client_give_one_step_a_call(
    collector, tracer, instrument, span
):
    instrument("openinference")
    instrument("official")
    with openai_stub(two_lookups) as stub, span("request"):
        chat_loop(client(stub), "A")
    assert_two_lookups(collector.only(tracer))


@each_instrumentation
@pytest.mark.parametrize("under_a_span", [False, True])
async def test_langchain_and_opentelemetry_at_once_give_one_trace_and_one_step_a_call(
    collector, tracer, instrument, span, name, under_a_span
):
    instrument(name)
    config = {"callbacks": [PluralCallbackHandler(tracer)]}
    with openai_stub(two_lookups) as stub:
        agent = graph(stub, use_responses_api=under_a_span)
        with span("request") if under_a_span else contextlib.nullcontext():
            agent.invoke({"messages": [("user", "A")]}, config)
        with span("request") if under_a_span else contextlib.nullcontext():
            await agent.ainvoke({"messages": [("user", "B")]}, config)
    for question, trace in zip("AB", collector.finished(tracer), strict=True):
        assert_two_lookups(trace, question)


async def test_same_reply_twice_is_two_steps_under_two_adapters(
    collector, tracer, instrument, monkeypatch
):
    monkeypatch.setenv(CAPTURE, "")
    instrument("official")
    config = {"callbacks": [PluralCallbackHandler(tracer)]}
    with openai_stub(lambda request: say("Yes.")) as stub:
        await chat_model(stub).ainvoke("Sure?", config)
        with tracer.run():
            await chat_model(stub).abatch(["Sure?"] * 3, config)
    alone, voting = collector.finished(tracer)
    assert said(alone) == [("user", "Sure?"), ("agent", "Yes.")]
    assert said(voting) == [("user", "Sure?"), *[("agent", "Yes.")] * 3]
    assert voting["final_metrics"]["total_prompt_tokens"] == 300


@each_instrumentation
@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_agents_sdk_and_opentelemetry_at_once_give_one_trace_and_one_step_a_call(
    collector, tracer, instrument, name, api
):
    instrument(name)
    openai_agents.install(tracer, replace=True)
    agents.set_tracing_disabled(False)
    try:
        with openai_stub(two_lookups) as stub:
            await agents.Runner.run(sdk_agent(stub, api), "A")
    finally:
        agents.set_trace_processors([])
    assert_two_lookups(collector.only(tracer))


FASTAPI_SERVICE = """
from fastapi import BackgroundTasks, FastAPI
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from starlette.testclient import TestClient

from plural.external import otel, tracer
from tests.support.frameworks import chat_loop

otel.instrument()
otel.instrument()
OpenAIInstrumentor().instrument()
app = FastAPI()

@app.get("/health")
def health(): ...

@app.post("/ask")
def ask(background: BackgroundTasks):
    background.add_task(chat_loop, OpenAI(), "A")

with TestClient(app) as client:
    client.get("/health")
    client.post("/ask", headers={"traceparent": f"00-{'1' * 32}-{'1' * 16}-00"})
with trace.get_tracer("app").start_as_current_span("wide") as span:
    span.set_attributes({str(number): 1 for number in range(500)})
assert span.dropped_attributes == 0
assert tracer().flush(60)
"""


def test_installed_provider_traces_fastapi_s_background_task_and_no_health_check(
    collector, monkeypatch, pytestconfig
):
    Path("plural-agent.yaml").write_text("agent: {name: bot}")
    with openai_stub(two_lookups) as stub:
        for name, value in {**collector.env, **stub.env}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
        subprocess.run([sys.executable, "-c", FASTAPI_SERVICE], check=True)
    [trace] = collector.traces
    assert_two_lookups(trace)


def test_spans_keep_to_their_own_episode_though_seeding_repeats_their_ids(tracer, provider):
    def start(run, prompt):
        attributes = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": prompt}
        with run.activate():
            random.seed(0)
            return provider.get_tracer("test").start_span(
                "chat", attributes={"gen_ai.operation.name": "chat", **attributes}
            )

    runs, state = {name: episode_run(tracer) for name in ("FIRST", "SECOND")}, random.getstate()
    for span in [start(run, name) for name, run in runs.items()]:
        span.end()
    random.setstate(state)
    for name, run in runs.items():
        assert [each for each in runs if each.encode() in run.document()] == [name]
