import asyncio
import json
import threading

import atif
import pytest

from plural import Agent, Benchmark, InputError, Job, Resource
from plural_runner.job import baseline as tool_loop
from plural_runner.job import retries
from plural_runner.job.entrants import agent_record
from plural_runner.models import files
from plural_runner.project.agents import load_agent
from tests.support.apps import counting_task, question
from tests.support.jobs import Scored
from tests.support.openai_stub import Reply, call, say
from tests.support.processes import plural, write_files
from tests.support.provider import KEY, SECRET, everything_under, failing, held, provider, rewritten
from tests.support.scripted import ScriptedService, answering


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_BACKOFF_SECONDS", 0.001)


def bare(url="http://127.0.0.1:1/v1", **fields):
    return Agent(**{"name": "bare", "model": "small", "endpoint": url, "api_key": SECRET} | fields)


async def run(exam, script, **options):
    with provider(script) as stub:
        return Scored(await Job(exam, agents=[bare(stub.url)], **options).run_async(), stub)


def trace_of(scored):
    document = json.loads(scored.folder.trace_file(scored.trial.trial_id).read_bytes())
    atif.Trajectory.model_validate(document)
    return document


async def test_baseline_reads_files_acts_and_leaves_a_trace_that_earns_no_finding(project):
    task = counting_task(resources=[Resource.from_text("n.txt", "three")], info={"unit": "doors"})
    script = [call("read_file", path="task-resources/n.txt"), call("add", by=3), say("3 doors")]
    scored = await run(task, script)
    assert (scored.outcome, scored.record.answer) == (("completed", 1), "3 doors")
    assert scored.trial.integrity == scored.trial.not_checked == ()
    assert (scored.trial.usage.prompt_tokens, scored.trial.usage.completion_tokens) == (300, 30)
    assert [action.name for action in scored.record.actions] == ["add"]
    last = scored.service.requests[-1]
    assert last.results == ["three", "3"] and "doors" in last.question
    assert [step["source"] for step in trace_of(scored)["steps"]] == [
        "system",
        "user",
        *["agent"] * 3,
    ]
    assert KEY not in everything_under(project)


async def test_baseline_is_ranked_beside_an_external_agent_and_never_sees_the_key():
    with provider([say("Lyon")]) as stub:
        async with ScriptedService(answering("Paris")) as service:
            agents = [bare(stub.url, sampling={"temperature": 0.2}), service.agent()]
            result = await Job(question(expected="Paris"), agents=agents).run_async()
    ranks = [(each.agent_name, each.external, each.rank) for each in result.aggregates]
    assert ranks == [("vendor", True, 1), ("bare", False, 2)]
    [request] = stub.requests
    assert request.body["temperature"] == 0.2 and "tools" not in request.body
    assert "Paris" not in json.dumps(request.body)


async def test_model_is_told_of_its_mistakes_and_held_to_the_turn_limit():
    mistakes = Reply(calls=[("add", '{"by": ', "a"), ("subtract", {}, "a"), ("add", {"by": "x"})])
    too_many = Reply(calls=[("add", {"by": 3}), ("add", {"by": 50})])
    ignoring_the_end = Reply("3", calls=[("add", {})])
    scored = await run(
        counting_task(limits={"max_turns": 3}), [mistakes, too_many, ignoring_the_end]
    )
    assert scored.outcome == ("completed", 1) and scored.trial.integrity == ()
    assert [action.refused for action in scored.record.actions] == [True, True, False]
    last = scored.service.requests[-1]
    assert ["error" in result for result in last.results] == [True, True, True, False, True]
    assert last.body["tool_choice"] == "none"
    sent_back = last.messages[2]["tool_calls"]
    assert len({each["id"] for each in sent_back}) == 3
    assert sent_back[0]["function"]["arguments"] == "{}"
    trace_of(scored)


async def test_files_are_paged_attached_or_refused(monkeypatch):
    monkeypatch.setattr(files, "PAGE_CHARS", 4)
    contents = {"a.txt": b"abcdef", "b.png": b"\x89PNG", "c.pdf": b"%PDF", "d.bin": b"\0\1"}
    task = question(resources=[Resource.from_bytes(*each) for each in contents.items()])
    wanted = [("a.txt", 1), ("a.txt", 2), ("a.txt", 3), ("d.bin", 1), ("../../project.yaml", 1)]
    wanted += [("b.png", None), ("c.pdf", None)]
    calls = [("read_file", {"path": f"task-resources/{name}", "page": n}) for name, n in wanted]
    last = (await run(task, [Reply(calls=calls), say("42")])).service.requests[-1]
    assert last.results[:2] == ["abcd\n[The file goes on: read page 2.]", "ef"]
    assert all('{"error"' in result for result in last.results[2:5])
    image, pdf = last.messages[-1]["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,iVBORw=="
    assert pdf["file"] == {"filename": "c.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}


@pytest.mark.parametrize(
    "before", [[], [call("add", by=1)], [call("add", by=100)]], ids=["first", "midway", "when done"]
)
async def test_provider_outage_is_an_error_and_not_a_zero(before):
    scored = await run(counting_task(), [*before, *[failing(503)] * 20])
    assert scored.outcome == ("error", None) and "503" in scored.trial.error


async def test_brief_outage_costs_nothing():
    script = [failing(429, retry_after=0), failing(502), call("add", by=3), failing(500), say("3")]
    assert (await run(counting_task(), script)).outcome == ("completed", 1)


async def test_wrong_key_stops_the_agent_early_and_resume_finishes_the_job(monkeypatch, project):
    exam = Benchmark(name="all", tasks=[question(f"q{n}") for n in range(30)])
    with provider(lambda _: say("42")) as stub:
        job = Job(exam, agents=[bare(stub.url)], concurrency=1)
        monkeypatch.setenv(SECRET, "sk-mistyped-key")
        failed = await job.run_async()
        assert {trial.status for trial in failed.trials} == {"error"} and len(stub.requests) < 30
        assert "mistyped" not in everything_under(project)
        monkeypatch.setenv(SECRET, KEY)
        assert (await job.resume_async(failed.job_id)).aggregates[0].mean_floor == 1


class Clock:
    """Lets a test pass an episode's deadline at the moment that it chooses."""

    def __init__(self, monkeypatch):
        self.gate, self._loop, start = (
            threading.Event(),
            asyncio.get_running_loop(),
            tool_loop.BaselineLink.start,
        )

        def remembering(link, episode, message):
            self._episode = episode
            return start(link, episode, message)

        monkeypatch.setattr(tool_loop.BaselineLink, "start", remembering)

    def run_out(self):
        self._loop.call_soon_threadsafe(self._episode._expire)
        return held(say("too late"), self.gate)


@pytest.mark.parametrize(
    ("before", "outcome"),
    [
        ([call("add")], ("agent_failure", 0)),
        ([call("add"), failing(503)], ("error", None)),
        ([], ("error", None)),
    ],
    ids=["slow model", "time lost to an outage", "provider never answers"],
)
async def test_missed_deadline_is_a_zero_only_if_the_provider_was_well(
    monkeypatch, before, outcome
):
    clock, script = Clock(monkeypatch), list(before)
    scored = await run(counting_task(), lambda _: script.pop(0) if script else clock.run_out())
    clock.gate.set()
    assert scored.outcome == outcome and scored.trial.integrity == ()
    assert trace_of(scored)["extra"]["plural"]["status"] == "failed"


async def test_outgrowing_its_context_is_the_models_own_failure():
    script = [call("add"), failing(400, "This model's maximum context length is 8192 tokens.")]
    scored = await run(counting_task(), script)
    assert scored.outcome == ("agent_failure", 0) and scored.trial.integrity == ()


async def test_model_that_never_answers_cannot_run_up_a_bill(monkeypatch):
    monkeypatch.setattr(tool_loop, "SPARE_REPLIES", 3)
    task = question(resources=[Resource.from_text("a", "a")], limits={"max_turns": 1})
    scored = await run(task, lambda _: call("read_file", path="task-resources/a"))
    assert (scored.outcome, len(scored.service.requests)) == (("agent_failure", 0), 5)


async def test_crashing_app_is_an_error_that_the_model_never_hears_of():
    scored = await run(counting_task(), [call("crash"), say("?")])
    assert (scored.outcome, len(scored.service.requests)) == (("error", None), 1)


def test_revision_covers_what_decides_behaviour_and_not_the_key():
    changed = [bare(model="large"), bare("http://localhost:2/v1"), bare(sampling={"seed": 1})]
    revisions = [agent_record(each).revision for each in [bare(), bare(version="2"), *changed]]
    assert len(set(revisions)) == 5
    assert agent_record(bare(api_key="OTHER", harness="tool-loop")).revision == revisions[0]


@pytest.mark.parametrize(
    "line",
    [
        "harness: tool-loop",
        "endpoint: https://api.example.com/v1",
        "provider: openai",
        "sampling: {temperature: 0}",
        "temperature: 0",
        "secrets: [A_KEY]",
        "api_key: A_KEY",
    ],
)
def test_external_agent_with_a_baselines_setting_is_refused_by_name(project, line):
    external = "external: {url: 'https://agents.example.com', signing_key: A_SIGNING_KEY}"
    write_files(project, {"agents/mixed/agent.yaml": f"{external}\n{line}\n"})
    with pytest.raises(
        InputError, match=f"line 2: {line.split(':')[0]} can't be set on an External"
    ):
        load_agent(project, "mixed")


def test_python_refuses_the_same_mix_and_an_agent_that_is_neither():
    with pytest.raises(InputError, match="endpoint can't be set on an External Agent"):
        bare(external={"url": "https://agents.example.com", "signing_key": "A_SIGNING_KEY"})
    with pytest.raises(InputError, match="endpoint is missing"):
        Agent(name="neither", model="small")


def test_baseline_from_the_command_line(project):
    task = "verifiers: exact\nexpected: Paris\n"
    write_files(project / "tasks/capital", {"task.yaml": task, "instruction.md": "Of France?"})
    with provider([say("OK"), say("No tools for me."), say("Paris")]) as stub:
        plural(
            "agent", "init", "bare", "--model", "small", "--endpoint", stub.url, "--api-key", SECRET
        )
        assert load_agent(project, "bare") == bare(stub.url, harness="tool-loop")
        [listed] = json.loads(plural("agent", "list", "--json").stdout)
        tested = json.loads(plural("agent", "test", "bare", "--json").stdout)
        ran = json.loads(plural("run", "--task", "capital", "--agent", "bare", "--json").stdout)
    assert (listed["external"], listed["model"], listed["url"]) == (False, "small", stub.url)
    assert [check["outcome"] for check in tested["checks"]] == ["passed", "warning"]
    assert (ran["trials"][0]["score"], ran["trials"][0]["integrity"]) == (1, [])


async def test_thinking_that_a_server_leaves_in_the_reply_is_no_part_of_the_answer(project):
    scored = await run(question("q", expected="7"), [say("<think>\n3 + 4\n</think>\n\n7")])
    assert (scored.outcome, scored.record.answer) == (("completed", 1), "7")
    assert trace_of(scored)["steps"][-1]["reasoning_content"] == "3 + 4"


@pytest.mark.parametrize(
    ("reason", "said"), [("length", "Raise max_tokens"), ("content_filter", "content filter")]
)
async def test_reply_that_was_cut_off_before_its_answer_says_so(project, reason, said):
    cut_off = rewritten(say("<think>First"), lambda body: body.replace('"stop"', f'"{reason}"'))
    scored = await run(question("q"), [cut_off])
    assert scored.outcome == ("agent_failure", 0) and said in scored.trial.error
