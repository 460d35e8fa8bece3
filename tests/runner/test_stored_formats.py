"""What an earlier release stored opens whole. Never rewrite a fixture: add one for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from plural import InputError, Job
from plural_runner.project.loader import Project
from plural_runner.project.secrets import Secrets, key_file
from plural_runner.results import summary
from plural_runner.results.detail import read_detail
from plural_runner.results.folder import JobFolder
from tests.support.scripted import KEY, SECRET

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))
OUTCOMES = [("completed", 1), ("completed", 1), ("agent_failure", 0), ("error", None)]


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, project, monkeypatch):
    monkeypatch.delenv(SECRET)
    shutil.copytree(request.param / "project", project, dirs_exist_ok=True)
    shutil.copytree(request.param / "job", project / ".plural/jobs/stored")
    shutil.copy(request.param / "secrets/secrets.json", project / ".plural")
    key_file().parent.mkdir(parents=True)
    shutil.copy(request.param / "secrets/secrets.key", key_file())
    return JobFolder(project / ".plural/jobs/stored")


def test_a_stored_job_opens_whole(stored):
    result = summary.read(stored)
    assert [(trial.status, trial.score) for trial in result.trials] == OUTCOMES
    assert (result.status, result.aggregates[0].mean_floor) == ("completed", 0.5)
    assert summary.read_overview(stored)["aggregates"][0]["coverage"] == 0.75
    assert result.trials[1].executions == 2 and result.trials[0].usage.prompt_tokens == 9
    first = read_detail(stored, "1").to_json()
    assert (first["state"]["shelves"]["s7"], len(first["state"]["shelves"])) == (4, 2000)
    assert [action["refused"] for action in first["actions"]] == [True, False]
    assert (first["answer"], first["output"]) == ("Taken.", "taking from s7\n")
    assert first["agent_trace"]["steps"][1]["message"] == "Took it."
    assert [finding["code"] for finding in first["integrity"]] == ["answer_differs"]


def test_a_stored_job_rescores_to_the_same_exam_and_scores(stored):
    result = Job(Project().benchmark("stored")).rescore(stored.path)
    assert [(trial.status, trial.score) for trial in result.trials] == OUTCOMES
    assert result.job.exam_hash == stored.job().exam_hash


def test_a_stored_secret_opens(stored, project):
    assert Secrets(project).get(SECRET) == KEY


def test_a_newer_format_is_refused_by_name(stored, project):
    for file, read, name in [
        (stored.job_file, stored.job, "Job folder"),
        (Secrets(project).file, Secrets(project).names, "secret store"),
    ]:
        file.write_text(json.dumps({"format": 99, "anything": []}))
        with pytest.raises(InputError, match=f"{name} of format 99.*Upgrade Plural"):
            read()
