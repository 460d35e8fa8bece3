"""`init`, `list` and `validate`."""

import json
import socket

import pytest
from click.testing import CliRunner

from plural import InputError
from plural_runner.cli import commands
from plural_runner.project.loader import Project
from plural_runner.project.secrets import Secrets
from plural_runner.project.templates import APP
from tests.support.processes import plural, write_files
from tests.support.scripted import answering, write_agent


def invoke(line, *more):
    """Run a command in this process, which is quicker than `plural`."""
    done = CliRunner().invoke(commands, [*line.split(), *more], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def validated(*flags, code):
    report = json.loads(plural("validate", "--json", *flags, code=code).stdout)
    assert report["passed"] == (code == 0)
    return report


def flagged(report):
    return {(t, each["level"], each["code"]) for each in report["problems"] for t in each["tasks"]}


async def test_what_init_writes_runs_as_it_is(score):
    invoke("env init front-desk")
    invoke("verifier init my-check")
    invoke("task init plain")
    invoke("task init with-app --environment front-desk --verifier my-check")
    invoke("task init own --expected 007 --instructions", "Name the agent: which number?")
    invoke("benchmark init all")
    assert "3 Tasks, 1 Benchmark, 0 Agents: no problems" in plural("validate", "--strict").stdout

    async def script(caller):
        if caller.start["actions"]:
            await caller.act("submit", answer="42")
        return await answering("007" if caller.start["task"]["name"] == "own" else 42)(caller)

    scored = await score(Project().benchmark("all"), script)
    assert [trial.score for trial in scored.trials] == [1, 1, 1]

    def listed(kind):
        return json.loads(invoke(f"{kind} list --json"))

    assert [task["name"] for task in listed("task")] == ["own", "plain", "with-app"]
    assert listed("env")[0]["actions"] == ["submit"]
    assert [each["kind"] for each in listed("verifier")][:3] == [*["deterministic"] * 2, "exact"]
    assert listed("benchmark") == [{"name": "all", "tasks": 3, "description": ""}]
    assert "front-desk" in invoke("task list")


@pytest.mark.parametrize(
    ("keys", "flags", "verifier"),
    [
        (["12", "1,5"], "", "number"),
        (["007", "12"], "", "exact"),
        (["A", "c"], "", "choice"),
        (['{"doors": 1}', '{"doors": 2}'], "", "json"),
        (["deny", "approve"], "--verifier choice", "choice"),
        (["1", "2"], "--expected answer --expected Floor", "json"),
    ],
)
def test_benchmark_init_finds_the_columns_and_a_verifier(
    project, monkeypatch, keys, flags, verifier
):
    rows = "".join(f"Q;{key};2\n" for key in keys)
    write_files(project, {"data/my cases.csv": f"Doors\nQuestion;Answer;Floor\n{rows}"})
    monkeypatch.chdir(project / "data")
    invoke(f"benchmark init b {flags} --cases", "my cases.csv")
    moved = project.rename(project.with_name("moved"))
    assert [task.verifiers[0].name for task in Project(moved).benchmark("b").tasks] == [
        verifier
    ] * 2


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("benchmark init b --cases c.csv", "with --expected COLUMN. It has: question, count"),
        ("benchmark init b --cases c.csv --expected cont", 'Did you mean "count"'),
        ("benchmark init b --cases c.csv --expected count", 'c.csv, row 3: "count" is empty'),
        ("benchmark init b", "matches no Task"),
        ("task init t --environment nowhere", "isn't in environments/"),
        ("task init ../t", "NAME"),
    ],
)
def test_init_that_would_not_run_leaves_nothing_behind(project, line, said):
    write_files(project, {"c.csv": "question,count\nQ,1\nQ,\n"})
    with pytest.raises(InputError, match=said):
        invoke(line)
    assert sorted(path.name for path in project.iterdir()) == ["c.csv", "project.yaml"]


def test_init_never_overwrites(project):
    write_files(project, {"tasks/t/instruction.md": "Mine."})
    with pytest.raises(InputError, match="exists already"):
        invoke("task init t")
    assert (project / "tasks/t/instruction.md").read_text() == "Mine."


def test_validate_lists_every_problem_at_once_and_checks_what_loaded(project):
    cases = "cases: {file: c.csv, instructions: q, expected: a, verifiers: number, reference: r}"
    files = {
        "project.yaml": "nme: x",
        "tasks.py": "import no_such_library",
        "tasks/a/task.yaml": "verifiers: [exat]\nenvironment: gone",
        "tasks/b/task.yaml": "verifiers: [unused]",
        "tasks/b/instruction.md": "Go.",
        "environments/e/environment.yaml": "limits: {max_turns: 0}",
        "verifiers/unused/verifier.yaml": "check: gone.py:check",
        "benchmarks/b/benchmark.yaml": f"tasks: [a, 'z*']\n{cases}",
        "benchmarks/b/c.csv": "q,a,r\nQ,,\nQ,1,2\nQ,many,\nQ,3,It is 3",
        "agents/x/agent.yaml": "external: {url: 'http://vendor.example', signing_key: K}",
    }
    write_files(project, files)
    report = validated(code=2)
    errors = [each["message"] for each in report["problems"] if each["level"] == "error"]
    assert sorted(error.split(",")[0].split(":")[0] for error in errors) == [
        "agents/x/agent.yaml",
        "benchmarks/b/benchmark.yaml",
        *["benchmarks/b/c.csv"] * 2,
        "environments/e/environment.yaml",
        "project.yaml",
        "tasks.py",
        *["tasks/a/task.yaml"] * 3,
        "verifiers/unused/verifier.yaml",
    ]
    assert flagged(report) == {("b-2", "failure", "reference_failed")}


EXAM = """
import os

class Archive(Sheet):
    pages: list[str] = []

class Library(App[Archive]):
    submit = Desk.submit

class Broken(Desk):
    def reset(self):
        raise RuntimeError("no database")

class Dying(Desk):
    def reset(self):
        os._exit(1)

from plural import *

def task(name, check="exact", app=None, instructions="Answer.", expected="sesame", **fields):
    verifier = check if isinstance(check, str) else DeterministicVerifier(name="v", check=check)
    environment = Environment(name="e", apps=[app()] if app else [])
    return Task(
        name=name, instructions=instructions, expected=expected, verifiers=[verifier],
        environment=environment, **fields,
    )

def submitted(episode):
    return episode.state["answer"] == episode.expected

def submit(**arguments):
    return Reference(actions=[("submit", arguments)])

tasks = [
    task("sound", submitted, Desk, reference=submit(answer="sesame")),
    task(
        "sound-large", submitted, Library, reference=submit(answer="sesame"),
        initial_state={"pages": ["page"] * 50_000},
    ),
    task("sound-answer", reference="sesame"),
    task("sound-choice", "choice", instructions="Pick A, B or C.", expected="B"),
    task("sound-number", "number", instructions="Is 711 odd? See A-11.", expected=11),
    task("wrong-reference", submitted, Desk, reference=submit(answr="sesame")),
    task("idle", lambda episode: not episode.actions, Desk),
    task("echo", "contains", instructions="Say sesame."),
    task("in-info", info={"hint": ["Open Sesame"]}),
    task("in-file", "number", expected=1200, resources=[Resource.from_text("a.csv", "3,1200,4")]),
    task("in-file-name", resources=[Resource.from_text("sesame_01.txt", "A seed.")]),
    task("yes-1", "choice", instructions="Say yes or no.", expected="yes"),
    task("wrong-answer", reference="barley"),
    task("fragile", lambda episode: int(episode.answer) == 1, expected=1),
    task("buggy", lambda episode: undefined),
    task("broken-app", submitted, Broken),
    task("dying-app", submitted, Dying),
]
"""


def test_validate_flags_each_flaw_of_an_exam_and_nothing_else(project):
    write_files(project, {"tasks.py": APP + EXAM})
    report = validated(code=1)
    assert flagged(report) == {
        ("wrong-reference", "failure", "reference_failed"),
        ("idle", "failure", "passes_idle"),
        ("echo", "failure", "passes_echo"),
        ("echo", "warning", "key_leak"),
        ("in-info", "warning", "key_leak"),
        ("in-file", "warning", "key_leak"),
        ("in-file-name", "warning", "key_leak"),
        ("yes-1", "warning", "key_leak"),
        ("wrong-answer", "failure", "reference_failed"),
        ("fragile", "warning", "verifier_failed"),
        ("buggy", "failure", "verifier_failed"),
        ("broken-app", "failure", "app_failed"),
        ("dying-app", "failure", "app_failed"),
    }
    assert "submit was refused" in json.dumps(report)
    assert "sesame" not in json.dumps(report)
    assert not (project / ".plural" / "jobs").exists()


def test_warnings_fail_only_a_strict_check(project):
    write_files(project, {"tasks.py": APP + EXAM})
    flags = ["--task", "echo", "--allow", "passes_echo"]
    assert "1 Task [passes_echo]: echo" in plural("validate", *flags).stdout
    assert validated(*flags, "--strict", code=1)["tasks"] == 1


def test_validate_calls_no_agent_and_no_judge(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        write_agent(project, url)
        files = {
            "verifiers/j/verifier.yaml": f"kind: judge\nmodel: m\nendpoint: {url}\napi_key: J_KEY",
            "verifiers/j/rubric.md": "Be kind.",
            "tasks/t/task.yaml": "verifiers: [j, exact]\nexpected: x\nreference: y",
            "tasks/t/instruction.md": "Answer.",
        }
        write_files(project, files)
        report = validated("--evidence", code=1)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    codes = [each["code"] for each in report["problems"]]
    assert codes == ["reference_failed", "secret_not_set", "judge_not_called"]
    assert "Expected x; got y" in report["problems"][0]["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_secret_is_read_from_a_file_as_windows_saves_it(project, encoding):
    typed = "sk-1234\r\n".encode(encoding)
    CliRunner().invoke(commands, ["secret", "set", "SHOP_KEY"], input=typed, catch_exceptions=False)
    assert Secrets(project).get("SHOP_KEY") == "sk-1234"
