import array
import asyncio
import datetime
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import StreamingResponse
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt
from openai import BadRequestError

from plural.external import tracer as file_tracer
from plural.external.langchain import PluralCallbackHandler
from plural.protocol.errors import InputError
from plural_external.tracing.answers import final_answer
from plural_external.tracing.tracer import episode_tracer
from tests.support.frameworks import assert_two_lookups, chat_model, graph, lookup, two_lookups
from tests.support.openai_stub import MODEL, Reply, call, openai_stub, refuse, say
from tests.support.serving import served
from tests.support.tracing import episode_run, facts, model_steps, said, text, tool_uses, valid


@pytest.fixture
def config(tracer):
    handler = PluralCallbackHandler(tracer)
    handler.raise_error = True
    yield {"callbacks": [handler]}
    assert not handler._nodes


def asking(question="A"):
    return {"messages": [("user", question)]}


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream", "astream"])
async def test_graph_becomes_one_trace(collector, tracer, config, how, responses):
    with openai_stub(two_lookups) as stub:
        start = getattr(graph(stub, use_responses_api=responses), how)
        if how == "invoke":
            start(asking(), config)
        elif how == "ainvoke":
            await start(asking(), config)
        elif how == "stream":
            list(start(asking(), config, stream_mode="messages"))
        else:
            [_ async for _ in start(asking(), config, stream_mode="messages")]
    assert bool(stub.requests[0].body.get("stream")) == how.endswith("stream")
    trace = collector.only(tracer)
    assert_two_lookups(trace)
    for step in model_steps(trace):
        assert (step["model_name"], step["metrics"]["cached_tokens"]) == (MODEL, 40)
        assert step["metrics"]["extra"]["latency_ms"] > 0


async def test_100_concurrent_runs_through_one_handler_each_hold_their_own_steps(
    collector, tracer, config
):
    with openai_stub(two_lookups) as stub, ThreadPoolExecutor(20) as pool:
        agent = graph(stub)
        threaded = pool.map(lambda n: agent.invoke(asking(f"Q{n}-"), config), range(20))
        await asyncio.gather(*(agent.ainvoke(asking(f"Q{n}-"), config) for n in range(20, 100)))
        list(threaded)
    traces = {said(trace)[0][1]: trace for trace in collector.finished(tracer)}
    assert len(collector.traces) == 100
    for number in range(100):
        assert_two_lookups(traces[f"Q{number}-"], f"Q{number}-")


def test_batch_is_one_run_for_each_input(collector, tracer, config):
    with openai_stub(lambda request: say(request.question.upper())) as stub:
        (chat_model(stub) | (lambda reply: {"answer": reply.text})).batch(["a", "b"], config)
    assert sorted(map(said, collector.finished(tracer))) == [
        [("user", letter), ("agent", letter.upper())] for letter in "ab"
    ]


def test_bare_model_or_tool_is_a_run_of_its_own(collector, tracer, config):
    with openai_stub([say("Hello.", reasoning="A greeting.")]) as stub:
        reply = chat_model(stub, use_responses_api=True).invoke("Hi.", config)
    FakeListLLM(responses=["Text."]).invoke("A prompt.", config)
    tool(lookup).invoke({"order": "A"}, config)
    chat, completion, used = collector.finished(tracer)
    assert said(chat) == [("user", "Hi."), ("agent", "Hello.")]
    assert chat["steps"][1]["reasoning_content"] == "A greeting."
    assert final_answer(reply) == facts(chat)["answer"] == "Hello."
    assert said(completion) == [("user", "A prompt."), ("agent", "Text.")]
    assert tool_uses(used) == [("lookup", {"order": "A"}, "A shipped")]


@pytest.mark.parametrize("key", ["output", "answer", "result"])
def test_chain_s_answer_is_its_output_answer_or_result(collector, tracer, config, key):
    chain = RunnableLambda(lambda given: {**given, key: "42"})
    chain.invoke({"question": "Why?", "notes": "private"}, config)
    assert said(collector.only(tracer)) == [("user", "Why?"), ("agent", "42")]


def test_state_gives_its_last_ai_message_or_its_structured_response():
    with openai_stub(two_lookups) as stub:
        state = graph(stub).invoke(asking())
        wrapped = graph(stub).invoke(asking(), version="v2")
    assert final_answer(state) == final_answer(wrapped) == "Both of A shipped."
    assert final_answer({**state, "structured_response": {"n": 2}}) == {"n": 2}
    assert final_answer({"reply": AIMessage("Hi.")}) == {"reply": "Hi."}


def test_model_error_fails_the_run_and_a_handled_tool_error_does_not(collector, tracer, config):
    script = [call("lookup", order="lost"), say("Sorry."), refuse(400, "Too long.")]
    with openai_stub(script) as stub:
        graph(stub).invoke(asking(), config)
        with pytest.raises(BadRequestError):
            graph(stub).invoke(asking(), config)
    recovered, failed = collector.finished(tracer)
    assert tool_uses(recovered) == [("lookup", {"order": "lost"}, "LookupError: no such order")]
    assert facts(recovered)["status"] == "completed"
    assert facts(failed)["status"] == "failed"
    assert "Too long." in facts(failed)["error"]
    assert model_steps(failed)[0]["model_name"] == "m"


def test_interrupt_is_not_a_failure_and_its_tool_counts_once(collector, tracer, config):
    def refund(order: str) -> str:
        """Refund an order."""
        return f"refunded, {interrupt('May I?')}"

    config = {**config, "configurable": {"thread_id": "1"}}
    with openai_stub([call("refund", order="A"), say("Refunded.")] * 2) as stub:
        agent = graph(stub, [refund], checkpointer=InMemorySaver())
        agent.invoke(asking(), config)
        agent.invoke(Command(resume="approved"), config)
        agent = graph(stub, [refund], checkpointer=InMemorySaver())
        with episode_run(tracer).activate() as episode:
            agent.invoke(asking(), config)
            agent.invoke(Command(resume="approved"), config)
    paused, resumed = collector.finished(tracer)
    assert [facts(trace)["status"] for trace in (paused, resumed)] == ["completed"] * 2
    assert "error" not in text(paused)
    for trace in (resumed, valid(episode.document())):
        assert tool_uses(trace) == [("refund", {"order": "A"}, "refunded, approved")]


def test_abandoned_stream_ends_its_run(collector, tracer, config):
    with openai_stub(two_lookups) as stub:
        stream = graph(stub).stream(asking(), config)
        next(stream)
        stream.close()
    assert facts(collector.only(tracer))["status"] == "completed"


async def test_cancelled_graph_is_a_failed_run(collector, tracer, config):
    waiting = asyncio.Event()

    async def wait() -> str:
        """Wait."""
        waiting.set()
        return await asyncio.Future()

    with openai_stub([call("wait")]) as stub:
        task = asyncio.create_task(graph(stub, [tool(wait)]).ainvoke(asking(), config))
        await waiting.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    assert facts(collector.only(tracer))["error"].startswith("CancelledError")


def test_injected_state_stays_out_and_a_command_gives_its_message(collector, tracer, config):
    def note(
        words: list[str],
        state: Annotated[dict, InjectedState],
        id: Annotated[str, InjectedToolCallId],
    ) -> Command:
        """Take a note."""
        words.append("changed")
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=id)]})

    with openai_stub([call("note", words=["a"]), say("Done.")]) as stub:
        graph(stub, [note]).invoke(asking(), config)
    assert tool_uses(collector.only(tracer)) == [("note", {"words": ["a"]}, "noted")]


async def test_handler_with_no_tracer_or_file_records_into_the_episode(collector):
    run = episode_run(episode_tracer(), "move", input="A")

    def move(by: int) -> str:
        """Move."""
        run.action("move", {"by": by}, "moved")
        return "moved"

    turns = [Reply(calls=[("move", {"by": by}, "same") for by in (1, "far")]), call("move", by=1)]
    with openai_stub([*turns, say("There.")]) as stub, run.activate():
        await graph(stub, [move]).ainvoke(asking(), {"callbacks": [PluralCallbackHandler()]})
    trace = valid(run.document())
    assert facts(trace)["status"] == "in_progress"
    assert tool_uses(trace) == [("move", {"by": 1}, "moved")] * 2
    assert said(trace)[:2] == [("user", "A"), ("system", "")]
    assert collector.paths == []


def test_handler_uses_the_config_file_and_stops_start_up_on_a_mistake(collector):
    Path("plural-agent.yaml").write_text("agent: {nam: bot}")
    with pytest.raises(InputError, match="line 1"):
        PluralCallbackHandler()
    settings = {"agent": {"name": "bot"}, "plural": {"api_url": collector.url}}
    Path("plural-agent.yaml").write_text(json.dumps(settings))
    tool(lookup).invoke({"order": "A"}, {"callbacks": [PluralCallbackHandler()]})
    assert collector.only(file_tracer())


def test_graph_inside_a_run_by_hand_joins_it(collector, tracer, config):
    with openai_stub(two_lookups) as stub, tracer.run("A") as run:
        graph(stub).invoke(asking(), config)
        run.metadata(after=True)
    trace = collector.only(tracer)
    assert_two_lookups(trace)
    assert facts(trace)["metadata"] == {"after": True}


def test_stream_with_no_usage_is_still_a_step(collector, tracer, config):
    with openai_stub([say("Hello.")]) as stub:
        list(chat_model(stub, stream_usage=False).stream("Hi.", config))
    trace = collector.only(tracer)
    assert said(trace) == [("user", "Hi."), ("agent", "Hello.")]
    assert trace["final_metrics"] == {"total_steps": 2}


def test_state_with_no_answer_in_it_stays_out_of_the_trace(collector, tracer, config):
    RunnableLambda(lambda state: state).invoke({"password": "private"}, config)
    assert "private" not in text(collector.only(tracer))


def test_call_recorded_by_hand_as_well_is_one_step(collector, tracer, config):
    with openai_stub([say("Hello.")]) as stub, tracer.run("Hi.") as run:
        reply = chat_model(stub).invoke("Hi.", config)
        run.llm(messages=[("user", "Hi.")], output=reply, usage=reply.usage_metadata)
    trace = collector.only(tracer)
    assert said(trace) == [("user", "Hi."), ("agent", "Hello.")]
    assert trace["final_metrics"]["total_prompt_tokens"] == 100


def test_capture_of_a_request_s_run_holds_in_its_stream_and_background_task(
    collector, tracer, config
):
    app, model = FastAPI(), FakeListLLM(responses=["PRIVATE reply"])

    @app.middleware("http")
    async def private_tenant(request, call_next):
        if request.url.path == "/generator":
            return await call_next(request)
        with tracer.run(capture={"messages": False}):
            return await call_next(request)

    @app.get("/background")
    def background(tasks: BackgroundTasks):
        tasks.add_task(model.invoke, "PRIVATE question", config)

    @app.get("/generator")
    def generator():
        def events():
            with tracer.run(capture={"messages": False}, tags={"own": "run"}):
                yield "start"
                yield model.invoke("PRIVATE question", config)

        return StreamingResponse(events())

    with served(app) as url:
        for path in ("/generator", "/background"):
            urllib.request.urlopen(url + path).read()
    called = [trace for trace in collector.finished(tracer) if model_steps(trace)]
    assert [facts(trace)["tags"] for trace in called] == [{"own": "run"}, {}]
    assert "PRIVATE" not in text(collector.traces)


def test_system_prompt_that_is_flattened_for_a_completion_model_is_still_not_captured(collector):
    tracer = collector.tracer(capture={"system_prompt": False})
    prompt = ChatPromptTemplate([("system", "SECRET rule\nand another"), ("human", "{q}")])
    chain = prompt | FakeListLLM(responses=["Text."])
    chain.invoke({"q": "Why?"}, {"callbacks": [PluralCallbackHandler(tracer)]})
    assert said(collector.only(tracer)) == [("system", ""), ("user", "Why?"), ("agent", "Text.")]


def test_user_s_text_under_a_system_label_is_still_not_captured(collector):
    tracer = collector.tracer(capture={"messages": False})
    config = {"callbacks": [PluralCallbackHandler(tracer)]}
    FakeListLLM(responses=["Text."]).invoke("System: Be kind.\nUser: PRIVATE", config)
    assert "PRIVATE" not in text(collector.only(tracer))


def test_answer_is_the_message_s_own_text_or_the_tool_s_that_ended_the_graph():
    blocks = [
        {"type": "mcp_list_tools", "id": "l", "tools": []},
        {"type": "text", "text": "1,"},
        {"type": "text", "text": "200", "citations": [{"cited_text": "1200"}]},
        {"type": "text", "text": " doors"},
    ]
    assert final_answer(AIMessage(blocks)) == AIMessage(blocks).text == "1,200 doors"
    assert final_answer(AIMessage([blocks[1], blocks[3]])) == "1,\n doors"
    assert final_answer(AIMessage([{"type": "text", "text": "[text]"}])) == "[text]"
    calls, result = [{"name": "f", "args": {}, "id": "c"}], ToolMessage("42", tool_call_id="c")
    assert final_answer({"messages": [AIMessage("", tool_calls=calls), result]}) == "42"
    assert final_answer({"messages": [AIMessage("41", tool_calls=calls), result]}) == "41"


def test_structured_answer_is_the_json_that_its_model_spells():
    class Found(pydantic.BaseModel):
        source: pydantic.HttpUrl
        took: datetime.timedelta

    fields = {"source": "https://example.com/a", "took": "PT1H"}
    assert final_answer({"found": Found(**fields)}) == {"found": fields}

    class Counted(pydantic.BaseModel):
        doors: dict

    assert final_answer(Counted(doors={"A": array.array("i", [3])})) == {"doors": {"A": [3]}}
