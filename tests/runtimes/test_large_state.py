"""A large State is stored once, and each Trial's as a patch that gives it back exactly."""

import copy
import json

import pytest
from hypothesis import given

from plural import Job
from plural.protocol import jsontext
from plural_runner.definitions.copies import fresh_copy
from plural_runner.definitions.root import import_file
from plural_runner.results import patch
from tests.support.data import public_data
from tests.support.scripted import ScriptedService
from tests.support.strategies import json_objects, json_values

AIRLINE = """
import gzip, json
from pathlib import Path
from plural import *

SOURCE, FOLDER, COUNT = %r
DATABASE = {
    name: json.loads(gzip.decompress(Path(FOLDER, name + ".json.gz").read_bytes()))
    for name in ("flights", "reservations", "users")
}
TEXT = json.dumps(DATABASE) if SOURCE == "reset" else None

class Books(State):
    db: dict = DATABASE if SOURCE == "default" else {}

class Airline(App[Books]):
    def reset(self):
        if TEXT:
            self.state.db = json.loads(TEXT)

    @action
    def cancel(self, reservation: str) -> None:
        self.state.db["reservations"][reservation]["status"] = "cancelled"

def exam(worth):
    def only_that_one(episode):
        found = episode.state["db"]["reservations"].items()
        cancelled = [name for name, each in found if each.get("status") == "cancelled"]
        is_whole = len(episode.state["db"]["users"]) == 500
        return worth * (is_whole and cancelled == [episode.task.name])

    shared = dict(
        instructions="Cancel it.",
        environment=Environment(name="airline", apps=[Airline()]),
        verifiers=[DeterministicVerifier(name="one", check=only_that_one)],
        initial_state={"db": DATABASE} if SOURCE == "initial_state" else {},
    )
    names = list(DATABASE["reservations"])[:COUNT]
    return Benchmark(name="all", tasks=[Task(name=name, **shared) for name in names])
"""


@pytest.mark.parametrize(
    ("source", "count"), [("initial_state", 200), ("default", 3), ("reset", 3)]
)
async def test_trials_on_the_airline_database_leave_a_small_folder(project, source, count):
    async def script(caller):
        await caller.act("cancel", reservation=caller.task["name"])
        return {"response": None}

    (project / "air.py").write_text(AIRLINE % ((source, str(public_data("tau-airline")), count),))
    air = import_file("air", str(project / "air.py"))
    async with ScriptedService(script) as service:
        result = await Job(air.exam(1), agents=[service.agent()]).run_async()
    assert [trial.score for trial in result.trials] == [1] * count
    stored = sum(path.stat().st_size for path in (project / ".plural").rglob("*"))
    assert stored < len(json.dumps(air.DATABASE)) + 10_000 * count < 20_000_000
    if count < 200:
        rescored = await Job(air.exam(0.5)).rescore_async(result.job_id)
        assert [trial.score for trial in rescored.trials] == [0.5] * count


@given(json_objects, json_objects, json_values)
def test_a_patch_gives_back_the_same_bytes(old, more, other):
    for before, after in [(old, more), (old, old | more), ([old, other], [old | more, other, 1.0])]:
        changes = jsontext.loads(jsontext.dumps(list(patch.diff(before, after))))
        assert jsontext.dumps(patch.apply(copy.deepcopy(before), changes)) == jsontext.dumps(after)


def test_a_fresh_copy_keeps_what_is_shared_inside_it_and_shares_nothing_with_the_original():
    class Row:
        def __init__(self):
            self.cells = []

    class Connection:
        def __deepcopy__(self, memo):
            return self

    row, connection = Row(), Connection()
    for original in ({"a": row, "b": row}, {"a": row, "b": row, "kept": connection}):
        first, second = fresh_copy(original), fresh_copy(original)
        assert first["a"] is first["b"]
        assert len({id(each["a"].cells) for each in (first, second, original)}) == 3
        assert first.get("kept") is original.get("kept")
