"""Fixtures that run a Job in an empty project, against a scripted service."""

import sys

import pytest

from plural import Benchmark, Job
from plural_runner.definitions import root
from plural_runner.results.folder import JobFolder
from tests.support.scripted import KEY, SECRET, ScriptedService


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty project as the working directory, with the test Agents' key exported."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "project.yaml").write_text("name: test\n")
    monkeypatch.chdir(folder)
    monkeypatch.setenv(SECRET, KEY)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield folder
    for name in root.imported_files:
        sys.modules.pop(name, None)
    root.imported_files.clear()


@pytest.fixture
def score():
    """`await score(tasks, script, **options)` runs a Job against a scripted service."""

    async def run(tasks, script, **options):
        exam = Benchmark(name="all", tasks=tasks) if isinstance(tasks, list) else tasks
        async with ScriptedService(script) as service:
            result = await Job(exam, agents=[service.agent()], **options).run_async()
        return Scored(result, service)

    return run


class Scored:
    def __init__(self, result, service):
        self.result, self.service, self.trials = result, service, result.trials
        self.folder = JobFolder(result.directory)
        self.trial = result.trials[0]
        self.record = self.folder.record(self.trial.trial_id)
        self.outcome = (self.trial.status, self.trial.score)
        self.outcomes = {trial.task: (trial.status, trial.score) for trial in result.trials}

    @property
    def state(self):
        return self.folder.state(self.record.state)
