"""Soak a Job with faults: `python -m tests.endurance.soak [TRIALS]`. Linux only.

The service fails, drops connections, answers 429 and goes silent; Apps and Verifiers raise and kill
their worker; and the Job itself is killed once. No Trial may be lost or doubled, and the Job's
memory and open files must stay level.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

from aiohttp import ClientError, web

from tests.support.processes import PLURAL, write_files
from tests.support.scripted import KEY, SECRET, ScriptedService, on_a_thread, trace_of, write_agent

ATTEMPTS = 100
TASKS = """
import os
from plural import App, Benchmark, DeterministicVerifier, Environment, State, Task, action

class Box(State):
    held: str = ""

class Keeper(App[Box]):
    @action
    def put(self, text: str) -> str:
        if text == "kill the worker":
            os._exit(1)
        assert text != "raise" and not self.state.held
        self.state.held = text
        return text

def right(episode):
    assert episode.answer != "break the Verifier"
    return episode.answer == episode.expected == episode.state.get("held", episode.answer)

limits = {{"max_seconds": 5}}
places = [Environment(name="e", apps=apps, limits=limits) for apps in ([], [Keeper()])]
verifiers = [DeterministicVerifier(name="right", check=right)]
benchmark = Benchmark(name="soak", tasks=[
    Task(name=f"t{{n}}", instructions=str(n), expected=str(n), verifiers=verifiers,
         environment=places[n % 4 == 0])
    for n in range({tasks})
])
"""
# Each fault's chance in a million, and the status of a Trial whose last execution met it.
FAULTS = {
    "503": (5000, "error"),
    "drop": (2000, "error"),
    "429": (20, "error"),
    "silence": (200, "agent_failure"),
    "give up": (2000, "agent_failure"),
    "raise": (2000, "error"),
    "kill the worker": (400, "error"),
    "break the Verifier": (2000, "error"),
}


def faulty_service(fault_of):
    dice = random.Random(1)
    names, weights = [*FAULTS, None], [chance for chance, _ in FAULTS.values()]
    weights.append(10**6 - sum(weights))

    async def script(caller):
        (fault,), number = dice.choices(names, weights), caller.task["instructions"]
        if fault in ("raise", "kill the worker") and not caller.start["actions"]:
            fault = None
        fault_of[caller.start["episode_id"]] = fault
        if fault == "drop":
            caller.http_request.transport.abort()
        if fault in ("503", "429", "drop", "silence"):
            return web.Response(status=int(fault) if fault.isdigit() else 202)
        if caller.start["actions"]:
            try:
                await caller.act("put", text=fault or number)
            except ClientError:
                return web.Response(status=502)
        if fault == "give up":
            return {"error": "no"}
        return {"response": fault or number, "trace": trace_of(number)}

    service = ScriptedService(script)
    service.starts = service.received = service.requests = deque(maxlen=0)
    return service


def watch(arguments, project, until):
    """Run the command, and return samples of (Trials so far, MB in memory, open files)."""
    job = subprocess.Popen(
        [PLURAL, *arguments, "--concurrency=32"], cwd=project, stdout=subprocess.DEVNULL
    )
    samples, lines, offset = [], 0, 0
    while lines < until and job.poll() is None:
        for log in project.glob(".plural/jobs/*/trials.jsonl"):
            with log.open("rb") as file:
                file.seek(offset)
                lines, offset = lines + file.read().count(b"\n"), file.tell()
            pages = int(Path(f"/proc/{job.pid}/statm").read_text().split()[1])
            samples.append(
                (lines, pages * 4096 / 1e6, len(list(Path(f"/proc/{job.pid}/fd").iterdir())))
            )
        time.sleep(0.5)
    job.kill()
    job.wait()
    return samples


def main(total):
    fault_of = {}
    os.environ[SECRET] = KEY
    with tempfile.TemporaryDirectory() as folder, on_a_thread(faulty_service(fault_of)) as service:
        project = Path(folder)
        write_files(project, {"tasks.py": TASKS.format(tasks=total // ATTEMPTS)})
        write_agent(project, service.url)
        watch(
            ["run", "--benchmark=soak", "--agent=vendor", f"--attempts={ATTEMPTS}"],
            project,
            total // 10,
        )
        samples = watch(["job", "resume", "latest"], project, float("inf"))
        (log,) = project.glob(".plural/jobs/*/trials.jsonl")
        records = [json.loads(line) for line in log.open()]

    latest = {record["trial"]["trial_id"]: record for record in records}
    assert len(latest) == total, f"{total - len(latest)} Trials were lost"
    scored = Counter(r["trial"]["trial_id"] for r in records if r["trial"]["score"] is not None)
    assert max(scored.values()) == 1, "a Trial was scored twice"
    recorded = {each["episode_id"] for record in latest.values() for each in record["executions"]}
    assert recorded >= set(fault_of), "an execution wasn't recorded"
    for record in latest.values():
        fault = fault_of.get(record["executions"][-1]["episode_id"], "drop")
        status = FAULTS[fault][1] if fault else "completed"
        expected = status, {"completed": 1, "agent_failure": 0}.get(status)
        assert (record["trial"]["status"], record["trial"]["score"]) == expected, (fault, record)

    # Until the log grows, the resumed Job is still loading.
    warm = max(total * 0.2, samples[0][0])
    running = [sample for sample in samples if warm < sample[0] < total * 0.98]
    (from_trials, from_mb, _), (to_trials, to_mb, _) = running[0], running[-1]
    growth = (to_mb - from_mb) * 1e6 / (to_trials - from_trials)
    files = [count for *_, count in running]
    print(dict(Counter(record["trial"]["status"] for record in latest.values())))
    print(f"faults: {dict(Counter(filter(None, fault_of.values())))}")
    print(f"memory: {from_mb:.0f} to {to_mb:.0f} MB, {growth:.0f} bytes a Trial")
    print(f"open files: {min(files)} to {max(files)}")
    # The Job returns every Trial's summary, so that much must grow.
    assert growth < 1000 and max(files) < 200


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
