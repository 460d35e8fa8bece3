import asyncio
import contextlib
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import asdict

from plural.protocol.errors import InputError
from plural_runner.hub import feed, recorder
from plural_runner.hub.recorder import Recorder
from plural_runner.hub.store import boards, jobs
from plural_runner.project.secrets import Secrets
from plural_runner.results import leaderboard, sheets, summary
from plural_runner.results.folder import JobFolder
from tests.support.apps import question
from tests.support.hub_data import MadeUpJob, agent_record
from tests.support.hubs import hub_process, invoke
from tests.support.processes import free_port, wait_until
from tests.support.scripted import answering, trace_of


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(recorder, "PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(recorder, "LONGEST_PAUSE_SECONDS", 0.1)


def on_hub(hub, job_id):
    return hub.api("GET", f"/api/v1/jobs/{job_id}").json


def plain(value):
    return json.loads(json.dumps(value))


def assert_same_results(hub, folder):
    ours, theirs = plain(summary.read(folder).overview()), on_hub(hub, folder.path.name)
    assert (theirs["status"], theirs["aggregates"]) == (ours["status"], ours["aggregates"])


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def test_a_recorded_job_has_the_same_results_on_the_hub(exported, score):
    async def script(caller):
        return {"response": "42", "trace": trace_of("I say 42.")}

    tasks = [question("right", tags=["easy"]), question("wrong", expected="7")]
    scored = await score(tasks, script, attempts=2, record=True)
    assert_same_results(exported, scored.folder)
    assert "I say 42." in exported.visitor().read(f"/trials/{scored.trial.trial_id}/trajectory")


def test_recording_twice_or_from_several_places_at_once_records_once(
    exported, project, monkeypatch
):
    monkeypatch.setattr(feed, "_ENOUGH_BYTES", 2000)
    job = MadeUpJob(project, ["a", "b"], 20).by_chance(0.8, 0.4)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: asyncio.run(recorder.record(job.folder)), range(3)))
    assert json.loads(invoke("job", "record", "latest", "--json").stdout)["sent"] == 0
    assert [each["ended"] for each in exported.api("GET", "/api/v1/jobs").json["jobs"]] == [40]
    assert_same_results(exported, job.folder)


def test_a_resumed_job_replaces_its_errors_and_an_older_copy_undoes_nothing(hub, project, tmp_path):
    job = MadeUpJob(project, tasks=3).scoring([1, None])
    hub.record(job)
    assert on_hub(hub, job.id)["status"] == "interrupted"
    older = JobFolder(shutil.copytree(job.folder.path, tmp_path / job.id))
    with job.running():
        job.end(1, 1)
        job.end(2, 0)
    assert hub.record(job).sent == 2
    newer, job.folder = job.folder, older
    assert hub.record(job).sent == 0
    assert_same_results(hub, newer)


def test_trials_that_a_power_cut_took_from_the_folder_give_way_to_their_reruns(hub, project):
    job = MadeUpJob(project, tasks=3).scoring([1, 1])
    hub.record(job)
    lines = job.folder.trials_file.read_bytes().splitlines(keepends=True)
    job.folder.trials_file.write_bytes(lines[0] + lines[1][:50])
    with job.running():
        job.end(2, 0)
        job.end(1, 0)
    assert hub.record(job).sent == 3
    assert_same_results(hub, job.folder)


def test_a_shorter_log_that_went_another_way_replaces_the_hubs_once_it_is_whole(hub, project):
    job = MadeUpJob(project, tasks=3).scoring([1, None]).scoring([None, 1, 1])
    hub.record(job)
    job.folder.trials_file.write_bytes(b"")
    with pytest.raises(InputError, match=r"holds 3 Trials of .* has 2, and some of those differ"):
        hub.record(job.scoring([0, 0]))
    assert on_hub(hub, job.id)["ended"] == 3
    with job.running():
        job.end(2, 0)
    assert hub.record(job).sent == 3
    assert_same_results(hub, job.folder)


def test_the_leaderboard_pools_jobs_as_the_command_line_does(hub, project):
    made = [
        MadeUpJob(project, agents, 12, attempts=attempts).by_chance(0.8, 0.5)
        for agents, attempts in [(["a", "b"], 1), (["a", agent_record("b", "2")], 2)]
    ]
    for job in (MadeUpJob(project, exam="f").scoring([1]), *reversed(made)):
        hub.record(job)
    runs = [sheets.sheets(j.record, j.folder.tasks(), j.folder.trials()) for j in made]
    expected = leaderboard.rank(sheets.pool([sheet for run in runs for sheet in run]))
    with hub.database.reading() as connection:
        board, _ = boards.find(connection, "default", "quiz", "e" * 32)
    assert board["standings"] == plain(list(map(asdict, expected)))


def test_a_trial_too_large_to_send_keeps_its_score_and_holds_up_no_other(hub, project, monkeypatch):
    monkeypatch.setattr(feed, "_LINE_BYTES", 2000)
    job = MadeUpJob(project, tasks=2)
    with job.running():
        large = job.end(0, 1, record={"answer": "x" * 2000})
        job.end(1, 0)
    hub.record(job)
    assert_same_results(hub, job.folder)
    assert "too large to record" in hub.visitor().read(f"/trials/{large}")


def test_a_damaged_line_is_named(hub, project):
    job = MadeUpJob(project).scoring([1])
    with job.folder.trials_file.open("ab") as file:
        file.write(b"{oops\n")
    with pytest.raises(InputError, match="line 2 is damaged"):
        hub.record(job)


def test_a_job_that_falls_silent_is_not_shown_as_running_for_ever(hub, project, monkeypatch):
    with MadeUpJob(project).running() as job:
        hub.record(job)
    assert on_hub(hub, job.id)["status"] == "running"
    monkeypatch.setattr(jobs, "SILENT_SECONDS", -1)
    assert f"plural job record {job.id}" in hub.visitor().read(f"/jobs/{job.id}")


async def test_a_missing_or_wrong_key_stops_the_job_before_any_trial(exported, score, monkeypatch):
    async def script(caller):
        raise AssertionError("A Trial started.")

    for key, reason in [
        ("", "isn't set"),
        ("plural_wrong", "unknown to this hub"),
        (exported.key("viewer"), "takes an owner key"),
    ]:
        monkeypatch.setenv("PLURAL_API_KEY", key)
        with pytest.raises(InputError, match=reason):
            await score(question(), script, record=True)


async def test_the_key_may_come_from_the_secret_store(exported, project, score, monkeypatch):
    monkeypatch.delenv("PLURAL_API_KEY")
    Secrets(project).set("PLURAL_API_KEY", exported.owner)
    assert_same_results(exported, (await score(question(), answering("42"), record=True)).folder)


async def test_a_hub_that_stays_down_leaves_the_command_that_finishes_the_work(
    hub, project, monkeypatch
):
    monkeypatch.setenv("PLURAL_API_KEY", hub.owner)
    monkeypatch.setenv("PLURAL_API_URL", f"http://127.0.0.1:{free_port()}")
    job, warnings = MadeUpJob(project, tasks=2), []
    async with Recorder(warnings.append) as recording:
        assert "nothing listens there" in warnings[0]
        recording.follow(job.scoring([1, 0]).folder)
    assert recording.recorded == []
    monkeypatch.setenv("PLURAL_API_URL", hub.url)
    await asyncio.to_thread(invoke, *warnings[-1].partition("run: plural ")[2].split())
    assert_same_results(hub, job.folder)


async def test_a_hub_that_hangs_holds_up_the_end_only_so_long(project, monkeypatch):
    monkeypatch.setattr(recorder, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(recorder, "CATCH_UP_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("PLURAL_API_KEY", "any")
        monkeypatch.setenv("PLURAL_API_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        job, warnings = MadeUpJob(project), []
        async with Recorder(warnings.append) as recording:
            recording.follow(job.folder)
    assert warnings[-1].endswith(f"plural job record {job.id}")


async def test_a_hub_killed_mid_run_has_every_trial_once_it_is_back(
    hub, place, project, monkeypatch
):
    port, job, warnings = free_port(), MadeUpJob(project, tasks=3), []
    monkeypatch.setenv("PLURAL_API_KEY", hub.owner)
    monkeypatch.setenv("PLURAL_API_URL", f"http://127.0.0.1:{port}")
    with contextlib.ExitStack() as hubs, job.running():
        first = hubs.enter_context(hub_process(*place.flags, port=port))
        async with Recorder(warnings.append) as recording:
            recording.follow(job.folder)
            job.end(0, 1)
            await until(lambda: on_hub(hub, job.id).get("ended") == 1)
            assert on_hub(hub, job.id)["status"] == "running"
            first.kill()
            job.end(1, 0)
            await until(lambda: warnings)
            hubs.enter_context(hub_process(*place.flags, port=port))
            await until(lambda: on_hub(hub, job.id)["ended"] == 2)
            job.end(2, 1)
    assert len(warnings) == len(recording.recorded) == 1
    assert_same_results(hub, job.folder)
