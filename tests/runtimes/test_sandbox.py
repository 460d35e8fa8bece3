"""What a sandbox keeps in and keeps out. The shell is the example's."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from plural import App, Environment, InputError, Resource, Runtime, Task, action
from plural_runner.definitions.root import import_file
from tests.runtimes.apps import Notes, tasks
from tests.runtimes.helpers import note_ok, observe, vendor
from tests.support.processes import plural, write_files

pytestmark = pytest.mark.system

EXAMPLE = Path(__file__).parents[2] / "examples/shell-sandbox/tasks.py"


@pytest.fixture
def shell(project, score):
    """`await shell(*commands, **runtime)` runs them in one Trial and returns what each did."""
    example = import_file("tasks", str(shutil.copy(EXAMPLE, project)))

    async def run(*commands, **runtime):
        async def script(caller):
            done = [(await caller.act("run", command=each))[1] for each in commands]
            return {"response": [each.get("observation") for each in done]}

        apps, sandbox = [example.Shell()], Runtime.sandbox(**runtime)
        task = Task(
            name="t",
            instructions="Work.",
            environment=Environment(name="shell", apps=apps, runtime=sandbox),
            resources=[Resource.from_text("given.txt", "given")],
            verifiers=example.task.verifiers,
        )
        scored = await score(task, script)
        assert scored.trial.status == "completed", scored.trial.error
        return [(each["exit_code"] == 0, each["output"]) for each in scored.record.answer]

    return run


def test_the_example_scores_shell_commands_and_each_trial_has_a_folder_of_its_own(project):
    listings = []

    async def script(caller):
        listings.append((await observe(caller, "run", command="ls . /tmp/*.txt"))["output"])
        command = "awk '$3 >= 500 {print $2}' task-resources/access.log | sort -u | tee /tmp/t.txt"
        await caller.act("run", command=command + " > report.txt")
        await caller.act("hand_in", path="report.txt")
        return {"response": None}

    shutil.copy(EXAMPLE, project)
    options = ["--agent", "vendor", "--attempts", 2, "--concurrency", 1, "--json"]
    with vendor(project, script):
        done = plural("run", "--task", "failing-paths", *options)
    assert [trial["score"] for trial in json.loads(done.stdout)["trials"]] == [1, 1]
    assert listings[0] == listings[1]
    assert "report.txt" not in listings[1]


async def test_the_project_home_and_environment_are_out_of_sight(shell, project, monkeypatch):
    home = project.parent / "home"
    home.mkdir()
    (home / "diary").write_text("planted")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("DATABASE_PASSWORD", "planted")
    hidden = [project / "tasks.py", project / ".plural", home / "diary", EXAMPLE]
    *looks, variables, job = await shell(
        *(f"test -e {path}" for path in hidden), "env", f"test -e /proc/{os.getpid()}"
    )
    assert not any(succeeded for succeeded, _ in [*looks, job])
    assert "HOME=/workspace" in variables[1]
    assert "planted" not in variables[1]


async def test_a_project_inside_a_folder_that_is_shown_stays_hidden(shell, project, monkeypatch):
    libraries = project.parent / "site-packages"
    (libraries / "inner").mkdir(parents=True)
    (libraries / "library.py").touch()
    (libraries / "inner/project.yaml").write_text("name: inner")
    monkeypatch.syspath_prepend(libraries)
    monkeypatch.chdir(libraries / "inner")
    library, inner = await shell(f"ls {libraries}", f"ls -A {libraries}/inner")
    assert (library[1].split(), inner[1]) == (["inner", "library.py"], "")


async def test_an_installed_package_that_defines_tasks_stays_hidden(shell, project, monkeypatch):
    libraries = project.parent / "site-packages"
    exam = "from plural import Task\ndef load(): return Task(expected='planted')"
    write_files(libraries, {"quiz/__init__.py": exam, "tool/__init__.py": "'harmless'"})
    monkeypatch.syspath_prepend(libraries)
    for name in ("quiz", "tool"):
        import_file(name, str(libraries / name / "__init__.py"))
    [(_, shown)] = await shell(f"cat {libraries}/*/*.py")
    assert shown == "'harmless'"


@pytest.mark.skipif(not Path("/usr/src").is_dir(), reason="There is no /usr/src to hide.")
async def test_the_folder_where_containers_keep_a_repository_is_covered(shell):
    assert await shell("stat -f -c %T /usr/src") == [(True, "tmpfs\n")]


async def test_only_the_private_folders_can_be_written(shell):
    given = "task-resources/given.txt"
    refused = [f"echo x > {given}", f"rm {given}", "touch task-resources/x", "touch /x /dev/x"]
    *attempts, written, read = await shell(*refused, "touch mine /tmp/mine", f"cat {given}")
    assert not any(succeeded for succeeded, _ in attempts)
    assert (written, read) == ((True, ""), (True, "given"))


@pytest.mark.parametrize("network", [False, True])
async def test_there_is_no_network_unless_it_is_allowed(shell, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        [(connected, _)] = await shell(f'python -c "{code}"', network=network)
    assert connected == network


async def test_processes_memory_and_disk_are_limited(shell):
    spawn = "from subprocess import Popen; held = []\ntry:\n  for _ in range(60): "
    spawn += "held.append(Popen(['sleep', '99']))\nfinally:\n  print(len(held)); "
    spawn += "[(each.kill(), each.wait()) for each in held]"
    processes, memory, disk = await shell(
        f'python -c "{spawn}" 2>/dev/null',
        "python -c \"b'x' * 400_000_000\"",
        "head -c 150000000 /dev/zero > big",
        processes=20,
        memory_mb=200,
    )
    assert 5 < int(processes[1]) < 20
    assert "MemoryError" in memory[1]
    assert "No space left" in disk[1]


async def test_the_memory_limit_holds_for_all_processes_together(shell):
    hold = "python -c \"held = b'x' * 120_000_000; import time; time.sleep(99)\""
    with pytest.raises(AssertionError, match="limit of 200 MB"):
        await shell(f"{hold} & {hold}", memory_mb=200)


async def test_a_command_cannot_open_the_apps_memory(shell):
    [(opened, output)] = await shell("exec 3< /proc/$PPID/mem")
    assert (opened, "Permission denied" in output) == (False, True)


class Forger(App[Notes]):
    @action
    def reply(self, line: str, times: int = 1) -> None:
        """Answer this call by hand, as an App that has been taken over might."""
        os.write(int(sys.argv[-1]), line.encode() * times)
        os.read(os.pipe()[0], 1)


FORGERIES = {
    "garbage": ("not JSON\n", 1),
    "endless": ("[", 20_000_000),
    "deep": ("[3,[" + "[" * 200 + "]" * 200 + ",false,false],null]\n", 1),
    "misshapen": ('[3,"text",null]\n', 1),
    "unasked": ("[999,null,null]\n", 1000),
}


async def test_a_forged_reply_costs_only_its_own_trial(score):
    async def script(caller):
        line, times = FORGERIES[caller.task["name"]]
        await caller.act("reply", line=line, times=times)
        return {"response": None}

    scored = await score(tasks({"provider": "sandbox"}, list(FORGERIES), apps=[Forger()]), script)
    for trial in scored.trials:
        assert (trial.status, trial.executions) == ("error", 1)
        assert "isn't a reply" in trial.error or "wrong shape" in trial.error


async def test_a_bubblewrap_that_cannot_work_stops_the_job(score, project, monkeypatch):
    (project / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (project / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(project))
    with pytest.raises(InputError, match="bwrap: No permissions"):
        await score(tasks({"provider": "sandbox"}, "a"), note_ok)
