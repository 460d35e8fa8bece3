"""Sharing a worker: batches, and who is blamed for what."""

import asyncio
import decimal
import multiprocessing
import os
import sys
import threading
import time
import weakref

import pytest

from plural import App, InputError, action
from plural_runner.definitions.root import import_file
from plural_runner.runtime import process
from plural_runner.runtime.interface import MOST_DISPLACEMENTS
from tests.runtimes.apps import Notes, tasks
from tests.runtimes.helpers import note_ok, observe, records, until
from tests.support.scripted import answering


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


async def test_a_call_that_waited_for_a_lock_that_a_stuck_one_holds_is_not_blamed(score, project):
    class Till(App[Notes]):
        @action
        def use(self, seconds: float) -> None:
            with vars(sys).setdefault("till", threading.Lock()):
                (project / "taken").touch()
                time.sleep(seconds)

    async def script(caller):
        if not (is_faulty := caller.task["name"] == "faulty"):
            await until((project / "taken").exists)
        await caller.act("use", seconds=10**6 * is_faulty)
        return {"response": None}

    exam = tasks({}, ["faulty", "b"], apps=[Till()], limits={"call_seconds": 1}, expected=[])
    scored = await score(exam, script)
    assert scored.outcomes == {"faulty": ("error", None), "b": ("completed", 1)}, scored.trials


async def test_the_only_running_call_is_not_blamed_for_a_thread_that_another_trial_left(score):
    class Trap(App[Notes]):
        @action
        def arm(self) -> None:
            sys.trap = threading.Event()
            threading.Thread(target=lambda: sys.trap.wait() and os._exit(3)).start()

        @action
        def walk(self) -> None:
            if hasattr(sys, "trap"):
                # Long enough for the first Trial's check to end.
                time.sleep(0.2)
                sys.trap.set()
                time.sleep(600)

    async def script(caller):
        await caller.act(caller.task["name"])
        return {"response": None}

    exam = tasks({}, ["arm", "walk"], apps=[Trap()], expected=[])
    scored = await score(exam, script, concurrency=1)
    assert [(trial.score, trial.executions) for trial in scored.trials] == [(1, 1), (1, 2)]


async def test_decimal_settings_start_as_on_import_and_never_carry_over(score, project):
    source = """
import decimal
from plural import App, action

decimal.getcontext().prec = 50

def take_precision():
    found, decimal.getcontext().prec = decimal.getcontext().prec, 3
    return found

class Sums(App):
    @action
    def look(self):
        return take_precision()

def check(episode):
    return episode.answer == take_precision() == 50
"""

    async def script(caller):
        return {"response": await observe(caller, "look")}

    (project / "sums.py").write_text(source)
    with decimal.localcontext():
        sums = import_file("sums", str(project / "sums.py"))
    exam = tasks({}, "abcd", apps=[sums.Sums()], check=sums.check)
    assert (await score(exam, script, concurrency=1)).outcomes == dict.fromkeys(
        "abcd", ("completed", 1)
    )


async def test_an_app_that_refers_to_itself_is_freed_after_its_trial(score):
    class Loop(App[Notes]):
        def reset(self):
            self.again = self.reset
            vars(sys).setdefault("loops", weakref.WeakSet()).add(self)
            return len(sys.loops)

    names = [f"t{number}" for number in range(30)]
    scored = await score(tasks({}, names, apps=[Loop()]), note_ok, concurrency=1)
    assert scored.service.starts[-1]["observation"] < len(names)


async def test_a_child_that_an_app_forks_never_replies_in_its_place(score):
    class Forker(App[Notes]):
        def reset(self):
            if not (child := os.fork()):
                sys.exit()
            os.waitpid(child, 0)

    scored = await score(tasks({}, "a", apps=[Forker()], expected=[]), note_ok)
    assert scored.outcome == ("completed", 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_job_ends_though_a_process_forked_beside_it_lives_on(score):
    beside = multiprocessing.get_context("fork").Process(target=time.sleep, args=[10**6])

    async def script(caller):
        beside.start()
        return await note_ok(caller)

    try:
        assert (await score(tasks({}, "a"), script)).outcome == ("completed", 1)
    finally:
        beside.kill()
        beside.join()


async def test_a_worker_that_cannot_start_stops_the_job(score, monkeypatch):
    monkeypatch.setattr(process, "_KEEPER_COMMAND", ["/no/python"])
    with pytest.raises(InputError, match="A worker process can't start"):
        await score(tasks({}, "a"), note_ok)


async def test_a_check_that_blocks_holds_up_no_other(score, project):
    def check(episode):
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


@pytest.mark.parametrize("place", ["reset", "check"])
@pytest.mark.parametrize(("losses", "outcome"), [(3, ("completed", 1)), (99, ("error", None))])
async def test_a_trial_outlasts_several_lost_machines_but_not_endless_ones(
    score, project, monkeypatch, place, losses, outcome
):
    lost = process.Ending("its machine was lost", from_outside=True)
    monkeypatch.setattr(process.LocalProcess, "_ending", lambda *_: lost)
    tally = project / "tally"

    def survive(here):
        if here == place:
            with tally.open("a") as file:
                file.write("x")
            if len(tally.read_text()) <= losses:
                os._exit(1)
        return 1

    class Doomed(App[Notes]):
        def reset(self):
            survive("reset")

    exam = tasks({}, "a", apps=[Doomed()], check=lambda _: survive("check"))
    assert (await score(exam, answering("Done."))).outcome == outcome
    assert len(tally.read_text()) == min(losses, MOST_DISPLACEMENTS) + 1
