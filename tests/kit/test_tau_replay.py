"""200 real conversations, replayed through `serve.app` and the tracer."""

import copy
import gzip
import json

import pytest

from plural import App, DeterministicVerifier, Environment, State, Task, action
from plural.external import serve
from plural_external.episode.http_link import HttpLink
from tests.support.data import public_data
from tests.support.serving import served
from tests.support.tally import project, run_job


class Recorded(State):
    results: list[str] = []


class Airline(App[Recorded]):
    """tau-bench's airline tools, which return what they did in the recording."""

    def _next(self):
        return self.state.results.pop(0)

    @action
    def get_user_details(self, user_id: str) -> str:
        return self._next()

    @action
    def get_reservation_details(self, reservation_id: str) -> str:
        return self._next()

    @action
    def list_all_airports(self) -> str:
        return self._next()

    @action
    def search_direct_flight(self, origin: str, destination: str, date: str) -> str:
        return self._next()

    @action
    def search_onestop_flight(self, origin: str, destination: str, date: str) -> str:
        return self._next()

    @action
    def book_reservation(
        self,
        user_id: str,
        origin: str,
        destination: str,
        flight_type: str,
        cabin: str,
        flights: list[dict],
        passengers: list[dict],
        payment_methods: list[dict],
        total_baggages: int,
        nonfree_baggages: int,
        insurance: str,
    ) -> str:
        return self._next()

    @action
    def update_reservation_flights(
        self, reservation_id: str, cabin: str, flights: list[dict], payment_id: str
    ) -> str:
        return self._next()

    @action
    def update_reservation_baggages(
        self, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
    ) -> str:
        return self._next()

    @action
    def update_reservation_passengers(self, reservation_id: str, passengers: list[dict]) -> str:
        return self._next()

    @action
    def cancel_reservation(self, reservation_id: str) -> str:
        return self._next()

    @action
    def send_certificate(self, user_id: str, amount: int) -> str:
        return self._next()

    @action
    def calculate(self, expression: str) -> str:
        return self._next()

    @action
    def think(self, thought: str) -> str:
        return self._next()

    @action
    def transfer_to_human_agents(self, summary: str) -> str:
        return self._next()


def replayed_whole(episode):
    return float(not episode.state["results"])


@pytest.fixture(scope="module")
def conversations():
    with gzip.open(public_data("tau-airline/gpt-4o-airline.json.gz")) as file:
        return [episode["traj"] for episode in json.load(file)]


def replay(conversations, folder, **options):
    """Run one Task for each of the named *conversations*."""

    def work(episode, run):
        messages, answer = conversations[episode.task.name], None
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            calls = message.get("tool_calls") or []
            answer = message["content"] or answer
            run.llm(
                model="gpt-4o",
                messages=messages[:index],
                output=message["content"],
                tool_calls=calls,
            )
            for call in calls:
                name, arguments = (
                    call["function"]["name"],
                    json.loads(call["function"]["arguments"]),
                )
                result = episode.act(name, **arguments)
                assert result == messages[index + 1]["content"]
                run.tool(name, arguments=arguments, result=result, call_id=call["id"])
        return answer

    environment = Environment(name="airline", apps=[Airline()])
    verifier = DeterministicVerifier(name="whole", check=replayed_whole)
    tasks = [
        Task(
            name=name,
            instructions=messages[1]["content"],
            environment=environment,
            initial_state={"results": [m["content"] for m in messages if m["role"] == "tool"]},
            verifiers=[verifier],
        )
        for name, messages in conversations.items()
    ]
    with project(folder), served(serve.app(work)) as url:
        return run_job(tasks, {"gpt-4o": url}, **options)


@pytest.mark.parametrize("transport", ["http", "channel"])
def test_honest_replay_of_real_conversations_has_no_finding(conversations, tmp_path, transport):
    named = {f"c{number}": messages for number, messages in enumerate(conversations)}
    records = replay(named, tmp_path, transport=transport)
    outcomes = [
        (r.trial.status, r.trial.score, r.trial.integrity, r.trial.not_checked) for r in records
    ]
    assert outcomes == [("completed", 1, (), ())] * 200
    assert sum(len(record.actions) for record in records) == 1164
    assert sum(len(records.calls(record)) for record in records) == 1164


def calling_step(trace):
    return next(step for step in trace["steps"] if step.get("tool_calls"))


def add_a_call(trace):
    calls = calling_step(trace)["tool_calls"]
    calls.append({**copy.deepcopy(calls[0]), "tool_call_id": "invented"})


def hide_a_call(trace):
    step = calling_step(trace)
    del step["tool_calls"], step["observation"]


TAMPERING = {
    "no_trace": dict.clear,
    "actions_not_observed": add_a_call,
    "actions_not_traced": hide_a_call,
    "answer_differs": lambda trace: trace["steps"][-1].update(message="Something else."),
    "trace_outside_episode": lambda trace: trace["steps"][1].update(timestamp="2020-01-01T00:00Z"),
}


def test_each_tampered_trace_gives_exactly_its_finding(conversations, tmp_path, monkeypatch):
    send = HttpLink.send

    def tampered(link, head, body, waiter):
        if head["op"] == "trace":
            trace = json.loads(body)
            TAMPERING[link._start.task.name](trace)
            body = json.dumps(trace).encode()
        send(link, head, body, waiter)

    monkeypatch.setattr(HttpLink, "send", tampered)
    records = replay(dict.fromkeys(TAMPERING, conversations[0]), tmp_path, transport="http")
    found = {r.trial.task: [finding.code for finding in r.trial.integrity] for r in records}
    assert found == {code: [code] for code in TAMPERING}
    assert [record.trial.score for record in records] == [1] * 5
