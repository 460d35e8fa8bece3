"""What Apps and Verifiers can count on, wherever they run."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from plural import InputError, Resource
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

    for name in ("PLURAL_API_KEY", "OPENAI_API_KEY", "OTHER_SIGNING_KEY"):
        monkeypatch.setenv(name, "hidden")
    monkeypatch.setenv("ODDLY_NAMED", KEY)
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


async def test_whatever_an_app_prints_is_in_its_own_trials_log(runtime, score):
    async def script(caller):
        if caller.task["name"] == "loud":
            await caller.act("flood")
        await caller.act("shout", text=f"in-{caller.task['name']}")
        return await note_ok(caller)

    found = records(await score(tasks(runtime, ["one", "two", "loud"]), script, concurrency=1))
    for name in ("one", "two"):
        ways = ("python", "stderr", "subprocess", "c", "thread")
        lines = [f"{way} in-{name}" for way in ways]
        assert found[name].output.splitlines() == [*lines, f"checking {name}"]
    assert "the end\npython in-loud" in found["loud"].output
    assert len(found["loud"].output) < 70_000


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

class Tone(enum.Enum):
    PLAIN = "plain"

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
