"""Sharing a worker: batches, and who is blamed for what."""

import asyncio
import os

import pytest

from plural import InputError
from plural_runner.definitions.root import import_file
from plural_runner.runtime import process
from tests.runtimes.apps import tasks
from tests.runtimes.helpers import note_ok, observe, records


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 1)


async def test_calls_that_are_ready_together_travel_together(score, monkeypatch):
    writes, write = [], process.LocalProcess.write
    monkeypatch.setattr(
        process.LocalProcess, "write", lambda self, data: (writes.append(data), write(self, data))
    )
    await score(tasks({}, "abcdefgh"), note_ok)
    assert max(data.count(b',"open",') for data in writes) == 8


async def test_a_call_that_waited_behind_a_frozen_one_is_not_blamed(score):
    async def script(caller):
        if caller.task["name"] == "faulty":
            await others.wait()
            await caller.act("fail", how="freeze")
        elif not others.is_set():
            others.set()
            while (await caller.act("nap", seconds=0.05))[0] == 200:
                pass
        return await note_ok(caller)

    others = asyncio.Event()
    found = records(await score(tasks({}, ["faulty", "b"], limits={"call_seconds": 1}), script))
    assert "time limit" in found["faulty"].trial.error
    assert (found["b"].trial.score, found["b"].trial.executions) == (1, 2)


async def test_a_call_that_ran_late_beside_a_spinning_one_gets_a_worker_of_its_own(score):
    both, tried = asyncio.Barrier(2), set()

    async def script(caller):
        name = caller.task["name"]
        if is_first := name not in tried:
            tried.add(name)
            await both.wait()
        if name == "faulty":
            await caller.act("fail", how="spin")
        elif is_first:
            await caller.act("nap_if_crowded")
        return await note_ok(caller)

    scored = await score(tasks({}, ["faulty", "b"], limits={"call_seconds": 1}), script)
    assert scored.outcomes == {"faulty": ("error", None), "b": ("completed", 1)}, scored.trials


async def test_trials_beside_one_that_sleeps_for_ever_go_on_and_its_worker_ends(score):
    stuck, pids = asyncio.Event(), {}

    async def script(caller):
        name = caller.task["name"]
        if name == "faulty":
            await caller.act("fail", how="sleep")
        else:
            await stuck.wait()
            pids[name] = (await observe(caller, "where"))["pid"]
        stuck.set()
        return await note_ok(caller)

    exam = tasks({}, ["faulty", "beside", "after"], limits={"call_seconds": 1})
    scored = await score(exam, script, concurrency=2)
    assert [(t.score, t.executions) for t in scored.trials] == [(None, 1), (1, 1), (1, 1)]
    assert pids["beside"] != pids["after"]


async def test_a_check_that_blocks_holds_up_no_other(score, project):
    def check(episode):
        import time

        (project / episode.task.name).touch()
        while not all((project / name).exists() for name in "abcde"):
            time.sleep(0.01)
        return 1

    scored = await score(tasks({}, "abcde", check=check), note_ok)
    assert set(scored.outcomes.values()) == {("completed", 1)}


async def test_a_module_that_needs_a_withheld_key_stops_the_job(score, project, monkeypatch):
    (project / "needy.py").write_text("import os\nos.environ['MAPS_API_KEY']\ndef check(_): ...")
    monkeypatch.setenv("MAPS_API_KEY", "1")
    check = import_file("needy", str(project / "needy.py")).check
    with pytest.raises(InputError, match=r"needy.py, line 2: KeyError.*\n.*Runtime's env"):
        await score(tasks({}, "a", check=check), note_ok)


def test_the_default_memory_limit_leaves_half_of_a_small_container_free(tmp_path, monkeypatch):
    (tmp_path / "max").write_text(f"{2**30}\n")
    monkeypatch.setattr(process, "_CONTAINER_LIMITS", [tmp_path / "max"])
    assert process.default_memory_mb() == 512
