"""Never pay twice: a stopped Job finishes, and stored episodes are scored again."""

import asyncio
import json
import random
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
from aiohttp import web

from plural import Benchmark, DeterministicVerifier, InputError, Job
from plural_runner.job.options import Observer
from plural_runner.results.folder import JobFolder, Jobs
from plural_runner.results.writer import JobWriter
from tests.support.apps import counting_task, question
from tests.support.processes import PLURAL, plural, wait_until, write_files
from tests.support.scripted import ScriptedService, answering, on_a_thread, trace_of, write_agent

TASKS = """
from plural import Benchmark, Task
benchmark = Benchmark(name="sums", tasks=[
    Task(name=f"t{n}", instructions=str(n), expected=n, verifiers=["number"], tags=[f"mod{n % 2}"])
    for n in range(120)
])
"""
RUN = ("run", "--benchmark=sums", "--agent=vendor", "--concurrency=4")


async def two_in_three_right(caller):
    await asyncio.sleep(0.02)
    number = int(caller.task["instructions"])
    answer = str(number if number % 3 else -1)
    return {"response": answer, "trace": trace_of(answer)}


@pytest.fixture
def service(project):
    write_files(project, {"tasks.py": TASKS})
    with on_a_thread(ScriptedService(two_in_three_right)) as running:
        write_agent(project, running.url)
        yield running


def stop_midway(service, arguments, how, after_starts):
    goal = len(service.starts) + after_starts
    process = subprocess.Popen(
        [PLURAL, *arguments], stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    wait_until(lambda: len(service.starts) >= goal or process.poll() is not None)
    process.send_signal(how)
    return process.communicate()[1], process.returncode


def resumed(*arguments, **options):
    return json.loads(plural("job", "resume", *arguments, "--json", **options).stdout)


def test_a_job_killed_again_and_again_scores_each_trial_once(service, project):
    dice, recorded_by = random.Random(5), {}
    stop_midway(service, RUN, signal.SIGKILL, 10)
    (folder,) = Jobs(project).newest_first()
    for _ in range(5):
        for trial in folder.trials():
            recorded_by.setdefault(trial.task, len(service.starts))
        stop_midway(service, ("job", "resume", "latest"), signal.SIGKILL, dice.randint(1, 15))
    result = resumed("latest")

    assert result["status"] == "completed" and recorded_by
    assert [trial["score"] for trial in result["trials"]] == [n % 3 > 0 for n in range(120)]
    assert len(folder.trials_file.read_bytes().splitlines()) == 120
    for position, start in enumerate(service.starts):
        assert position < recorded_by.get(start["task"]["name"], len(service.starts))
    sent = Counter(start["task"]["name"] for start in service.starts)
    assert max(sent.values()) > 1
    assert all(trial["executions"] >= sent[trial["task"]] for trial in result["trials"])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_job_resumes_from_its_folder_on_another_machine(
    service, project, tmp_path, how
):
    said, code = stop_midway(service, RUN, how, 20)
    assert code == 130 and "plural job resume" in said and "Traceback" not in said
    assert json.loads(plural("job", "list", "--json").stdout)[0]["status"] == "interrupted"

    (folder,) = Jobs(project).newest_first()
    shutil.move(folder.path, tmp_path / "artifact")
    shutil.copytree(project, tmp_path / "checkout")
    result = resumed(tmp_path / "artifact", "--concurrency=32", cwd=tmp_path / "checkout")
    assert (result["aggregates"][0]["mean_score"], len(result["trials"])) == (2 / 3, 120)


def test_a_full_disk_stops_the_job_with_a_folder_that_resumes(service):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    done = subprocess.run([PLURAL, *RUN], capture_output=True, text=True, preexec_fn=limit_files)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "Can't write" in done.stderr and "plural job resume" in done.stderr
    assert 0 < len(service.starts) < 120
    assert resumed("latest")["aggregates"][0]["mean_score"] == 2 / 3


def test_limit_and_tag_choose_the_tasks_and_rescore_applies_a_corrected_key(service, project):
    first = json.loads(plural(*RUN, "--tag=mod1", "--limit=3", "--json").stdout)
    assert [(t["task"], t["score"]) for t in first["trials"]] == [("t1", 1), ("t3", 0), ("t5", 1)]
    write_files(project, {"tasks.py": TASKS.replace("expected=n,", "expected=-1,")})
    assert "changed" in plural("job", "resume", "latest", code=2).stderr

    second = json.loads(plural("job", "rescore", "latest", "--json").stdout)
    assert [trial["score"] for trial in second["trials"]] == [0, 1, 0]
    assert len(service.starts) == 3
    old, new = (Jobs(project).find(each["job_id"]) for each in (first, second))
    assert new.job().rescored_from == first["job_id"] and old.trials()[0].score == 1
    assert [t.episode_id for t in new.trials()] == [t.episode_id for t in old.trials()]
    assert new.trace(new.trials()[0].trial_id).steps[0].message == "1"


async def test_a_resume_refuses_changed_inputs_another_release_and_a_second_resumer():
    async with ScriptedService(answering("42")) as service:
        agents = [service.agent()]
        folder = JobFolder((await Job(question(), agents=agents).run_async()).directory)
        for task, others, cause in [
            (question(info={"hint": 1}), agents, "changed"),
            (question(limits={"max_turns": 3}), agents, "changed"),
            (question(verifiers=["number"]), agents, "changed"),
            (question(), [service.agent(version="2")], "release 0.1.0"),
        ]:
            with pytest.raises(InputError, match=cause):
                await Job(task, agents=others).resume_async(folder.path)
        with pytest.raises(InputError, match="Only keys and Verifiers"):
            await Job(question(info={"hint": 1})).rescore_async(folder.path)
        other = JobWriter(folder)
        with pytest.raises(InputError, match="running in another process"):
            await Job(question(), agents=agents).resume_async(folder.path)
        other.close()
    assert len(service.starts) == 1


async def test_only_errors_that_cost_the_agent_nothing_are_sent_again_unasked(project):
    marker, mended = project / "mended", False

    def needs_marker(episode):
        return marker.read_text() == "yes"

    async def script(caller):
        name = caller.task["name"]
        if name == "refused" and not mended:
            return web.Response(status=400)
        await (caller.act("crash") if name == "worked" and not mended else caller.act("add", by=3))
        return {"error": "no"} if name == "gave up" else {"response": "3"}

    flaky = [DeterministicVerifier(name="flaky", check=needs_marker)]
    names = ("refused", "worked", "gave up")
    exam = Benchmark(name="all", tasks=[*map(counting_task, names), counting_task(verifiers=flaky)])
    async with ScriptedService(script) as service:
        job = Job(exam, agents=[service.agent()])
        first = await job.run_async()
        assert [trial.score for trial in first.trials] == [None, None, 0, None]
        mended = marker.write_text("yes")
        second = await job.resume_async(first.job_id)
        third = await job.resume_async(first.job_id, rerun_errors=True)
    assert [trial.score for trial in second.trials] == [1, None, 0, 1]
    assert [(t.score, t.executions, t.rerun) for t in third.trials] == [
        (1, 2, False),
        (1, 2, True),
        (0, 1, False),
        (1, 1, False),
    ]
    assert len(service.starts) == 6 and JobFolder(first.directory).trials() == third.trials


async def test_a_trial_is_on_disk_before_it_is_reported(score):
    class Reader(Observer):
        reported = 0

        def began(self, folder, job, already_ended):
            self.folder = folder

        def ended(self, trials):
            stored = self.folder.trials()
            self.reported += sum(trial in stored for trial in trials)

    await score(
        [question(f"q{n}") for n in range(50)], answering("42"), observer=(reader := Reader())
    )
    assert reader.reported == 50


async def test_a_log_cut_at_any_byte_opens_with_every_whole_trial(score):
    scored = await score([question("a"), question("é")], answering("ünï\ncode"), concurrency=1)
    folder = scored.folder
    log = folder.trials_file.read_bytes()
    # Verifiers run side by side, so either Trial may have ended first.
    written = sorted(scored.trials, key=lambda trial: log.index(trial.trial_id.encode()))
    for size in range(len(log) + 1):
        folder.trials_file.write_bytes(log[:size])
        whole = written[: log[:size].count(b"\n")]
        assert [record.trial for record in folder.records()] == whole
        assert folder.trials() == [trial for trial in scored.trials if trial in whole]
        JobWriter(folder).close()
        assert folder.trials_file.read_bytes() == log[: log.rfind(b"\n", 0, size) + 1]


async def test_a_stopped_job_whose_key_was_corrected_is_rescored_and_then_finished(score):
    def exam(expected):
        return Benchmark(name="all", tasks=[question(name, expected=expected) for name in "abc"])

    def keep_lines(folder, count):
        lines = folder.trials_file.read_bytes().splitlines(keepends=True)
        folder.trials_file.write_bytes(b"".join(lines[:count]))

    async with ScriptedService(answering("42")) as service:
        first = await Job(exam("41"), agents=[service.agent()]).run_async()
        keep_lines(JobFolder(first.directory), 2)
        corrected = Job(exam("42"), agents=[service.agent()])
        cut_short, whole = [await corrected.rescore_async(first.job_id) for _ in range(2)]
        keep_lines(JobFolder(cut_short.directory), 1)
        with pytest.raises(InputError, match="plural job rescore"):
            await corrected.resume_async(cut_short.job_id)
        finished = await corrected.resume_async(whole.job_id)
    assert [trial.score for trial in finished.trials] == [1, 1, 1] and len(service.starts) == 4


async def test_episodes_that_waited_for_a_slow_verifier_are_never_sent_again(project):
    go = project / "go"

    def slow(episode):
        while not go.exists():
            time.sleep(0.02)
        return episode.state["total"] == 3

    async def work(caller):
        await caller.act("add", by=3)
        return {"response": "3", "trace": trace_of("3")}

    verifiers = [DeterministicVerifier(name="slow", check=slow)]
    exam = Benchmark(
        name="all", tasks=[counting_task(f"t{n}", verifiers=verifiers) for n in range(20)]
    )
    async with ScriptedService(work) as service:
        job = Job(exam, agents=[service.agent()])
        running = asyncio.create_task(job.run_async())
        while sum(len(list(folder.unscored())) for folder in Jobs(project).newest_first()) < 20:
            await asyncio.sleep(0.05)
        running.cancel()
        await asyncio.wait([running])
        go.touch()
        result = await job.resume_async("latest")
    assert [trial.score for trial in result.trials] == [1] * 20 and len(service.starts) == 20
    folder = JobFolder(result.directory)
    assert folder.trace(result.trials[0].trial_id) and not folder.unscored_file.exists()
