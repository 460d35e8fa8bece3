import dataclasses
import datetime
import decimal
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai import OpenAI

from plural.external import ToolCall
from plural.protocol.errors import NotJSONError
from plural_external.tracing import recording
from plural_external.tracing.answers import final_answer
from tests.support.openai_stub import Reply, openai_stub, say
from tests.support.tracing import episode_run, facts, model_steps, said, text, tool_uses, valid

reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def test_run_recorded_by_hand_reaches_the_hub_as_atif(collector):
    tracer = collector.tracer(tags={"region": "eu"})
    with tracer.run(input="Where is order 42?", tags={"plan": "pro"}) as run:
        run.llm(
            model="acme/small",
            messages=[{"role": "system", "content": "Be brief."}, user("Where is order 42?")],
            output=None,
            tool_calls=[ToolCall(id="c1", name="lookup", arguments={"id": 42})],
            usage={"prompt_tokens": 812, "completion_tokens": 64, "cost_usd": 0.5},
        )
        run.tool("lookup", arguments={"id": 42}, result={"state": "shipped"}, call_id="c1")
        run.metadata({"a": 1, "b": 1}, b=2)
        run.finish("It has shipped.")
    trace = collector.only(tracer)

    assert trace["trajectory_id"] == trace["session_id"] == run.id
    assert trace["agent"] == {"name": "bot", "version": "1.0", "model_name": "acme/bot"}
    assert said(trace) == [
        ("user", "Where is order 42?"),
        ("system", "Be brief."),
        ("agent", ""),
        ("agent", "It has shipped."),
    ]
    assert trace["steps"][2]["model_name"] == "acme/small"
    assert tool_uses(trace) == [("lookup", {"id": 42}, '{"state":"shipped"}')]
    assert trace["final_metrics"] == {
        "total_prompt_tokens": 812,
        "total_completion_tokens": 64,
        "total_cost_usd": 0.5,
        "total_steps": 4,
    }
    known = facts(trace)
    assert (known["status"], known["answer"]) == ("completed", "It has shipped.")
    assert (known["metadata"], known["tags"]) == ({"a": 1, "b": 2}, {"region": "eu", "plan": "pro"})
    assert known["started_at"] <= trace["steps"][0]["timestamp"] <= known["ended_at"]


def test_run_that_raises_is_recorded_as_failed_and_still_raises(collector):
    tracer = collector.tracer()
    with pytest.raises(KeyError), tracer.run():
        raise KeyError("order")
    known = facts(collector.only(tracer))
    assert (known["status"], known["error"]) == ("failed", "KeyError: 'order'")


def test_final_write_is_the_last(collector):
    tracer = collector.tracer()
    with tracer.run("Hi.") as run:
        run.finish("First.")
        run.llm(output="Too late.")
        run.finish("Second.")
        run.fail("Third.")
    assert said(collector.only(tracer)) == [("user", "Hi."), ("agent", "First.")]


def test_history_that_repeats_in_every_call_is_stored_once(collector):
    run, history = collector.tracer().run("yes"), [{"role": "system", "content": "Agree."}]
    for turn in range(30):
        history.append(user("yes"))
        run.llm(messages=history, output="ok" if turn % 2 else f"ok {turn}")
        history.append(assistant("ok" if turn % 2 else f"ok {turn}"))
    conversation = [(m["role"].replace("assistant", "agent"), m["content"]) for m in history]
    assert said(valid(run.document())) == [conversation[1], conversation[0], *conversation[2:]]


def test_sliding_window_loses_no_turn_and_repeats_none(collector):
    run, history = collector.tracer().run(), []
    for turn in range(6):
        history.append(user("go on"))
        run.llm(messages=history[-3:], output=f"part {turn}")
        history.append(assistant(f"part {turn}"))
    assert [message for _, message in said(valid(run.document()))] == [
        message["content"] for message in history
    ]


def test_earlier_turns_of_a_chat_come_first_as_copied_context(collector):
    run = collector.tracer().run("And now?")
    run.llm(messages=[user("Before."), assistant("Earlier."), user("And now?")], output="Now.")
    trace = valid(run.document())
    assert [message for _, message in said(trace)] == ["Before.", "Earlier.", "And now?", "Now."]
    assert [step.get("is_copied_context") for step in trace["steps"]] == [None, True, None, None]


ASKING_AND_RESULT = {
    "anthropic": [
        assistant(
            [
                {"type": "thinking", "thinking": "Let me see.", "signature": "x"},
                {"type": "tool_use", "id": "c1", "name": "look", "input": {"at": 1}},
            ]
        ),
        user([{"type": "tool_result", "tool_use_id": "c1", "content": "found"}]),
    ],
    "responses": [
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Let me see."}]},
            {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"at": 1}'},
        ],
        {"type": "function_call_output", "call_id": "c1", "output": "found"},
    ],
    "gemini": [
        {
            "role": "model",
            "parts": [
                {"text": "Let me see.", "thought": True},
                {"function_call": {"name": "look", "args": {"at": 1}}},
            ],
        },
        {"role": "user", "parts": [{"function_response": {"name": "look", "response": "found"}}]},
    ],
    "think tags": [
        {
            **assistant("<think>Let me see.</think>"),
            "tool_calls": [{"id": "c1", "function": {"name": "look", "arguments": '{"at":1}'}}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "found"}]},
    ],
}


@pytest.mark.parametrize("api", ASKING_AND_RESULT)
def test_each_api_s_messages_are_told_apart(collector, api):
    asking, result = ASKING_AND_RESULT[api]
    history = [user("Look."), *(asking if isinstance(asking, list) else [asking]), result]
    traces = []
    for captured in (True, False):
        fields = dict.fromkeys(("reasoning", "tool_arguments", "tool_results"), captured)
        run = collector.tracer().run(capture=fields)
        run.llm(messages=history[:1], output=asking)
        run.llm(messages=history, output="Done.")
        traces.append(valid(run.document()))
        assert said(traces[-1]) == [("user", "Look."), ("agent", ""), ("agent", "Done.")]
    assert tool_uses(traces[0]) == [("look", {"at": 1}, "found")]
    assert traces[0]["steps"][1]["reasoning_content"] == "Let me see."
    assert tool_uses(traces[1]) == [("look", {}, None)]
    assert "Let me see" not in text(traces[1])


def test_openai_s_own_objects_can_be_passed_as_they_are(collector):
    run = collector.tracer().run()
    with openai_stub([Reply("On it.", [("look", "{broken")]), say("Seen.")]) as stub:
        client = OpenAI(base_url=stub.url, api_key="stub")
        reply = client.chat.completions.create(model="m", messages=[user("Look.")])
        message = reply.choices[0].message
        run.llm(output=message.content, tool_calls=message.tool_calls, usage=reply.usage)
        response = client.responses.create(model="m", input="Well?")
        run.llm(messages=[message], output=response, usage=response.usage)
    run.finish(response)
    trace = valid(run.document())
    assert said(trace) == [("agent", "On it."), ("agent", "Seen.")]
    assert tool_uses(trace) == [("look", {"input": "{broken"}, None)]
    assert trace["final_metrics"]["total_cached_tokens"] == 80
    assert (final_answer(reply), final_answer(message)) == ("On it.", "On it.")


def test_attachments_become_placeholders(collector):
    run = collector.tracer().run()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    run.llm(messages=[user([{"type": "text", "text": "What is this?"}, image])])
    run.tool("read", result=[{"type": "file", "base64": "AAAA"}])
    run.tool("stat", result={"type": "file", "name": "a.txt"})
    trace = valid(run.document())
    assert said(trace)[0] == ("user", "What is this?\n[image_url]")
    assert [use[2] for use in tool_uses(trace)] == ["[file]", '{"type":"file","name":"a.txt"}']


def test_value_changed_after_recording_does_not_change_the_trace(collector):
    value = {"items": ["before"]}
    message = user([{"type": "text", "text": "before"}])
    run = collector.tracer().run(value)
    run.llm(messages=[message], tool_calls=[ToolCall(name="t", arguments=value)])
    run.tool("t", value, value)
    run.metadata(value=value)
    run.finish(value)
    value["items"].append("after")
    message["content"][0]["text"] = "after"
    assert "after" not in text(valid(run.document()))


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)

    def __repr__(self):
        raise RuntimeError

    def __bool__(self):
        raise RuntimeError

    def model_dump(self):
        raise RuntimeError


class HostileError(Exception):
    def __str__(self):
        raise RuntimeError


def cycle():
    loop = {"name": "loop"}
    loop["a"] = loop["b"] = loop
    return loop


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


AWKWARD = [
    *(Hostile(), HostileError(), cycle(), nested(99), nested(200), nested(5000)),
    *("\ud800", {"\ud800": 1}, {(1, 2): 3, None: 4}, b"\xff", 2**70, 10**5000, float("nan")),
    *({1, 2}, threading.Lock(), decimal.Decimal("1.1"), datetime.date.max, object, iter([1])),
    *("[" * 200 + "]" * 200, '{"a":' * 2000 + "1" + "}" * 2000, '{"a": "\\ud800"}', -1, True),
]


def record_everywhere(tracer, value):
    run = episode_run(tracer, "t")
    run.input(value)
    run.llm(model=value, messages=value, output=value, tool_calls=value, reasoning=value)
    run.llm(messages=[value, user(value)], usage=value, error=value, started=value)
    run.llm(tool_calls=[ToolCall(id=value, name=value, arguments=value)], usage={"cost": value})
    run.tool(value, value, value, call_id=value, error=value)
    run.action("t", {"a": value}, value)
    run.metadata(value, key=value)
    run.finish(value)
    valid(run.document())
    run.fail(value)
    assert facts(valid(run.document()))["error"] == run.error_text(value)


@pytest.mark.parametrize("tracing", [{}, {"redact": ["o"], "capture": {"tool_results": False}}])
@pytest.mark.parametrize("number", range(len(AWKWARD)))
def test_no_value_makes_it_raise(collector, tracing, number):
    record_everywhere(collector.tracer(**tracing), AWKWARD[number])


WORDS = "role type content parts text tool_calls function name arguments id output choices message"
words = st.sampled_from([*WORDS.split(), "user", "assistant", "tool", "tool_use", "reasoning", ""])
message_like = st.recursive(
    words | st.none() | st.integers(-1, 1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=5),
    max_leaves=12,
)


@reusing_fixtures
@given(message_like, st.booleans())
def test_no_misshapen_message_makes_it_raise(collector, value, captured):
    record_everywhere(collector.tracer(capture={"system_prompt": captured}), value)


def test_whole_numbers_keep_every_digit_and_generators_stay_unread(collector):
    run, rows = collector.tracer().run(), iter([1, 2])
    run.tool("t", {"n": 2**70 + 1}, rows)
    assert tool_uses(valid(run.document()))[0][1] == {"n": 2**70 + 1}
    assert list(rows) == [1, 2]


def test_large_trace_keeps_its_first_steps_and_says_how_many_it_dropped(collector):
    run = collector.tracer(max_trace_bytes=5000).run("Count.")
    for number in range(100):
        run.llm(output=f"{number} é", usage={"prompt_tokens": 1})
    run.finish("99 é")
    trace = valid(run.document())
    kept = len(trace["steps"])
    assert 4700 < len(run.document()) <= 5000
    assert said(trace)[1:] == [("agent", f"{number} é") for number in range(kept - 1)]
    assert (facts(trace)["dropped_steps"], facts(trace)["answer"]) == (101 - kept, "99 é")
    assert str(101 - kept) in trace["notes"]
    assert trace["final_metrics"] == {"total_prompt_tokens": 100, "total_steps": 101}


sized = st.builds(str.__mul__, st.sampled_from(["x", "\0", "😀"]), st.integers(0, 3000))


@reusing_fixtures
@given(st.integers(1000, 6000), st.lists(sized, min_size=6, max_size=6), st.booleans())
def test_trace_is_valid_and_within_its_limit_however_it_was_trimmed(collector, limit, big, fails):
    tracer = collector.tracer(max_trace_bytes=limit, tags={"tag": big[0]})
    run = episode_run(tracer, input=big[1])
    run.llm(output=big[2], tool_calls=[ToolCall(id="c", name="t")])
    run.tool("t", result=big[3], call_id="c")
    run.metadata(value=big[4])
    (run.fail if fails else run.finish)(big[5])
    assert len(run.document()) <= limit
    assert facts(valid(run.document()))["status"] == ("failed" if fails else "completed")


def test_run_that_never_stops_holds_bounded_memory(collector, monkeypatch):
    monkeypatch.setattr(recording, "MAX_LOG_BYTES", 100_000)
    run = collector.tracer().run()
    for _ in range(1000):
        run.tool("t", result="x" * 1000)
    trace = valid(run.document())
    assert len(trace["steps"]) == len(run.recording.events) < 100
    assert facts(trace)["dropped_steps"] == 1000 - len(trace["steps"])


def test_sampling_keeps_a_share_of_runs_and_every_episode(collector):
    tracer, state = collector.tracer(sample_rate=0.25), random.getstate()
    assert 350 < sum(tracer.run().is_recording for _ in range(2000)) < 650
    assert random.getstate() == state

    never = collector.tracer(sample_rate=0)
    never.run("Hi.").finish("Bye.")
    run = episode_run(never)
    run.finish("Done.")
    assert facts(valid(run.document()))["answer"] == "Done."
    assert collector.finished(never) == []


def test_disabled_tracer_needs_no_key_and_records_nothing(collector, monkeypatch):
    monkeypatch.delenv("PLURAL_API_KEY")
    tracer = collector.tracer(enabled=False, redact=["hush"])
    with tracer.run("Hi.") as run:
        run.llm(output="Bye.")
    assert collector.finished(tracer) == []
    assert episode_run(tracer).document() is None
    assert episode_run(tracer).error_text(ValueError("hush")) == "ValueError: [REDACTED]"


def test_threads_can_share_a_run(collector):
    run = collector.tracer().run()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: run.llm(messages=[user("Hi.")], output=str(n)), range(400)))
    outputs = [int(step["message"]) for step in model_steps(valid(run.document()))]
    assert sorted(outputs) == list(range(400))


def test_plain_answer_stays_as_it_is():
    @dataclasses.dataclass
    class Count:
        doors: int

    for answer in (None, 0, "", [1], {"output": 1}, {"messages": [assistant("Hi.")]}, 2**70):
        assert json.dumps(final_answer(answer)) == json.dumps(answer)
    assert final_answer({"count": Count(12), "rooms": (1,)}) == {
        "count": {"doors": 12},
        "rooms": [1],
    }
    with pytest.raises(NotJSONError, match="The answer can't be written"):
        final_answer(iter([1]))


def test_tool_calls_may_come_from_a_generator_even_one_that_raises(collector):
    def calls():
        yield ToolCall(id="c", name="look_up", arguments={"q": "doors"})
        raise KeyError("id")

    run = collector.tracer().run()
    run.llm(model="m", output="Looking.", tool_calls=calls())
    steps = json.loads(run.document())["steps"]
    assert [c["function_name"] for s in steps for c in s.get("tool_calls", ())] == ["look_up"]
