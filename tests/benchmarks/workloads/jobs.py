"""Plural's side: a Job from Python with its defaults, signed and recorded to disk.

`answers` and `airline` are timed as a whole process, and `open` over all of `Job.run()`. Memory is
the peak of the largest process.

`actions` is timed as the peers are, whose servers are already up: from when the Job's workers are
ready until `run()` returns. That includes each episode's start, trace, Verifier and record.
"""

import gzip
import json
import os
import sys
import time
from pathlib import Path

from plural import Agent, Benchmark, DeterministicVerifier, Environment, Job, Task
from plural_runner.job.options import Observer
from tests.benchmarks.workloads import apps, common


def score(tasks, *, traced=True, **options):
    agent = Agent(name="agent", external={"url": common.url(), "signing_key": "VENDOR_KEY"})
    result = Job(Benchmark(name="benchmark", tasks=tasks), agents=[agent], **options).run()
    assert len(result.trials) == len(tasks)
    for trial in result.trials:
        assert trial.score == 1, trial
        assert not (traced and trial.integrity), trial


def answers(count):
    tasks = [
        Task(name=f"q{answer}", instructions=question, expected=answer, verifiers=["exact"])
        for question, answer in common.questions(int(count))
    ]
    score(tasks, traced=False)


def counting(episodes, up_to):
    shared = {
        "environment": Environment(name="counter", apps=[apps.Counter()]),
        "verifiers": [DeterministicVerifier(name="counted", check=apps.counted)],
    }
    return [
        Task(name=f"count-{number}", instructions="Count.", expected=up_to, **shared)
        for number in range(episodes)
    ]


class Starter(Observer):
    def began(self, *_):
        self.clocks = common.Clocks()


def actions(transport, episodes=common.EPISODES):
    score(counting(common.WARM_UP_EPISODES, common.ACTIONS), transport=transport, traced=False)
    tasks, starter = counting(int(episodes), common.ACTIONS), Starter()
    called, workers = time.perf_counter(), _workers_cpu()
    score(tasks, transport=transport, observer=starter)
    common.leave(
        {
            **starter.clocks.per_action(len(tasks)),
            "s before the first start": starter.clocks.wall - called,
            "s of worker CPU": _workers_cpu() - workers,
        }
    )


def _workers_cpu():
    times = os.times()
    return times.children_user + times.children_system


def open_at_once(transport):
    tasks, started = counting(2_000, 5), common.Clocks()
    score(tasks, transport=transport, concurrency=len(tasks))
    ended = common.Clocks()
    common.leave(
        {
            "s": ended.wall - started.wall,
            "s of CPU": ended.client - started.client,
            "s of server CPU": ended.server - started.server,
            "s of worker CPU": _workers_cpu(),
        }
    )


def airline():
    if not (data := os.environ.get("PLURAL_TEST_DATA")):
        sys.exit("PLURAL_TEST_DATA doesn't point at the tau-bench data.")
    database = {
        table: json.loads(gzip.decompress(Path(data, f"tau-airline/{table}.json.gz").read_bytes()))
        for table in ("flights", "reservations", "users")
    }
    shared = {
        "environment": Environment(name="airline", apps=[apps.Airline()]),
        "initial_state": database,
        "verifiers": [DeterministicVerifier(name="cancelled", check=apps.cancelled_only_that_one)],
    }
    score(
        [
            Task(name=f"r{key}", instructions=f"Cancel {key}", expected=key, **shared)
            for key in list(database["reservations"])[:200]
        ]
    )


if __name__ == "__main__":
    jobs = {"answers": answers, "actions": actions, "open": open_at_once, "airline": airline}
    jobs[sys.argv[1]](*sys.argv[2:])
