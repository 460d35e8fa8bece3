"""What travels into a sandbox with an App. None of this needs bubblewrap."""

import base64
import sys

import pytest

from plural import InputError, Job, Runtime
from plural_runner.definitions.root import import_file
from plural_runner.job.plan import Exam
from plural_runner.runtime.sandbox import cargo
from tests.runtimes.apps import tasks
from tests.runtimes.helpers import note_ok
from tests.support.processes import write_files
from tests.support.scripted import ScriptedService

MODULE = """
import functools
from plural import *
import shared_words

TOTAL = "planted-in-the-module"
ANSWER_KEY = 12
BY_TASK = {"t": "planted-as-expected"}

def grade(episode, margin=0):
    return episode.answer in (TOTAL, shared_words.HIDDEN, "planted-in-the-check")

class Form(App[State]):
    @action
    def fill(self):
        %s

task = Task(
    name="t",
    instructions="Fill it.",
    expected=BY_TASK["t"],
    environment=Environment(name="e", apps=[Form()], runtime=Runtime.sandbox()),
    verifiers=[DeterministicVerifier(name="v", check=functools.partial(grade, margin=1))],
)
"""
WORDS = 'HIDDEN = "planted-next-door"\nGREETING = "hello"\ndef greet(): return GREETING'


@pytest.fixture
def packed(project):
    def pack(body):
        write_files(project, {"tasks.py": MODULE % body, "shared_words.py": WORDS})
        sys.path.insert(0, str(project))
        [program] = Exam(import_file("tasks", str(project / "tasks.py")).task).programs.values()
        return base64.b64decode(cargo.pack(program.apps[0], cargo.Grading(program))["pickle"])

    yield pack
    del sys.modules["shared_words"]


def test_an_app_takes_along_only_what_it_refers_to(packed):
    data = packed("return shared_words.greet()")
    assert b"hello" in data
    assert b"planted" not in data


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return grade(None)", 'App "Form" refers to the Verifier\'s check grade'),
        ("return task.name", 'refers to the Task "t"'),
        ("return ANSWER_KEY", "ANSWER_KEY, which is named like an answer key"),
        ("return len(BY_TASK)", 'BY_TASK, which holds the answer key of Task "t"'),
        ("import shared_words as words", "Form.fill imports shared_words as it runs"),
        ("return globals()['fill']", r"Form.fill looks for code with globals\(\)"),
    ],
)
def test_an_app_that_would_take_along_what_grades_is_refused(packed, body, message):
    with pytest.raises(InputError, match=message):
        packed(body)


@pytest.mark.parametrize("override", [None, Runtime.local(), Runtime.ray()])
async def test_without_bubblewrap_a_job_never_starts_unconfined(project, monkeypatch, override):
    monkeypatch.setenv("PATH", str(project))
    [task] = tasks({"provider": "sandbox"}, "a")
    async with ScriptedService(note_ok) as service:
        with pytest.raises(InputError, match="apt-get install bubblewrap"):
            await Job(task, agents=[service.agent()], runtime=override).run_async()
    assert not service.starts


def test_a_limit_that_only_a_sandbox_enforces_is_refused_elsewhere():
    with pytest.raises(InputError, match="holds only in a sandbox"):
        Runtime(provider="local", network=False)
