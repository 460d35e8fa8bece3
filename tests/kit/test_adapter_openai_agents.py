import asyncio
import dataclasses
import json

import agents
import pytest
from agents import Runner
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tracing.processors import BatchTraceProcessor
from openai import BadRequestError

from plural.external import openai_agents, serve
from plural_external.tracing.answers import final_answer
from plural_external.tracing.tracer import episode_tracer
from tests.support.frameworks import assert_two_lookups, lookup, sdk_agent, two_lookups
from tests.support.openai_stub import call, openai_stub, refuse, say
from tests.support.serving import served
from tests.support.tally import assert_honest_success, project, run_job, tally_task
from tests.support.tracing import episode_run, facts, model_steps, said, text, tool_uses, valid


@pytest.fixture(autouse=True)
def tracer(collector):
    tracer = collector.tracer()
    openai_agents.install(tracer, replace=True)
    agents.set_tracing_disabled(False)
    yield tracer
    [processor] = agents.tracing.get_trace_processors()
    agents.set_trace_processors([])
    assert not processor._nodes


async def streamed(agent, question, **options):
    result = Runner.run_streamed(agent, question, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.parametrize("api", ["responses", "chat"])
@pytest.mark.parametrize("how", ["sync", "async", "streamed"])
async def test_run_becomes_one_trace(collector, tracer, api, how):
    starts = {
        "sync": lambda *given: asyncio.to_thread(Runner.run_sync, *given),
        "async": Runner.run,
        "streamed": streamed,
    }
    with openai_stub(two_lookups) as stub:
        result = await starts[how](sdk_agent(stub, api), "A")
    trace = collector.only(tracer)
    assert_two_lookups(trace)
    assert trace["final_metrics"]["total_cached_tokens"] == 80
    assert final_answer(result) == "Both of A shipped."


async def test_100_concurrent_runs_each_hold_their_own_steps(collector, tracer):
    with openai_stub(two_lookups) as stub:
        agent = sdk_agent(stub, "chat")
        await asyncio.gather(*(Runner.run(agent, f"Q{n}-") for n in range(100)))
    traces = {said(trace)[1][1]: trace for trace in collector.finished(tracer)}
    assert len(collector.traces) == 100
    for number in range(100):
        assert_two_lookups(traces[f"Q{number}-"], f"Q{number}-")


def test_install_keeps_the_upload_to_openai_unless_told_to_replace_it(tracer):
    class NoUpload:
        def export(self, items):
            raise AssertionError

    upload = BatchTraceProcessor(NoUpload())
    agents.set_trace_processors([upload])
    openai_agents.install(tracer)
    openai_agents.install(tracer)
    first, ours = agents.tracing.get_trace_processors()
    assert first is upload
    openai_agents.install(tracer, replace=True)
    assert agents.tracing.get_trace_processors() == (ours,)


@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_handoff_stays_in_one_trace_with_both_prompts(collector, tracer, api):
    with openai_stub([call("transfer_to_billing"), say("Paid.")]) as stub:
        billing = sdk_agent(stub, api, name="billing", instructions="You bill.")
        await Runner.run(sdk_agent(stub, api, handoffs=[billing]), "Pay.")
    trace = collector.only(tracer)
    assert said(trace)[1:] == [
        ("user", "Pay."),
        ("agent", ""),
        ("system", "You bill."),
        ("agent", "Paid."),
    ]
    assert tool_uses(trace) == [("transfer_to_billing", {}, '{"assistant": "billing"}')]


@pytest.mark.parametrize("start", [Runner.run, streamed])
async def test_model_failure_and_max_turns_fail_the_run(collector, tracer, start):
    with openai_stub([refuse(400, "Too long."), call("lookup", order="A")]) as stub:
        with pytest.raises(BadRequestError):
            await start(sdk_agent(stub), "A")
        with pytest.raises(agents.MaxTurnsExceeded):
            await start(sdk_agent(stub), "A", max_turns=1)
    refused, endless = map(facts, collector.finished(tracer))
    assert refused["status"] == endless["status"] == "failed"
    assert "Too long." in refused["error"]
    assert "turns" in endless["error"].lower()


@pytest.mark.parametrize("start", [Runner.run, streamed])
async def test_tripped_guardrail_fails_the_run(collector, tracer, start):
    @agents.input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, given):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    with openai_stub() as stub, pytest.raises(agents.InputGuardrailTripwireTriggered):
        await start(sdk_agent(stub, input_guardrails=[on_topic]), "A")
    assert "Tripwire" in facts(collector.only(tracer))["error"]


async def test_failure_that_the_agent_gets_past_is_not_the_run_s(collector, tracer):
    script = [call("lookup", order="lost"), call("ask", input="?"), refuse(400, "No."), say("Oh.")]
    with openai_stub(script) as stub:
        helper = sdk_agent(stub, name="helper").as_tool("ask", "Ask.")
        agent = sdk_agent(stub, tools=[agents.function_tool(lookup), helper])
        try:
            raise KeyError("earlier")
        except KeyError:
            await Runner.run(agent, "A")
    trace = collector.only(tracer)
    assert (facts(trace)["status"], facts(trace)["answer"]) == ("completed", "Oh.")
    assert [name for name, _, _ in tool_uses(trace)] == ["lookup", "ask"]
    assert "error" in trace["steps"][2]["observation"]["results"][0]["extra"]["plural"]


async def test_answer_is_the_tool_s_output_when_the_run_stops_on_it(collector, tracer):
    with openai_stub([call("lookup", order="A")]) as stub:
        result = await Runner.run(sdk_agent(stub, tool_use_behavior="stop_on_first_tool"), "A")
    assert facts(collector.only(tracer))["answer"] == result.final_output == "A shipped"


async def test_structured_output_is_the_answer():
    @dataclasses.dataclass
    class Count:
        doors: int

    with openai_stub([say('{"response": {"doors": 12}}')]) as stub:
        result = await Runner.run(sdk_agent(stub, output_type=Count), "Count.")
    assert final_answer(result) == {"doors": 12}


async def test_run_resumed_after_an_approval_is_traced_too(collector, tracer):
    with openai_stub([call("lookup", order="A"), say("Shipped.")]) as stub:
        agent = sdk_agent(stub, tools=[agents.function_tool(lookup, needs_approval=True)])
        state = (await Runner.run(agent, "A")).to_state()
        state.approve(state.get_interruptions()[0])
        await Runner.run(agent, state)
    paused, resumed = collector.finished(tracer)
    assert "answer" not in facts(paused)
    assert tool_uses(resumed) == [("lookup", {"order": "A"}, "A shipped")]
    assert facts(resumed)["answer"] == "Shipped."


@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_run_without_sensitive_data_still_has_its_steps_and_tokens(collector, tracer, api):
    config = agents.RunConfig(trace_include_sensitive_data=False)
    with openai_stub(two_lookups) as stub:
        await Runner.run(sdk_agent(stub, api), "Private", run_config=config)
    trace = collector.only(tracer)
    assert tool_uses(trace) == [("lookup", {}, None)] * 2
    assert trace["final_metrics"]["total_prompt_tokens"] == 200
    assert "Private" not in text(trace)


async def test_episodes_that_share_a_trace_id_stay_apart(collector):
    openai_agents.install(replace=True)

    async def work(question):
        run = episode_run(episode_tracer(), "lookup", input=question)

        @agents.function_tool(name_override="lookup")
        def act(order: str) -> str:
            run.action("lookup", {"order": order}, lookup(order))
            return lookup(order)

        config = agents.RunConfig(trace_id="trace_" + "0" * 32)
        with run.activate():
            await Runner.run(sdk_agent(stub, tools=[act]), question, run_config=config)
        return valid(run.document())

    with openai_stub(two_lookups) as stub:
        traces = await asyncio.gather(work("A"), work("B"))
    for question, trace in zip("AB", traces, strict=True):
        assert [use[2] for use in tool_uses(trace)] == [f"{question}{n} shipped" for n in "12"]
        assert (len(model_steps(trace)), facts(trace)["status"]) == (2, "in_progress")
    assert collector.paths == []


async def test_with_the_sdk_s_tracing_off_an_episode_still_has_its_acts(collector, tracer):
    run = episode_run(tracer, "lookup")

    @agents.function_tool(name_override="lookup")
    def act(order: str) -> str:
        run.action("lookup", {"order": order}, "shipped")
        return "shipped"

    config = agents.RunConfig(tracing_disabled=True)
    with openai_stub([call("lookup", order="A"), say("Done.")]) as stub, run.activate():
        await Runner.run(sdk_agent(stub, tools=[act]), "A", run_config=config)
    trace = valid(run.document())
    assert (model_steps(trace), tool_uses(trace)) == ([], [("lookup", {"order": "A"}, "shipped")])


async def test_scripted_model_s_empty_spans_are_no_steps(collector, tracer):
    steps = [[function_call("lookup", {"order": "A"}, call_id="c")], [assistant_message("Done.")]]
    model = ScriptedModel(steps, emit_traces=True)
    await Runner.run(agents.Agent("a", model=model, tools=[agents.function_tool(lookup)]), "A")
    trace = collector.only(tracer)
    assert (model_steps(trace), tool_uses(trace)) == ([], [("lookup", {"order": "A"}, "A shipped")])


async def test_history_that_a_handoff_nests_in_one_message_obeys_capture(collector):
    tracer = collector.tracer(capture={"tool_arguments": False, "tool_results": False})
    openai_agents.install(tracer, replace=True)
    script = [call("lookup", order="SECRET"), call("transfer_to_b"), say("Done."), say("Bye.")]
    with openai_stub(script) as stub:
        agent = sdk_agent(stub, handoffs=[sdk_agent(stub, name="B")])
        nested = agents.RunConfig(nest_handoff_history=True)
        result = await Runner.run(agent, "Help.", run_config=nested)
        again = [*result.to_input_list(), {"role": "user", "content": "Thanks."}]
        await Runner.run(result.last_agent, again)
    assert "SECRET shipped" in json.dumps(stub.requests[-1].body)
    written = text(collector.finished(tracer))
    assert "CONVERSATION HISTORY" in written and "SECRET" not in written


def test_ready_made_tool_that_a_guardrail_turns_back_earns_no_finding(tmp_path):
    @agents.tool_input_guardrail
    def guard(_):
        return agents.ToolGuardrailFunctionOutput.reject_content("That needs a manager.")

    async def work(episode, run):
        tools = openai_agents.episode_tools(episode)
        for tool in tools:
            tool.tool_input_guardrails = [guard]
        model = ScriptedModel([[function_call("mark", {}, call_id="c")], [assistant_message("ok")]])
        return await Runner.run(agents.Agent(name="a", model=model, tools=tools), "Go.")

    with project(tmp_path), served(serve.app(work)) as url:
        records = run_job([tally_task("t")], {"vendor": url})
    assert_honest_success(records[0])
    assert (records.calls(records[0]), records[0].actions) == (["mark"], [])
