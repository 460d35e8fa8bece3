"""Fill a real hub with 100,000 traces and 100,000 Trials, then time every page. Linux only.

    python -m tests.benchmarks.hub [--postgresql] [--size N]

The Trials are one Job, which is the hardest shape for its pages, beside 100 small ones.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from plural_runner.hub.database import Database
from tests.support.hub_data import MadeUpJob, agent_record, production_trace
from tests.support.hubs import RunningHub, children, hub_process
from tests.support.postgres import postgres_server

# About what the kit sends at once, from this many services.
BATCH, SERVICES = 40, 4
VOCABULARY = [f"{syllable}{n}" for n in range(5000) for syllable in ("ka", "lo", "mi", "tu")]
# As in real text, a few words are everywhere and most are rare.
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def twenty_steps(dice, number):
    def text(length):
        return " ".join(dice.choices(VOCABULARY, cum_weights=WEIGHTS, k=length))

    steps = [{"source": "user", "message": text(30)}]
    for step in range(19):
        call = {"tool_call_id": f"c{step}", "function_name": "lookup", "arguments": {"q": text(3)}}
        steps.append(
            {
                "message": text(20),
                "timestamp": "2027-01-01T09:00:00Z",
                "model_name": "model",
                "metrics": {"prompt_tokens": 812, "completion_tokens": 64},
                "tool_calls": [call],
                "observation": {"results": [{"source_call_id": f"c{step}", "content": text(20)}]},
            }
        )
    facts = {"status": "completed" if number % 100 else "failed", "tags": {"n": str(number % 10)}}
    trace = production_trace("THE-ID", *steps, agent=f"vendor-{number % 5}", **facts)
    return json.dumps(trace).encode()


def cpu_seconds(process):
    """With that of its workers."""
    stats = (Path(f"/proc/{pid}/stat").read_text() for pid in (process.pid, *children(process)))
    ticks = sum(int(each) for stat in stats for each in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def write_traces(hub, process, count):
    dice = random.Random(0)
    shapes = [twenty_steps(dice, number) for number in range(1000)]

    def send(start):
        chosen = (shapes[number % len(shapes)] for number in range(start, start + BATCH))
        traces = (each.replace(b"THE-ID", os.urandom(16).hex().encode()) for each in chosen)
        reply = hub.api("POST", "/api/v1/traces", b'{"traces":[%b]}' % b",".join(traces))
        assert reply.json["accepted"] == BATCH, reply.text

    began, cpu = time.perf_counter(), cpu_seconds(process)
    with ThreadPoolExecutor(SERVICES) as services:
        list(services.map(send, range(0, count, BATCH)))
    rate = count / (time.perf_counter() - began)
    print(
        f"{count:,} traces of {len(shapes[0]) / 1000:.1f} kB: {rate:,.0f} a second, "
        f"{1000 * (cpu_seconds(process) - cpu) / count:.2f} ms of the hub's CPU each"
    )
    return rate


def record_jobs(hub, root, count):
    for release in range(100):
        agents = [agent_record("vendor-0", f"0.{release // 10}"), "vendor-1"]
        name = f"small-{release % 10}"
        hub.record(MadeUpJob(root, agents, 20, name=name, exam=name).by_chance(0.7, 0.6))
    job = MadeUpJob(root, ["vendor-0", "vendor-1"], count // 2, name="large").by_chance(0.7, 0.6)
    began = time.perf_counter()
    hub.record(job)
    print(f"A Job of {count:,} Trials: recorded in {time.perf_counter() - began:.1f} s")
    return job


def time_pages(hub, job):
    visitor, trace = hub.visitor(), hub.trace_ids("limit=1")[0]
    paths = [
        *("/jobs", f"/jobs/{job.id}", f"/jobs/{job.id}?page=1999", f"/jobs/{job.id}?task=task-77"),
        f"/jobs/{job.id}?agent=vendor-1&status=completed&score=zero&tag=odd&finding=none",
        *(f"/jobs/{job.id}?finding=no_trace", f"/trials/{job.id}-77"),
        *(f"/trials/{job.id}-77/trajectory", "/benchmarks", "/benchmarks/large"),
        *("/benchmarks/large?page=999", "/benchmarks/small-3", "/compare?benchmark=large"),
        *("/compare?benchmark=large&a=vendor-1&b=vendor-0&page=9", "/agents", "/agents/vendor-0"),
        *("/traces", f"/traces/{trace}", "/traces?agent=vendor-3&status=failed"),
        *("/traces?q=ka0", "/traces?q=ka0+lo0+tu4000", "/traces?q=absent", "/traces?tag=n%3D3"),
        *("/traces?q=ka0&status=in_progress", "/traces?q=ka0&version=absent"),
        *("/traces?since=1h", "/traces?version=absent"),
    ]
    slowest = 0
    print(f"{'first':>6} {'median':>6} {'worst':>6}  (ms)")
    for path in paths:
        times = []
        for _ in range(5):
            began = time.perf_counter()
            reply = visitor.request(path)
            times.append(time.perf_counter() - began)
            assert reply.status == 200, (path, reply.text)
        figures = (times[0], statistics.median(times), max(times))
        print(*(f"{1000 * each:6.0f}" for each in figures), "", path.replace(job.id, "JOB"))
        slowest = max(slowest, *times)
    return slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="start one, in place of SQLite")
    parser.add_argument("--size", type=int, default=100_000, help="traces, and Trials")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plural-hub-")))
        url = options.postgresql and stack.enter_context(postgres_server()).new_database()
        database = Database.open(url=url) if url else Database.open(root)
        stack.callback(database.close)
        process = stack.enter_context(
            hub_process(*(["--database", url] if url else ["--data", root]))
        )
        hub = RunningHub(process.url, database)
        job = record_jobs(hub, root, options.size)
        rate, slowest = write_traces(hub, process, options.size), time_pages(hub, job)
    return {"traces/s": rate, "ms for the slowest page": 1000 * slowest}


if __name__ == "__main__":
    print(main())
