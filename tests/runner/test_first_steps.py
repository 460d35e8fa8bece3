"""What a hurried newcomer types, and whether the reply leads on."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from plural import InputError
from plural.protocol import atif
from plural_runner.api import Job
from plural_runner.cli import commands, complete, progress
from plural_runner.cli.trial_text import print_steps
from plural_runner.project.loader import Project
from plural_runner.project.secrets import Secrets
from tests.runner.test_authoring import invoke
from tests.support.processes import write_files
from tests.support.scripted import answering, trace_of

CASES = "cases: {file: %s, name: id, instructions: q, expected: %s, verifiers: number}"


@pytest.mark.parametrize(("submitted", "said", "worth"), [("42", "Done.", 1), ("7", "42", 0)])
async def test_a_task_on_a_new_environment_scores_what_was_submitted(score, submitted, said, worth):
    assert "plural task init TASK --environment desk\n" in invoke("env init desk")
    invoke("task init t --environment desk")

    async def script(caller):
        await caller.act("submit", answer=submitted)
        return await answering(said)(caller)

    assert (await score(Project().task("t"), script)).trials[0].score == worth


def test_the_command_that_ctrl_c_prints_keeps_the_gate(project, monkeypatch):
    def interrupted(self):
        observer.job_id = "J"
        raise KeyboardInterrupt

    observer = progress.for_stderr()
    monkeypatch.setattr(progress, "for_stderr", lambda: observer)
    monkeypatch.setattr(Job, "run", interrupted)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    invoke("task init t")
    invoke("agent init a --external https://agents.example.com")
    write_files(project, {f".plural/jobs/{each}/job.json": "{}" for each in "IJ"})
    monkeypatch.setattr("plural_runner.cli.concluding._read_baseline", lambda _: None)
    kept = "--retries 0 --record --fail-under 0.9 --baseline latest --junit 'my report.xml'"
    done = CliRunner().invoke(commands, f"run --task t --agent a --attempts 2 {kept}")
    assert done.exit_code == 130
    assert done.stderr.endswith(f"run: plural job resume J {kept.replace('latest', 'I')}\n")


@pytest.mark.parametrize("folder", ["resource", "task-resources", "Ressources"])
def test_a_task_is_not_run_without_the_files_of_a_misnamed_folder(project, folder):
    invoke("task init t")
    write_files(project, {f"tasks/t/{folder}/plan.txt": "door"})
    with pytest.raises(InputError, match=f"tasks/t/{folder} wouldn't reach the agent"):
        Project().task("t")


def test_a_case_of_a_broken_benchmark_is_not_just_called_unknown(project):
    benchmark = CASES % ("../../c.csv", "b")
    write_files(project, {"c.csv": "id,q,a\nx,Q,1\n", "benchmarks/b/benchmark.yaml": benchmark})
    with pytest.raises(InputError, match=r"doesn't load: benchmarks/b/benchmark\.yaml, line 1"):
        Project().task("x")


def test_a_path_written_from_the_root_is_put_right(project):
    benchmark = CASES % ("c.csv", "a")
    write_files(project, {"c.csv": "id,q,a\nx,Q,1\n", "benchmarks/b/benchmark.yaml": benchmark})
    with pytest.raises(InputError, match=r"so write \.\./\.\./c\.csv"):
        Project().benchmark("b")


def test_a_folder_outside_any_project_is_called_that(project):
    (project / "project.yaml").unlink()
    with pytest.raises(InputError, match=r"no project\.yaml here or above"):
        Project().task("t")


def test_benchmark_init_names_its_own_flag_for_a_windows_file(project):
    (project / "c.csv").write_bytes("question,answer\nGröße?,1\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding cp1252"):
        invoke("benchmark init b --cases c.csv")
    invoke("benchmark init b --cases c.csv --encoding cp1252")


def test_tab_offers_the_names_of_secrets(project):
    invoke("agent init take-off --external https://agents.example.com")
    Secrets(project).set("MODEL_KEY", "hidden")
    assert complete.secrets(None, None, "") == ["MODEL_KEY", "TAKE_OFF_SIGNING_KEY"]
    assert complete.stored_secrets(None, None, "") == ["MODEL_KEY"]


def test_the_demos_next_step_works_without_an_active_environment(tmp_path):
    program = os.path.relpath(Path(sys.executable).with_name("plural"), tmp_path)
    bare = {"cwd": tmp_path, "env": {**os.environ, "PATH": ""}, "capture_output": True}
    done = subprocess.run([program, "demo", "my demo"], text=True, check=True, **bare)
    step = done.stderr.partition("To look closer: ")[2].splitlines()[0]
    assert shlex.split(step)[:2] == ["cd", "my demo"]
    assert "tag-reader" in subprocess.run(step, shell=True, text=True, check=True, **bare).stdout


def test_a_call_is_never_shown_under_the_speaker_before_it(capsys):
    call = {"tool_call_id": "1", "function_name": "look", "arguments": {}}
    steps = {"source": "user", "message": "Hi"}, {"message": "", "tool_calls": [call]}
    print_steps(atif.read(trace_of(*steps)), full=False)
    assert capsys.readouterr().out.split() == ["user", "Hi", "agent", "calls", "look", "{}"]
