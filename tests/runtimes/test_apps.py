"""What Apps and Verifiers can count on, wherever they run."""

import asyncio
import collections
import dataclasses
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading

import pytest

from plural import App, InputError, Resource, State, action
from plural_runner.runtime.printed import Printed
from tests.runtimes.apps import Desk, Switch, tasks
from tests.runtimes.helpers import living, note_ok, observe, records, until, vendor
from tests.support.processes import plural, write_files
from tests.support.scripted import KEY, SECRET


async def test_every_trial_starts_fresh_and_runs_sync_and_async_actions(runtime, score):
    async def script(caller):
        await caller.act("note", text="a")
        await caller.act("note", text="")
        await caller.act("note_later", text="done")
        return {"response": (await caller.act("note", text="late"))[0]}

    exam = tasks(
        runtime, "abc", expected=["first", "a", "done"], initial_state={"notes": ["first"]}
    )
    scored = await score(exam, script, concurrency=1)
    for name, record in records(scored).items():
        assert (record.trial.score, record.answer) == (1, 409)
        assert record.first_observation == {"task": name, "start": 0}
        seen = [action.observation for action in record.actions]
        assert seen == [[2, 1, 1], {"error": "Write something."}, [3, 2, 2]]
    assert len(scored.trials) == 3


async def test_nothing_that_an_app_was_given_carries_over(runtime, score):
    @dataclasses.dataclass(frozen=True, eq=False)
    class Box:
        items: list

    class Account(State):
        box: Box = Box([])
        balance: int = 0
        owner: str = ""

    class Bank(App[Account]):
        log, spare = collections.deque(), Box([])
        numbers, dice = itertools.count(1), random.Random(0)

        def __init__(self):
            self.state = Account(balance=100, owner="nobody")

        @action("go")
        def add(self) -> list:
            places = self.state.box.items, self.log, self.spare.items
            for place in places:
                place.append(1)
            drawn = next(self.numbers), self.dice.randrange(100)
            return [*map(len, places), *drawn, self.state.balance, self.state.owner]

    async def script(caller):
        return {"response": await observe(caller, "go")}

    exam = tasks(runtime, "ab", apps=[Bank()], initial_state={"owner": "us"})
    found = records(await score(exam, script, concurrency=1))
    assert [record.answer for record in found.values()] == [[1, 1, 1, 1, 49, 100, "us"]] * 2


def test_a_state_field_without_a_type_is_refused():
    with pytest.raises(InputError, match=r"Cart.items has no type.*`items: list = "):

        class Cart(State):
            MOST = 3
            items = []


async def test_several_apps_keep_a_state_each_and_read_the_tasks_files(runtime, score, project):
    async def script(caller):
        await caller.act("flip")
        await caller.act("note", text=await observe(caller, "read", name="task-resources/a/b.txt"))
        return {"response": None}

    async def check(episode):
        return episode.state == episode.expected

    (project / "b.txt").write_text("from a file")
    (project / "b.txt").chmod(0o600)
    exam = tasks(
        runtime,
        ["both"],
        apps=[Desk(), Switch()],
        check=check,
        initial_state={"Desk": {"start": 5}, "Switch": {"lit": True}},
        resources=[Resource.from_file("b.txt", name="a/b.txt")],
        expected={"Desk": {"notes": ["from a file"], "start": 5}, "Switch": {"lit": False}},
    )
    scored = await score(exam, script)
    assert scored.outcome == ("completed", 1), scored.record
    first = {"Desk": {"task": "both", "start": 5}, "Switch": "lit"}
    assert scored.service.starts[0]["observation"] == first


async def test_workers_are_reused_and_hold_no_keys(runtime, score, monkeypatch, shares_workers):
    async def script(caller):
        return {"response": await observe(caller, "where")}

    def check(episode):
        return float(
            not any("hidden" in value or "whsec" in value for value in os.environ.values())
        )

    for name in ("PLURAL_API_KEY", "OPENAI_API_KEY_2", "OTHER_SIGNING_KEY", "MODEL_AUTH_TOKEN"):
        monkeypatch.setenv(name, "hidden")
    monkeypatch.setenv("ODDLY_NAMED", KEY)
    monkeypatch.setenv("SETTINGS", f"vendor={KEY}")
    monkeypatch.setenv("MAPS_API_KEY", "needed")
    exam = tasks(runtime | {"env": ["MAPS_API_KEY", SECRET]}, "abcd", check=check)
    scored = await score(exam, script, concurrency=1)
    places = [record.answer for record in records(scored).values()]
    assert set(scored.outcomes.values()) == {("completed", 1)}
    for place in places:
        assert not {"hidden", KEY}.intersection(place["environment"].values())
        assert place["environment"]["MAPS_API_KEY"] == "needed"
    if shares_workers:
        pids = {place["pid"] for place in places}
        assert os.getpid() not in pids
        assert len(pids) < len(places)


async def test_an_action_that_blocks_holds_up_no_other_episode(runtime, score):
    """No action can return until the test has seen all of them running."""
    names, marker = "abcdef", f"{os.getpid()}.25"

    async def script(caller):
        code = f"import os; os.execlp('sleep', 'sleep', '{marker}')"
        await observe(caller, "python", code=code)
        return await note_ok(caller)

    def blocked():
        return [pid for pid, (_, command) in living().items() if command == ["sleep", marker]]

    running = asyncio.create_task(score(tasks(runtime, names), script))
    await until(lambda: running.done() or len(blocked()) == len(names))
    for pid in blocked():
        os.kill(pid, signal.SIGTERM)
    assert (await running).outcomes == dict.fromkeys(names, ("completed", 1))


async def test_whatever_an_app_prints_is_in_its_trials_log(runtime, score):
    async def script(caller):
        await caller.act("shout", text=caller.task["name"])
        return await note_ok(caller)

    for name, record in records(await score(tasks(runtime, "abc"), script)).items():
        for way in ("python", "stderr", "subprocess", "c", "checking"):
            assert f"{way} {name}" in record.output
        assert re.findall(r"(?:python|stderr|checking) (\w)", record.output) == [name] * 3


async def test_a_log_keeps_the_end_of_a_flood_in_order(runtime, score):
    async def script(caller):
        await caller.act("flood")
        await caller.act("shout", text="it")
        return await note_ok(caller)

    output = (await score(tasks(runtime, "a"), script)).record.output
    lines = [f"{way} it" for way in ("python", "stderr", "subprocess", "c", "thread")]
    assert output.splitlines()[-7:] == ["the end", *lines, "checking a"]
    assert len(output) < 70_000


async def test_a_large_state_is_stored_once_and_scored_exactly(runtime, score):
    async def script(caller):
        await caller.act("note", text=caller.task["name"])
        return {"response": None}

    def check(episode):
        *before, last = episode.state["notes"]
        return before == [f"é{n}" for n in range(100_000)] and last == episode.task.name

    notes = {"notes": [f"é{n}" for n in range(100_000)]}
    scored = await score(tasks(runtime, "abc", check=check, initial_state=notes), script)
    assert scored.outcomes == dict.fromkeys("abc", ("completed", 1))
    assert len({record.state.base for record in records(scored).values()}) == 1


async def test_an_app_that_cannot_travel_is_refused_before_any_start(runtime, score):
    app = Desk()
    app.lock = threading.Lock()
    with pytest.raises(InputError, match=r"can't be sent .*lock.*\n.*in the App's reset"):
        await score(tasks(runtime, "a", apps=[app]), note_ok)


APP = """
import dataclasses, enum, functools
from plural import *
import wording

print("importing")

Tone = enum.Enum("Tone", {"PLAIN": "plain"})

@dataclasses.dataclass
class Line:
    text: str
    tone: Tone = Tone.PLAIN

class Pad(State):
    lines: list[Line] = []

@functools.cache
def tidy(text):
    return wording.lower(text)

class Writer(App[Pad]):
    @functools.cached_property
    def ending(self):
        return "!"

    @action
    def note(self, text: str, tone: Tone = Tone.PLAIN) -> str:
        print("writing")
        __import__("os").system("echo from a subprocess")
        self.state.lines.append(Line(tidy(text.upper()) + self.ending, tone))
        return "noted"

def wrote_ok(episode):
    return episode.state == {"lines": [{"text": "ok!", "tone": "plain"}]}
"""
TASK = """
task = Task(
    name="write",
    instructions="Write.",
    environment=Environment(name="pad", apps=[Writer()], runtime=Runtime(**%r)),
    verifiers=[DeterministicVerifier(name="ok", check=wrote_ok)],
)
"""
RUN = "print('score', Job(task, agents=['vendor']).run().trials[0].score)"
WORDING = {"wording.py": "def lower(text):\n    return text.lower()\n"}


@pytest.mark.parametrize("source", ["tasks.py", "folders"])
def test_a_projects_apps_run_and_print_nothing_into_json(runtime, project, source):
    folders = {
        "environments/pad/app.py": APP,
        "environments/pad/environment.yaml": f"python: app.py:Writer\nruntime: {runtime}",
        "verifiers/ok/verifier.yaml": "check: ../../environments/pad/app.py:wrote_ok",
        "tasks/write/task.yaml": "environment: pad\nverifiers: [ok]",
        "tasks/write/instruction.md": "Write.",
    }
    files = folders if source == "folders" else {"tasks.py": APP + TASK % runtime}
    write_files(project, files | WORDING)
    with vendor(project, note_ok):
        done = plural("run", "--task", "write", "--agent", "vendor", "--json")
    [trial] = json.loads(done.stdout)["trials"]
    assert trial["score"] == 1, trial
    assert "writing" not in done.stderr
    assert "from a subprocess" in plural("trial", "show", trial["trial_id"]).stdout


@pytest.mark.parametrize("source", ["script", "notebook"])
def test_apps_run_from_code_that_cannot_be_imported(runtime, project, source):
    cells = [APP, TASK % runtime, RUN]
    notebook = (
        "import asyncio\n"
        "async def kernel():\n"
        f"    for number, cell in enumerate({cells!r}):\n"
        "        exec(compile(cell, f'<cell {number}>', 'exec'), globals())\n"
        "asyncio.run(kernel())"
    )
    write_files(project, {"run.py": "".join(cells)} | WORDING)
    command = ["run.py"] if source == "script" else ["-c", notebook]
    with vendor(project, note_ok) as service:
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.stdout == "importing\nscore 1.0\n", done.stderr
    assert len(service.starts) == 1


def test_shared_output_never_lands_in_the_middle_of_a_trials_own_line():
    log = Printed()
    for data, shared in [(b"python", False), (b"other\n", True), (b" a", False), (b"\n", False)]:
        log.add(data, shared=shared)
    first, note, last = str(log).splitlines()
    assert (first, last) == ("python a", "other") and "same worker" in note
