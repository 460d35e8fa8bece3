import json

import openai
import pytest

from plural import Agent, Environment, Job, JudgeVerifier, Task
from tests.support.apps import Counter, counting_task, question
from tests.support.hubs import hub_process
from tests.support.jobs import Scored
from tests.support.processes import plural
from tests.support.provider import KEY, SECRET, everything_under
from tests.support.scripted import answering

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]
BRIEF = {"model": "smol", "temperature": 0}


async def run_baseline(url, task):
    sampling = {"temperature": 0, "max_tokens": 48}
    agent = Agent(name="smol", model="smol", endpoint=url, api_key=SECRET, sampling=sampling)
    scored = Scored(await Job(task, agents=[agent]).run_async(), None)
    print(scored.trial, scored.record.actions, repr(scored.record.answer))
    return scored


async def test_baseline_answers_a_question(llama):
    task = Task(name="capital", instructions=QUESTION, expected="Paris", verifiers=["exact"])
    scored = await run_baseline(llama, task)
    assert (scored.trial.status, scored.trial.integrity) == ("completed", ())
    assert "Paris" in scored.record.answer and scored.trial.usage.completion_tokens > 0


async def test_baseline_takes_an_action(llama):
    environment = Environment(name="tally", apps=[Counter()], limits={"max_turns": 1})
    verifiers = counting_task().verifiers
    task = Task(
        name="add", instructions="Add 3.", environment=environment, expected=3, verifiers=verifiers
    )
    scored = await run_baseline(llama, task)
    assert (scored.trial.status, scored.trial.integrity) == ("completed", ())
    assert [action.name for action in scored.record.actions] == ["add"]


async def test_baseline_that_outgrows_its_context_fails(llama):
    task = Task(name="long", instructions="word " * 6000, expected="1", verifiers=["exact"])
    assert (await run_baseline(llama, task)).outcome == ("agent_failure", 0)


async def test_judge_gives_a_verdict_or_an_error_but_never_a_guess(llama, score):
    judge = JudgeVerifier(
        name="reader",
        model="smol",
        endpoint=llama,
        api_key=SECRET,
        rubric="Score 1 if the answer names the same city as the reference.",
        sampling={"max_tokens": 96},
    )
    scored = await score(question(expected="Paris", verifiers=[judge]), answering("Paris"))
    [verdict] = scored.record.verdicts
    print(verdict)
    if verdict.error:
        assert scored.outcome == ("error", None) and "isn't a JSON verdict" in verdict.error
    else:
        assert scored.outcome == ("completed", verdict.score) and verdict.evidence is not None


@pytest.fixture
def hub(llama, tmp_path, monkeypatch):
    data = ("--data", tmp_path / "hub")
    made = plural("hub", "key", "create", "--role", "owner", *data)
    gateway = ("--upstream", llama, "--token-budget", 600, "--reply-tokens", 16)
    with hub_process(
        *data, *gateway, "--price", "smol=1/2", env={"PLURAL_UPSTREAM_KEY": KEY}
    ) as hub:
        monkeypatch.setenv("PLURAL_API_URL", hub.url)
        monkeypatch.setenv("PLURAL_API_KEY", made.stdout.strip())
        yield hub


def client_of(caller):
    gateway = caller.start["gateway"]
    return openai.AsyncOpenAI(base_url=gateway["url"], api_key=gateway["key"], max_retries=0)


async def test_gateway_counts_what_the_model_counts(hub, score, project):
    counted, texts = [], []

    async def agent(caller):
        async with client_of(caller) as client:
            assert [model.id async for model in client.models.list()] == ["smol"]
            whole = await client.chat.completions.create(messages=ASKED, **BRIEF)
            stream = await client.chat.completions.create(
                messages=ASKED, stream=True, stream_options={"include_usage": True}, **BRIEF
            )
            *chunks, last = [chunk async for chunk in stream]
            for usage in (whole.usage, last.usage):
                counted.append((usage.prompt_tokens, usage.completion_tokens))
            texts.append(whole.choices[0].message.content)
            texts.append("".join(chunk.choices[0].delta.content or "" for chunk in chunks))
            whole = await client.responses.create(input=QUESTION, **BRIEF)
            events = await client.responses.create(input=QUESTION, stream=True, **BRIEF)
            streamed = [event async for event in events][-1].response
            for each in (whole, streamed):
                counted.append((each.usage.input_tokens, each.usage.output_tokens))
                texts.append(each.output_text)
        return {"response": texts[0]}

    usage = (await score(question(), agent, record=True, retries=0)).trial.gateway
    print(usage, json.dumps(texts))
    assert len(texts) == 4 and all("Paris" in text for text in texts)
    assert (usage.calls, usage.estimated_calls, usage.failed_calls) == (4, 0, 0)
    assert [usage.prompt_tokens, usage.completion_tokens] == list(
        map(sum, zip(*counted, strict=True))
    )
    assert max(written for _, written in counted) <= 16
    assert KEY not in everything_under(project)


async def test_budget_stops_an_agent_that_abandons_its_streams(hub, score):
    story = [{"role": "user", "content": "Tell a very long story about the sea. " * 10}]

    async def agent(caller):
        async with client_of(caller) as client:
            try:
                while True:
                    stream = await client.chat.completions.create(
                        messages=story, stream=True, **BRIEF
                    )
                    await stream.close()
            except openai.RateLimitError as refusal:
                return {"error": refusal.code}

    scored = await score(question(), agent, record=True, retries=0)
    print(usage := scored.trial.gateway, scored.trial.error)
    assert scored.outcome == ("agent_failure", 0) and usage.budget_spent
    assert 400 < usage.prompt_tokens + usage.completion_tokens <= 600
    assert usage.estimated_calls == 0
