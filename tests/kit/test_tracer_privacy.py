import dataclasses
import functools
import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from plural.external import ToolCall
from plural.protocol import signing
from plural_external.tracing import values
from plural_external.tracing.answers import final_answer
from plural_external.tracing.document import ERROR_CHARS
from plural_external.tracing.patterns import Pattern
from tests.support.tracing import API_KEY, episode_run, facts, said, text, tool_uses, valid

CONTENT = {
    "messages": ["USER-TEXT of a\nsecond user line", "AGENT-TEXT"],
    "system_prompt": ['SYSTEM-TEXT with "quoted words"\nand a second rule'],
    "reasoning": ["REASONING-TEXT"],
    "tool_arguments": ["ARGUMENT-TEXT"],
    "tool_results": ["RESULT-TEXT"],
    "usage": ["81234", "latency"],
    "metadata": ["METADATA-TEXT"],
}


def converse(run):
    """Record a conversation in which every field also rides along in others."""
    question, [system] = CONTENT["messages"][0], CONTENT["system_prompt"]
    result = {"row": "RESULT-TEXT", "n": 1}
    history = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    call = {"id": "c", "function": {"name": "t", "arguments": '{"q": "ARGUMENT-TEXT"}'}}
    reply = {"role": "assistant", "reasoning_content": "REASONING-TEXT", "tool_calls": [call]}
    run.input({"question": question, "prompt": system.splitlines()[1]})
    run.llm(model="m", messages=history, output=reply, usage={"prompt_tokens": 81234}, started=1)
    run.tool("t", {"q": "ARGUMENT-TEXT"}, result, call_id="c")
    history += [reply, {"role": "tool", "tool_call_id": "c", "content": json.dumps(result)}]
    history.append({"role": "user", "content": f"Observation: {result}"})
    run.llm(model="m", messages=history, output="AGENT-TEXT")
    run.llm(model="m", messages=history, error=ValueError(f"Bad request: {history}"))
    run.tool("u", error=ValueError(history))
    run.metadata(note="METADATA-TEXT", history=history, dumped=json.dumps(history))
    return history


@pytest.mark.parametrize("ending", ["finish", "fail"])
@pytest.mark.parametrize("field", CONTENT)
def test_field_turned_off_is_gone_from_every_place_it_could_ride_in(collector, field, ending):
    run = episode_run(collector.tracer(capture={field: False}), input="Go.")
    history = converse(run)
    error = RuntimeError(f"Stuck at {history!r} after AGENT-TEXT")
    run.fail(error) if ending == "fail" else run.finish({"state": history, "last": "AGENT-TEXT"})
    trace = valid(run.document())
    written = text(trace) + run.error_text(error)

    assert facts(trace)["not_captured"] == [field]
    for name, contents in CONTENT.items():
        for content in contents:
            if name == field:
                assert not [x for x in content.replace('"', "\n").split("\n") if x and x in written]
            else:
                assert content.split()[0] in written


def test_with_everything_off_a_trace_keeps_the_fields_that_every_trace_carries(collector):
    run = collector.tracer(capture=dict.fromkeys(CONTENT, False)).run()
    converse(run)
    run.fail(ValueError("SOME-TEXT"))
    trace = valid(run.document())
    assert "TEXT" not in text(trace)
    assert {message for _, message in said(trace)} == {""}
    assert all(step["model_name"] for step in trace["steps"] if step["source"] == "agent")
    assert facts(trace)["error"].startswith("ValueError")
    assert facts(trace)["started_at"] < facts(trace)["ended_at"]


def test_answer_that_copies_a_hidden_result_is_hidden_too(collector):
    run = collector.tracer().run(capture={"tool_results": False})
    for number in range(300):
        run.tool("lookup", result=f"Customer record {number}.")
    run.finish("I found: Customer record 7.")
    assert facts(valid(run.document()))["answer"] == "I found: [REDACTED]"


def test_conversation_held_only_in_metadata_obeys_capture(collector):
    run = collector.tracer().run(capture={"system_prompt": False})
    run.metadata(prompt=[{"role": "system", "content": "Never seen elsewhere."}])
    assert b"Never seen" not in run.document()


def test_instructions_stay_when_the_hidden_system_prompt_quotes_them(collector):
    run = episode_run(collector.tracer(capture={"system_prompt": False}), input="Count the doors.")
    run.llm(messages=[{"role": "system", "content": "Be exact.\nCount the doors."}], output="12")
    assert said(valid(run.document())) == [
        ("user", "Count the doors."),
        ("system", ""),
        ("agent", "12"),
    ]


def put_everywhere(run, secret):
    run.llm(
        model=secret,
        messages=[{"role": role, "content": f"a {secret} b"} for role in ("system", "user")],
        output=secret,
        reasoning=secret,
        tool_calls=[ToolCall(id=secret, name=secret, arguments={secret: [secret]})],
        error=secret,
    )
    run.tool(secret, {secret: [secret]}, {secret: secret}, call_id=secret, error=KeyError(secret))
    run.action("act", {"a": secret}, secret)
    run.metadata({secret: {secret: secret}})


def test_keys_and_tokens_are_always_redacted_from_every_string(collector, monkeypatch):
    old, new = signing.new_key(), signing.new_key()
    monkeypatch.setenv("PLURAL_SIGNING_KEY", f"{old} {new}")
    tracer = collector.tracer(tags={"key": API_KEY})
    keys = (API_KEY, old, new.removeprefix("whsec_"), signing.new_key())
    for secret in (*keys, "episode-token", "gateway-key"):
        run = episode_run(tracer, input=secret, secrets=["episode-token", "gateway-key"])
        put_everywhere(run, secret)
        run.finish({secret: secret})
        finished = run.document()
        run.fail(ValueError(secret))
        assert secret.rstrip("=") not in text([valid(finished), valid(run.document())])
        assert run.error_text(ValueError(secret)) == "ValueError: [REDACTED]"


def test_pattern_is_redacted_from_every_string(collector):
    run = episode_run(collector.tracer(redact=[r"\b\d{3}-\d{2}-\d{4}\b"]))
    put_everywhere(run, "078-05-1120")
    run.tool("lines", result={"text": "first\n078-05-1120"})
    run.finish("It is 078-05-1120.")
    assert "078-05" not in text(valid(run.document()))
    assert said(valid(run.document()))[-1] == ("agent", "It is [REDACTED].")


@pytest.mark.parametrize("pattern", [r"\d+", r"[A-Za-z]+", r".*", r"x?", r'"', r"(?s)."])
def test_greedy_pattern_cannot_break_the_trace_or_the_count_of_actions(collector, pattern):
    run = episode_run(collector.tracer(redact=[pattern]), "step_1")
    calls = [ToolCall(id=f"c{n}", name="step_1", arguments={"a1": n, "b2": n}) for n in (1, 2)]
    run.llm(output="Go 1.", tool_calls=calls)
    for call in calls:
        run.action("step_1", call.arguments, "ok")
    run.finish("Done 2.")
    uses = tool_uses(valid(run.document()))
    assert [(name, len(arguments)) for name, arguments, _ in uses] == [("step_1", 2)] * 2


def test_numbers_and_overlapping_matches_are_redacted_whole(collector):
    run = collector.tracer(redact=["plural", r"\d{16}", '"pin":"[^"]*"']).run(f"Key: {API_KEY}.")
    run.tool("pay", {"card": 4111111111111111, "cents": 5}, {"pin": "1"})
    trace = valid(run.document())
    assert said(trace)[0] == ("user", "Key: [REDACTED].")
    assert tool_uses(trace) == [("pay", {"card": "[REDACTED]", "cents": 5}, "{[REDACTED]}")]


def test_trimming_never_leaves_half_a_key(collector):
    run = collector.tracer(max_trace_bytes=1000).run(f"{API_KEY} " * 500)
    run.fail(f"{API_KEY} " * 500)
    assert API_KEY[:9] not in text(valid(run.document()))


@pytest.mark.parametrize("place", ["run", "model", "tool"])
def test_cutting_a_long_error_never_leaves_half_a_key(collector, place):
    run, error = collector.tracer().run(), "x" * (ERROR_CHARS - 20) + API_KEY
    record = {"run": run.fail, "model": run.llm, "tool": functools.partial(run.tool, "t")}[place]
    record(error=error)
    assert API_KEY[:9] not in text(valid(run.document()))


def test_run_nested_in_an_episode_can_hide_more_but_not_less(collector):
    run = episode_run(collector.tracer(capture={"reasoning": False}))
    changes = {"reasoning": True, "tool_results": False}
    with run.activate(), collector.tracer(redact=["hush"]).run(capture=changes) as inner:
        inner.llm(output="hush", reasoning="A thought.")
        inner.tool("t", result="A result.")
    trace = valid(run.document())
    assert facts(trace)["not_captured"] == ["reasoning", "tool_results"]
    assert not [word for word in ("hush", "thought", "A result") if word in text(trace)]


def test_pairs_and_home_made_messages_obey_capture(collector):
    run = collector.tracer(capture={"system_prompt": False}).run([("system", "A"), ("user", "B")])
    run.llm(messages=[SimpleNamespace(role="system", content="C")], output={"type": "refund"})
    assert said(valid(run.document())) == [
        ("system", ""),
        ("user", "B"),
        ("system", ""),
        ("agent", '{"type":"refund"}'),
    ]


def test_dataclass_field_that_is_kept_out_of_its_repr_is_kept_out_of_the_trace():
    @dataclasses.dataclass
    class Context:
        user: str
        key: str = dataclasses.field(repr=False)

    assert values.copy({"context": Context("u1", "hunter2")}) == {"context": {"user": "u1"}}


def written(collector, record, **tracing):
    run = episode_run(collector.tracer(**tracing))
    record(run)
    return json.dumps(valid(run.document()))


@pytest.mark.parametrize("padding", ["", "x" * 5000 + " "], ids=["short", "long"])
def test_pattern_is_found_behind_an_escape_in_json_text(collector, padding):
    result = json.dumps({"note": f"{padding}SSN:\n123-45-6789"})
    pattern = r"\b\d{3}-\d\d-\d{4}\b"
    trace = written(collector, lambda run: run.tool("t", {}, result), redact=[pattern])
    # Its random id and its times may hold any four digits.
    assert "SSN" in trace and "6789" not in re.sub(r"[0-9a-f]{32}|T[\d:.]+Z", "", trace)


PATTERNS = [r"\b\d{3}-\d\d\b", r"a\s1", r"\w+@\w", r"(?i)A\B.", r"a{e}", r"{id}", r"(?m)^a|1$"]
PIECES = [*"aA1-@ \n\x1c²é\ufe0f\u200d\u0e48\U000e0100", "123-45", "{e}", "{id}"]


@pytest.mark.parametrize("padding", ["", " " * 2001], ids=["short", "long"])
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example("☎️123-45 a\x1c1 ²@² a{e} {id}")
def test_pattern_hides_all_that_pythons_re_matches_in_text_of_any_length(padding, words):
    words += padding
    for source in PATTERNS:
        hidden = {place for span in Pattern(source).spans(words) for place in range(*span)}
        assert all(hidden >= set(range(*found.span())) for found in re.finditer(source, words))


@pytest.mark.parametrize("off", [(), ["system_prompt"]])
@pytest.mark.parametrize("secret", ["plain-gateway-key", 'key-with-"-and-\\'])
def test_key_is_redacted_before_and_after_what_capture_hides(collector, off, secret):
    run = episode_run(collector.tracer(capture=dict.fromkeys(off, False)), secrets=[secret])
    run.tool("early", result={"key": secret})
    assert "key-with" not in (early := text(valid(run.document()))) and "gateway" not in early
    run.tool("late", result=[{"role": "system", "content": "Be brief, always."}, secret])
    assert "key-with" not in (late := text(valid(run.document()))) and "gateway" not in late


def test_whole_copy_of_a_hidden_result_is_hidden_though_its_parts_are_short(collector):
    def record(run):
        run.tool("t", {}, row := {"pin": "q4z8", "kin": "Bo"})
        run.metadata(row=row)
        run.finish(row)

    assert "q4z8" not in written(collector, record, capture={"tool_results": False})


def test_reasoning_that_was_cut_off_is_still_reasoning(collector):
    def record(run):
        run.llm(model="m", messages=[], output="<think>private thoughts, cut sh")

    assert "private" not in written(collector, record, capture={"reasoning": False})


def test_another_episodes_token_is_known_by_its_shape(collector):
    token = "plural_ep_" + "t" * 43
    assert token not in written(collector, lambda run: run.tool("t", {}, f"Bearer {token}"))


def test_number_too_long_for_json_readers_is_kept_as_text(collector):
    assert f'"1{"0" * 400}"' in written(collector, lambda run: run.metadata(count=10**400))


def test_state_with_plain_messages_gives_its_last_reply_and_not_its_system_prompt():
    history = [{"role": "system", "content": "Secret."}, {"role": "assistant", "content": "42"}]
    assert final_answer({"messages": history}) == "42"


@pytest.mark.parametrize("quote", [repr, json.dumps, lambda value: repr(json.dumps(value))])
@pytest.mark.parametrize("gap", ["\n", "\t", "\u00a0"])
def test_redact_finds_a_match_behind_an_escape_in_a_quoted_value(collector, quote, gap):
    run = episode_run(collector.tracer(redact=[r"\b\d{3}-\d{2}-\d{4}\b"]))
    quoted = f"Record: {quote(f'SSN:{gap}123-45-6789')}"
    run.llm(messages=quoted, error=quoted)
    run.tool("find", result=quoted)
    assert text(trace := valid(run.document())).count("[REDACTED]") == 3
    assert "123-45" not in text(trace)


def test_metadata_that_is_off_is_hidden_where_a_prompt_repeats_it(collector):
    run = episode_run(collector.tracer(capture={"metadata": False}))
    run.metadata(email="someone@example.com")
    run.llm(messages=[{"role": "system", "content": "Write to someone@example.com."}], output="Hi.")
    assert ("system", "Write to [REDACTED].") in said(valid(run.document()))
