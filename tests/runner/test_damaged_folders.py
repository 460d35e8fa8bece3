import contextlib
import json
import shutil

import pytest
from attrs import evolve

from plural import Job
from plural_runner.project.loader import Project
from plural_runner.results.folder import JobFolder
from plural_runner.results.writer import JobWriter
from tests.support.hub_data import MadeUpJob
from tests.support.scripted import trace_of


@pytest.mark.parametrize("command", ["show", "export", "report"])
@pytest.mark.parametrize("ended", [[1], [1, 0, 0]])
def test_a_plan_that_was_cut_short_gives_no_score(project, cli, command, ended):
    folder = MadeUpJob(project, tasks=3).scoring(ended).folder
    folder.tasks_file.write_bytes(folder.tasks_file.read_bytes()[:200])
    assert "tasks.jsonl is cut short" in cli("job", command, "latest", code=2).stderr


def test_a_damaged_trace_hides_nothing_else_of_its_trial(project, cli):
    with MadeUpJob(project).running() as job:
        trial_id = job.end(0, 1, trace=trace_of("Hello"))
    job.folder.trace_file(trial_id).write_bytes(b"")
    shown = cli("trial", "show", trial_id).stdout
    assert "As expected." in shown and "missing or damaged" in shown
    cli("job", "report", "latest")
    assert "missing or damaged" in (job.folder.path / "report.html").read_text()


@pytest.mark.parametrize("command", ["show", "export"])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b"task-1", b"other", "isn't in the plan"), (b"Done.", bytes(5), "line 1 is damaged")],
)
def test_a_damaged_log_is_named(project, cli, command, old, new, cause):
    log = MadeUpJob(project, tasks=2).scoring([1, 0]).folder.trials_file
    log.write_bytes(log.read_bytes().replace(old, new, 1))
    assert cause in cli("job", command, "latest", code=2).stderr


def test_a_rescore_keeps_its_traces_when_its_source_is_gone(quiz, project):
    quiz.vendor("acme", 2)
    first = quiz.run("acme", limit=2)
    source = JobFolder(first.directory)
    with contextlib.closing(JobWriter(source)) as writer:
        for record in list(source.records()):
            writer.ended(evolve(record, has_trace=True), json.dumps(trace_of("Hello")).encode())
    again = Job(Project().benchmark("quiz")).rescore(first.job_id)
    shutil.rmtree(first.directory)
    traces = [JobFolder(again.directory).trace(trial.trial_id) for trial in again.trials]
    assert [trace.steps[0].message for trace in traces] == ["Hello", "Hello"]
