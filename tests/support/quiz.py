"""A project with a quiz, whose vendors a test can make better or worse between Jobs."""

import json
import sys

import pytest
from aiohttp import web

from plural import Job
from plural.cli import main
from plural_runner.project.loader import Project
from tests.support.processes import write_files
from tests.support.scripted import ScriptedService, on_a_thread, write_agent

TASKS = """
from plural import Benchmark, DeterministicVerifier, Task, VerifierOutput

def check(episode):
    if episode.answer == "crash":
        raise ValueError(f"wanted {episode.expected}")
    right = episode.answer == episode.expected
    return VerifierOutput(float(right), f"wanted {episode.expected}", {"length": 7})

verifiers = [DeterministicVerifier(name="check", check=check)]
quiz = Benchmark(name="quiz", tasks=[
    Task(name=f"question-{n}", instructions=str(n), expected=f"hidden-key-{n}",
         verifiers=verifiers, tags=["odd" if n % 2 else "even"])
    for n in range(20)
])
"""


class Quiz:
    def __init__(self, root):
        self.root, self.vendors, self.service = root, {}, ScriptedService(self._answer)
        self.write(TASKS)

    def write(self, tasks):
        write_files(self.root, {"tasks.py": tasks})
        sys.modules.pop("tasks", None)

    def vendor(self, name, right, *, otherwise="wrong", version="1.0"):
        """It knows the first *right* answers. *otherwise* is an answer, a status or a function."""
        self.vendors[name] = right, otherwise
        write_agent(self.root, f"{self.service.url}?{name}", name, version=version)

    async def _answer(self, caller):
        right, otherwise = self.vendors[caller.http_request.query_string]
        if (number := int(caller.task["instructions"])) < right:
            return {"response": f"hidden-key-{number}"}
        if callable(otherwise):
            return await otherwise(caller)
        return web.Response(status=otherwise) if type(otherwise) is int else {"response": otherwise}

    def run(self, *agents, **options):
        return Job(Project().benchmark("quiz"), agents=agents, **options).run()


@pytest.fixture
def quiz(project):
    made = Quiz(project)
    with on_a_thread(made.service):
        yield made


class Printed:
    def __init__(self, stdout, stderr):
        self.stdout, self.stderr = stdout, stderr

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Call a command that runs no Job in this process, which saves starting Python each time."""

    def call(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["plural", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = Printed(*capsys.readouterr())
        assert (stopped.value.code or 0) == code, printed.stdout + printed.stderr
        return printed

    return call
