"""A faulty action, reset or Verifier costs only its own Trial, wherever it runs."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.runtimes.apps import GREEDY, tasks
from tests.runtimes.helpers import living, note_ok, observe, records, vendor
from tests.support.processes import PLURAL, wait_until, write_files

CAUSES = {
    "sleep": "time limit of 1 s",
    "spin": "time limit of 1 s",
    "hold the lock": "time limit of 1 s",
    "fill memory": "memory",
    "exit": "exited with code 7",
    "crash": "signal 11",
    "quit": "SystemExit: 3",
}
PLACES = {"action": 'Action "fail"', "reset": "reset", "check": 'Verifier "v"'}
# Every fault in an action, and each kind of ending in the other places.
CASES = [("action", how) for how in CAUSES] + [
    ("reset", "sleep"),
    ("reset", "fill memory"),
    ("reset", "exit"),
    ("check", "spin"),
    ("check", "fill memory"),
    ("check", "crash"),
]


@pytest.mark.parametrize(("place", "how"), CASES)
async def test_a_fault_costs_only_its_own_trial(runtime, score, place, how):
    async def script(caller):
        if how := caller.task["info"].get("in_action"):
            await caller.act("fail", how=how)
        return await note_ok(caller)

    small = runtime | {"memory_mb": 200}
    limits = {"call_seconds": 1} if "time limit" in CAUSES[how] else {}
    faulty = tasks(small, {"faulty": {f"in_{place}": how}}, limits=limits)
    scored = await score([*faulty, *tasks(small, "abcde")], script, concurrency=3)
    record = records(scored)["faulty"]
    assert scored.outcomes == {"faulty": ("error", None)} | dict.fromkeys("abcde", ("completed", 1))
    assert PLACES[place] in record.trial.error
    assert CAUSES[how] in record.trial.error.replace("Memory", "memory")
    assert f"about to {how}" in record.output


async def test_trials_that_shared_a_lost_worker_run_again_and_say_so(
    runtime, score, shares_workers
):
    names = ["faulty", *"abcde"]
    everyone, died, pids = asyncio.Barrier(len(names)), asyncio.Event(), {}

    async def script(caller):
        name = caller.task["name"]
        if name not in pids:
            pids[name] = (await observe(caller, "where"))["pid"]
            await everyone.wait()
            if name != "faulty":
                await died.wait()
        if name == "faulty":
            await caller.act("fail", how="exit")
            died.set()
        return await note_ok(caller)

    found = records(await score(tasks(runtime, names), script))
    assert (found["faulty"].trial.status, found.pop("faulty").trial.executions) == ("error", 1)
    bystanders = {name for name in found if shares_workers and pids[name] == pids["faulty"]}
    for name, record in found.items():
        assert (record.trial.score, record.trial.executions) == (1, 1 + (name in bystanders))
        assert ("worker was lost" in (record.executions[0].note or "")) == (name in bystanders)
        assert record.actions[-1].observation == [1, 1, 1]


async def test_memory_that_a_subprocess_takes_counts_too(runtime, score, shares_workers):
    async def script(caller):
        await caller.act("python", code=GREEDY)
        return await note_ok(caller)

    scored = await score(tasks(runtime | {"memory_mb": 200}, "a"), script)
    assert "memory" in (scored.trial.error or scored.record.output).lower()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ending_the_job_leaves_no_worker_and_no_child_of_one(runtime, project, ending):
    sleep = ["sleep", f"{os.getpid()}.{ending}"]

    async def script(caller):
        await caller.act("leave_running", seconds=sleep[1])
        await caller.act("fail", how="freeze")
        return {"response": None}

    def family():
        """The sleepers, and all from them up to the keeper."""
        table = living()
        found = [pid for pid, (_, command) in table.items() if command == sleep]
        if len(found) < 2:
            return None
        for pid in found:
            if not any(part.endswith("keeper.py") for part in table[pid][1]):
                found.append(table[pid][0])
        return set(found)

    source = f"from tests.runtimes.apps import tasks as make\ntask, = make({runtime!r}, ['t'])"
    write_files(project, {"tasks.py": source})
    with vendor(project, script):
        job = subprocess.Popen(
            [PLURAL, "run", "--task", "t", "--agent", "vendor"],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        )
        try:
            processes = wait_until(family)
            job.send_signal(ending)
            job.wait()
        finally:
            job.kill()
    assert len(processes) >= 4
    wait_until(lambda: not processes.intersection(living()))
