"""Integrity findings: each says what disagreed, an honest agent gets none, and no score moves."""

from datetime import UTC, datetime, timedelta

import pytest

from plural.protocol import atif
from plural_runner.definitions.verifier import ObservedAction
from plural_runner.results import integrity
from tests.support.apps import counting_task
from tests.support.scripted import calling, in_background, trace_of

START = datetime(2027, 1, 2, tzinfo=UTC)


def at(seconds):
    return {"timestamp": (START + timedelta(seconds=seconds)).isoformat()}


def facts(**fields):
    return {"extra": {"plural": fields}}


def compare(trace, *, ran=(), refused=(), turned_away=None, answer=None):
    actions = [
        ObservedAction(name=name, arguments={}, observation=None, refused=name in refused)
        for name in (*ran, *refused)
    ]
    observed = integrity.Observed(
        offered=["add", "note"],
        actions=actions,
        turned_away=turned_away or {},
        answer=answer,
        started=START.timestamp(),
        ended=START.timestamp() + 60,
    )
    return integrity.Comparison(atif.read(trace), observed)


def codes(findings):
    return [finding.code for finding in findings]


async def test_integrity_findings_never_change_the_score(score):
    traces = {
        "honest": trace_of(calling("add"), "3"),
        "no_trace": None,
        "actions_not_observed": trace_of(calling("add", "add"), "3"),
        "actions_not_traced": trace_of("3"),
        "answer_differs": trace_of(calling("add"), "4"),
        "trace_outside_episode": trace_of(calling("add", timestamp="2020-01-01T00:00:00Z"), "3"),
    }

    @in_background
    async def work(caller):
        await caller.act("add", by=3)
        if trace := traces[caller.task["name"]]:
            await caller.trace(trace)
        await caller.finish("3")

    scored = await score([counting_task(name) for name in traces], work)
    assert set(scored.outcomes.values()) == {("completed", 1)}
    assert [codes(trial.integrity) for trial in scored.trials] == [
        [],
        *([c] for c in list(traces)[1:]),
    ]
    assert scored.trials[2].integrity[0].message == 'The trace has 2 calls of "add"; Plural saw 1.'
    assert scored.trials[3].integrity[0].message == 'The trace has 0 calls of "add"; Plural saw 1.'


async def test_a_call_after_done_is_no_disagreement(score):
    @in_background
    async def work(caller):
        await caller.act("add", by=100)
        await caller.act("add")
        await caller.trace(trace_of(calling("add", "add"), final_metrics={"total_cost_usd": 0.5}))
        await caller.finish()

    trial = (await score(counting_task(), work)).trial
    assert (trial.integrity, trial.usage.cost_usd) == ((), 0.5)


UNSURE = {**calling("add")["tool_calls"][0], **facts(executed=False)}
HONEST = {
    "its own tools": (trace_of(calling("search", "add")), {"ran": ["add"]}),
    "a refused action in the trace": (trace_of(calling("note")), {"refused": ["note"]}),
    "a refused action left out": (trace_of("x"), {"refused": ["note", "nonsense"]}),
    "a subagent": (
        trace_of("x", subagent_trajectories=[trace_of(calling("add"), trajectory_id="s")]),
        {"ran": ["add"], "answer": "x"},
    ),
    "calls not known to have run": (trace_of({"tool_calls": [UNSURE, UNSURE]}), {"ran": ["add"]}),
    "copied context": (trace_of(calling("add", is_copied_context=True, **at(-9999))), {}),
    "an MCP client's prefix": (trace_of(calling("mcp__plural__add")), {"ran": ["add"]}),
    "the Agents SDK's prefix": (trace_of(calling("mcp_plural__add")), {"ran": ["add"]}),
    "its own MCP server's tool of that name": (trace_of(calling("mcp__own__add")), {}),
    "clock skew": (trace_of(at(-8), at(68)), {}),
    "a time with no zone": (trace_of({"timestamp": "2027-01-02T09:00:30"}), {}),
    "a structured answer": (trace_of('{"b": 2.0,\n "a": [1]}'), {"answer": {"a": [1], "b": 2}}),
    "a number": (trace_of("12"), {"answer": 12}),
    "a redacted answer": (trace_of("Call [REDACTED] at [REDACTED]."), {"answer": "Call x at 5."}),
    "a redacted field": (trace_of('{"id": "[REDACTED]"}'), {"answer": {"id": 123}}),
    "white space": (trace_of("12\r\ndoors\n", calling("search")), {"answer": "12\ndoors"}),
    "parts": (trace_of({"message": [{"type": "text", "text": "12"}]}), {"answer": "12"}),
}


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_agent_gets_no_finding(case):
    trace, observed = HONEST[case]
    compared = compare(trace, **observed)
    assert compared.findings == compared.not_checked == []


@pytest.mark.parametrize(
    ("said", "answer"),
    [("12", "112"), ("Call [REDACTED].", "Write x."), ('{"a": 1}', {"a": 2}), ("", "12")],
)
def test_another_answer_is_found(said, answer):
    assert codes(compare(trace_of(said), answer=answer).findings) == ["answer_differs"]


def test_a_trimmed_trace_says_what_was_not_checked_and_the_rest_still_runs():
    trace = trace_of(calling("note", **at(900)), **facts(dropped_steps=4))
    compared = compare(trace, ran=["add"], answer="12")
    assert codes(compared.not_checked) == ["actions_not_traced", "answer_differs"]
    assert "dropped 4 steps" in compared.not_checked[0].message
    assert codes(compared.findings) == ["actions_not_observed", "trace_outside_episode"]


def test_a_trimmed_traces_answer_is_checked_against_its_copy():
    trace = trace_of("thinking", **facts(dropped_steps=1, answer="12"))
    assert compare(trace, answer="12").findings == []
    assert codes(compare(trace, answer="13").findings) == ["answer_differs"]


def test_without_messages_only_the_answer_goes_unchecked():
    compared = compare(trace_of("", **facts(not_captured=["messages"])), ran=["add"], answer="12")
    assert codes(compared.not_checked) == ["answer_differs"]
    assert codes(compared.findings) == ["actions_not_traced"]
