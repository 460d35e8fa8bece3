"""What is particular to Ray: several nodes, which may be lost, and a project that must travel."""

import asyncio
import json
from pathlib import Path

import pytest

from plural import Benchmark, InputError, Job
from tests.runtimes.apps import tasks
from tests.runtimes.helpers import living, note_ok, observe, records, vendor
from tests.support.processes import free_port, plural, wait_until, write_files
from tests.support.scripted import ScriptedService

pytestmark = pytest.mark.system

PROJECT = """
import os
from pathlib import Path
from plural import *

class Look(App[State]):
    @action
    def look(self) -> list:
        here = Path(__file__).parent
        return [str(here), sorted(os.listdir(here)), Path("data/prices.txt").read_text()]

def grade(episode):
    return int(episode.task.name) / 4 * (episode.actions[0].observation[2] == "3.50")

environment = Environment(name="e", apps=[Look()])
verifiers = [DeterministicVerifier(name="v", check=grade)]
exam = Benchmark(name="all", tasks=[
    Task(name=str(n), instructions="Look.", environment=environment, verifiers=verifiers)
    for n in range(5)
])
"""


def test_the_flag_sends_a_project_to_the_cluster_for_the_same_scores(project, cluster):
    seen = []

    async def script(caller):
        seen.append(await observe(caller, "look"))
        return {"response": None}

    def scores(*flags):
        done = plural("run", "--benchmark", "all", "--agent", "vendor", "--json", *flags)
        return [trial["score"] for trial in json.loads(done.stdout)["trials"]]

    private = {".env": "A=1", "runner-key.pem": "", "venv/pyvenv.cfg": ""}
    write_files(project, {"tasks.py": PROJECT, "data/prices.txt": "3.50"} | private)
    with vendor(project, script):
        local = scores()
        on_ray = scores("--runtime", "ray", "--ray-address", cluster.address)
    assert on_ray == local == [0, 0.25, 0.5, 0.75, 1]
    folder, names, _ = seen[-1]
    assert folder != str(project)
    assert set(names) - {"__pycache__", ".modules"} == {
        "agents",
        "data",
        "project.yaml",
        "tasks.py",
    }
    wait_until(lambda: not Path(folder).exists())


def node_of(place):
    return place["environment"]["RAY_RAYLET_PID"]


async def test_a_lost_nodes_trials_run_again_on_another(score, cluster):
    [doomed] = cluster.worker_nodes
    raylet = str(doomed.all_processes["raylet"][0].process.pid)
    found, killed, first = asyncio.Event(), asyncio.Event(), {}

    async def script(caller):
        name = caller.task["name"]
        if name not in first:
            first[name] = await observe(caller, "where")
            if node_of(first[name]) == raylet and not found.is_set():
                found.set()
                await asyncio.to_thread(cluster.remove_node, doomed, allow_graceful=False)
                killed.set()
            if found.is_set():
                await killed.wait()
                await asyncio.to_thread(
                    wait_until, lambda: not any(map(is_left, [*first.values()]))
                )
        return await note_ok(caller)

    def is_left(place):
        return node_of(place) == raylet and place["pid"] in living()

    try:
        names = [f"t{n}" for n in range(30)]
        exam = tasks({"provider": "ray", "address": cluster.address}, names)
        scored = await score(exam, script, concurrency=4)
    finally:
        cluster.add()
    assert [trial.error for trial in scored.trials if trial.error] == []
    assert scored.outcomes == dict.fromkeys(names, ("completed", 1))
    again = {name for name, record in records(scored).items() if record.trial.executions > 1}
    assert 1 <= len(again) <= 4
    assert {node_of(first[name]) for name in again} == {raylet}
    assert len(set(map(node_of, first.values()))) == 2


async def test_resume_completes_a_job_that_lost_its_only_fitting_node(cluster):
    big = cluster.add(num_cpus=2)

    async def script(caller):
        if caller.task["name"] == "c" and big in cluster.worker_nodes:
            pid = (await observe(caller, "where"))["pid"]
            await asyncio.to_thread(cluster.remove_node, big, allow_graceful=False)
            await asyncio.to_thread(wait_until, lambda: pid not in living())
        return await note_ok(caller)

    exam = tasks({"provider": "ray", "address": cluster.address, "cpus": 2}, "abcd")
    async with ScriptedService(script) as service:
        job = Job(Benchmark(name="all", tasks=exam), agents=[service.agent()], concurrency=1)
        cut = await job.run_async()
        assert [trial.score for trial in cut.trials][::2] == [1, None]
        assert "No node of the Ray cluster has 2 CPU" in cut.trials[-1].error
        with pytest.raises(InputError, match="No node of the Ray cluster has 2 CPU"):
            await job.resume_async(cut.job_id)
        replacement = cluster.add(num_cpus=2)
        whole = await job.resume_async(cut.job_id)
        cluster.remove_node(replacement)
    assert [trial.score for trial in whole.trials] == [1, 1, 1, 1]
    assert [start["task"]["name"] for start in service.starts] == list("abccd")


async def test_a_cluster_that_is_not_there_stops_the_job(score, cluster):
    exam = tasks({"provider": "ray", "address": f"127.0.0.1:{free_port()}"}, "a")
    with pytest.raises(InputError, match="Can't join the Ray cluster"):
        await score(exam, note_ok)
