import contextvars
import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from plural.external import ToolCall
from plural_external.tracing.run import _warn_of_late_run
from tests.support.processes import wait_until
from tests.support.tracing import episode_run, facts, said, tool_uses, valid


@pytest.fixture
def run(collector):
    return episode_run(collector.tracer(), "move", "submit")


def uses(run):
    return tool_uses(valid(run.document()))


def ask(run, name, id="c1", **arguments):
    run.llm(tool_calls=[ToolCall(id=id, name=name, arguments=arguments)])


RECORDERS = {
    "act": lambda run, n: run.action("move", {"by": 1}, n),
    "model": lambda run, n: ask(run, "move", by=1),
    "tool": lambda run, n: run.tool("move", {"by": 1}, n, call_id="c1"),
    "adapter": lambda run, n: run.tool("move", '{"by": 1}', str(n), witness="adapter"),
}
ORDERS = [
    order
    for size in (1, 2, 3, 4)
    for order in itertools.permutations(RECORDERS, size)
    if "act" in order and "model" not in order[1:]
]


@pytest.mark.parametrize(
    "order", [*ORDERS, ("act", "model"), ("act", "tool", "model")], ids="-".join
)
def test_each_of_three_identical_acts_appears_once_whoever_else_records_it(run, order):
    for number in range(3):
        for name in order:
            RECORDERS[name](run, number)
    assert sorted(uses(run)) == [("move", {"by": 1}, str(number)) for number in range(3)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(ORDERS), st.booleans()), max_size=8))
def test_any_mix_of_recorders_and_unrun_calls_counts_what_was_acted(collector, turns):
    run = episode_run(collector.tracer(), "move")
    for number, (order, dithers) in enumerate(turns):
        for name in order:
            RECORDERS[name](run, number)
        if dithers:
            ask(run, "move", by=1)
    assert len(uses(run)) == len(turns)


def test_act_inside_a_tool_of_another_name_is_its_own_call(run):
    ask(run, "walk", steps=2)
    run.action("move", {"by": 1}, "a")
    run.action("move", {"by": 1}, "b")
    run.tool("walk", {"steps": 2}, "walked", call_id="c1")
    assert uses(run) == [
        ("walk", {"steps": 2}, "walked"),
        ("move", {"by": 1}, "a"),
        ("move", {"by": 1}, "b"),
    ]


def test_tool_that_converts_its_arguments_is_still_the_act(run):
    ask(run, "move", by="1")
    run.action("move", {"by": 1, "fast": False}, "moved")
    [call] = valid(run.document())["steps"][1]["tool_calls"]
    assert uses(run) == [("move", {"by": "1"}, "moved")]
    assert call["extra"] == {"plural": {"acted_with": {"by": 1, "fast": False}}}


def test_parallel_calls_get_their_own_results_in_any_order(run):
    run.llm(tool_calls=[ToolCall(id="same", name="move", arguments={"by": n}) for n in (1, 2, 3)])
    for number in (3, 1, 2):
        run.action("move", {"by": number}, f"moved {number}")
    assert uses(run) == [("move", {"by": n}, f"moved {n}") for n in (1, 2, 3)]


def test_call_that_was_never_carried_out_is_kept_but_not_counted(run):
    ask(run, "move", by="far")
    run.tool("move", {"by": "far"}, call_id="c1", error="Not a number.", witness="adapter")
    ask(run, "move", by=1)
    run.action("move", {"by": 1}, "moved")
    ask(run, "submit")
    run.llm(messages=[{"role": "tool", "tool_call_id": "c1", "content": "Error: not yet."}])
    ask(run, "move", by=2)
    run.tool("move", {"by": 2}, {"error": "Too far."}, call_id="c1")
    assert uses(run) == [("move", {"by": 1}, "moved")]
    assert sum(len(step.get("tool_calls", ())) for step in valid(run.document())["steps"]) == 4


def test_actions_taken_over_mcp_count_without_an_act(run):
    ask(run, "move", by=1)
    run.tool("move", {"by": 1}, "moved", call_id="c1", witness="adapter")
    run.action("submit", {}, "recorded")
    assert uses(run) == [("move", {"by": 1}, "moved"), ("submit", {}, "recorded")]


def test_action_seen_only_in_the_conversation_is_kept_but_not_claimed(run):
    ask(run, "move", by=1)
    run.llm(messages=[{"role": "tool", "tool_call_id": "c1", "content": "Sorry, not today."}])
    [call] = valid(run.document())["steps"][1]["tool_calls"]
    assert call["extra"] == {"plural": {"executed": False}}


def test_action_that_the_agent_only_claims_is_not_covered_up(run):
    run.action("move", {"by": 1}, "moved")
    run.tool("move", {"by": 1}, "moved")
    run.tool("move", {"by": 2}, "made up")
    assert len(uses(run)) == 2


def test_example_calls_in_a_prompt_are_not_counted(run):
    example = {"id": "c1", "function": {"name": "move", "arguments": '{"by": 1}'}}
    prompt = [
        {"role": "assistant", "tool_calls": [example]},
        {"role": "tool", "tool_call_id": "c1", "content": "an example"},
    ]
    run.llm(messages=prompt, tool_calls=[example])
    run.action("move", {"by": 1}, "moved")
    run.llm(messages=prompt * 2, output="Done.")
    assert uses(run) == [("move", {"by": 1}, "moved")]


def test_nothing_inside_an_episode_ends_it_and_the_submitted_answer_is_last(collector, run):
    tracer = collector.tracer()
    with run.activate():
        with tracer.run("A subtask.") as inner:
            inner.llm(output="A draft.")
            inner.finish("A draft.")
        with pytest.raises(ValueError, match="retried"), tracer.run():
            raise ValueError("retried")
        assert facts(valid(run.document()))["status"] == "in_progress"
        run.finish("Too early.")
        tracer.run().llm(output="More.")
    run.finish({"doors": 12})
    trace = valid(run.document())
    assert said(trace) == [
        ("user", "Do the task."),
        ("agent", "A draft."),
        ("agent", "More."),
        ("agent", '{"doors":12}'),
    ]
    assert (facts(trace)["status"], facts(trace)["answer"]) == ("completed", {"doors": 12})
    assert collector.finished(tracer) == []


@pytest.mark.parametrize("flush", ["steps:2", "interval:0.01"])
def test_progress_goes_to_the_job_even_while_the_hub_stalls(collector, flush):
    tracer, sent = collector.tracer(flush=flush), []
    collector.open.clear()
    tracer.run().finish()
    wait_until(lambda: collector.paths)
    run = episode_run(tracer, "move", send=sent.append)
    run.action("move", {}, 1)
    run.action("move", {}, 2)
    wait_until(lambda: sent and len(tool_uses(valid(sent[-1]))) == 2)
    run.finish("Done.")
    assert facts(valid(sent[0]))["status"] == "in_progress"
    assert facts(valid(sent[0]))["sequence"] < facts(valid(run.document()))["sequence"]
    collector.open.set()
    assert run.id not in [trace["trajectory_id"] for trace in collector.finished(tracer)]


def test_run_in_a_task_left_from_an_ended_episode_warns_and_the_advice_works(collector, caplog):
    tracer = collector.tracer()
    _warn_of_late_run.cache_clear()
    with episode_run(tracer) as run:
        inherited = contextvars.copy_context()
        run.finish("ok")
    inherited.run(lambda: tracer.run("lost").finish())
    assert "context=contextvars.Context()" in caplog.text
    inherited.run(contextvars.Context().run, lambda: tracer.run("kept").finish())
    assert said(collector.only(tracer)) == [("user", "kept")]
