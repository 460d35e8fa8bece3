import pytest

from plural import InputError, Reference
from plural_runner.job.plan import Exam
from plural_runner.project.loader import Project
from plural_runner.project.templates import APP, CHECK
from tests.support.processes import plural, write_files

FOLDERS = {
    "environments/desk/environment.yaml": "python: app.py:Desk\nlimits: {max_turns: 5}\n",
    "environments/desk/app.py": APP,
    "verifiers/own/verifier.yaml": "check: check.py:check\nweight: 3\n",
    "verifiers/own/check.py": CHECK,
    "tasks/a/task.yaml": """\
name: a
environment: desk
verifiers:
  - own
  - number: {tolerance: 0.5}
expected: 12
info: {floor: 2}
initial_state: {answer: null}
tags: [easy]
reference:
  actions:
    - submit: {answer: "12"}
  answer: 12
""",
    "tasks/a/instruction.md": "\ufeffCount\r\nthe doors.\r\n",
    "tasks/a/resources/plans/A-201.txt": "plan",
    "tasks/a/resources/.DS_Store": "",
}
TWIN = """\
from plural import *
from environments.desk.app import Desk
from verifiers.own.check import check

task = Task(
    name="a",
    instructions="Count\\nthe doors.",
    environment=Environment(name="desk", apps=[Desk()], limits={"max_turns": 5}),
    verifiers=[
        DeterministicVerifier(name="own", check=check, weight=3),
        built_in("number", tolerance=0.5),
    ],
    resources=[Resource.from_text("plans/A-201.txt", "plan")],
    expected=12,
    info={"floor": 2},
    initial_state={"answer": None},
)
"""
QUESTIONS = """\
from plural import Benchmark, Task

def question(name):
    return Task(name=name, instructions="Answer.", expected="1", verifiers=["exact"])
"""


def test_folders_and_python_build_the_same_task(project):
    write_files(project, FOLDERS)
    task = Project().task("a")
    assert task.reference == Reference(actions=[("submit", {"answer": "12"})], answer=12)
    assert [each.sent_as for each in task.resources] == ["task-resources/plans/A-201.txt"]
    from_folders = Exam(task).hash
    (project / "tasks/a/task.yaml").unlink()
    write_files(project, {"tasks.py": TWIN})
    assert Exam(Project().task("a")).hash == from_folders


def test_benchmark_mixes_python_and_folder_tasks_by_pattern(project, monkeypatch):
    files = {
        "shared.py": QUESTIONS,
        "tasks/more.py": "from shared import *\nsome = [question('q1'), question('q2')]",
        "tasks/_draft.py": "raise SystemExit",
        "benchmarks.py": "from shared import *\nb = Benchmark(name='py', tasks=[question('in')])",
        "benchmarks/mixed/benchmark.yaml": "tasks: ['q*', a, q1]",
    }
    write_files(project, FOLDERS | files)
    monkeypatch.chdir(project / "tasks" / "a")
    loaded = Project()
    assert [task.name for task in loaded.benchmark("mixed").tasks] == ["q1", "q2", "a"]
    assert loaded.benchmark_names() == ["py", "mixed"]
    assert loaded.task("in") is loaded.benchmark("py").tasks[0]


def test_verifier_folder_can_set_up_a_built_in_or_a_judge(project):
    files = {
        "verifiers/number/verifier.yaml": "kind: number\ntolerance: 2\nweight: 4",
        "verifiers/tone/verifier.yaml": "kind: judge\nmodel: m\nendpoint: http://127.0.0.1/v1",
        "verifiers/tone/rubric.md": "Be kind.",
        "tasks/a/task.yaml": "verifiers: [number, tone]\nexpected: 1.10",
    }
    write_files(project, FOLDERS | files)
    task = Project().task("a")
    number, tone = task.verifiers
    assert (number.check.tolerance, number.weight, tone.rubric) == (2, 4, "Be kind.")
    assert task.expected == "1.10"


TASK, ENVIRONMENT = "tasks/a/task.yaml", "environments/desk/environment.yaml"
VERIFIER, APP_FILE = "verifiers/own/verifier.yaml", "environments/desk/app.py"
FAULTS = [
    ("project.yaml", "nme: x", 'project.yaml, line 1: nme isn\'t a known .*Did you mean "name"'),
    ("project.yaml", "name: [", "project.yaml, line 1: this isn't valid YAML"),
    (TASK, "", "task.yaml is empty"),
    (TASK, "name: a\ntags:x\n\nexpected: 1", "task.yaml, line 2: .*a space after the colon"),
    (TASK, "info:\n\tfloor: 2", "task.yaml, line 2: .*Indent with spaces"),
    (TASK, "name: a\nverifiers:\u00a0own\ntags: x", "no-break space"),
    (TASK, b"expected: caf\xe9", "line 1: this isn't UTF-8 text. Save"),
    (TASK, "verifiers: own\nverifiers: own", 'line 2: "verifiers" appears twice'),
    (TASK, "verifers: own", r'line 1: verifers isn\'t a known field. Did you mean "verifiers"\?$'),
    (TASK, "name: b\nverifiers: own", 'line 1: name is "b", but the folder is "a"'),
    (TASK, "verifiers: [own, exat]", r'line 1: verifiers\[1\] "exat" is neither.*"exact"'),
    (TASK, "verifiers: []", "line 1: verifiers needs a Verifier"),
    (TASK, "verifiers:\n- number\n- tolerance: 1", r"line 3: verifiers\[1\] must be a name, or"),
    (TASK, "verifiers:\n- number:\n    tol: 1", "line 3: .*tol isn't an option of number"),
    (TASK, "verifiers: exact", "task.yaml: expected is missing"),
    (TASK, "verifiers: own\nenvironment: dsk", 'line 2: environment .*Did you mean "desk"'),
    (TASK, "verifiers: own\ninfo:\n  x: {Gold: 1}", "line 3: info.x.Gold looks like an answer"),
    (TASK, "verifiers: own\ninstructions: Count the doors.", "line 2: .*must name a file"),
    (TASK, "verifiers: own\ninstructions: instructions.md", 'Did you mean "instruction.md"'),
    (TASK, "verifiers: own\nreference:\n  actions: [3]", r"line 3: reference.actions\[0\] must"),
    ("tasks/a/instruction.md", b"caf\xe9", "instruction.md isn't UTF-8 text. Save"),
    ("tasks/a/instruction.md", "\n", "instruction.md is empty"),
    (ENVIRONMENT, "python: app.py", "line 1: python must look like file.py:name"),
    (ENVIRONMENT, "python: app.py:Dsk", 'line 1: python names "Dsk".*Did you mean "Desk"'),
    (ENVIRONMENT, "python: app.py:Sheet", "line 1: python must name a subclass of App"),
    (ENVIRONMENT, "python: gone.py:Desk", "line 1: python names environments/desk/gone.py"),
    (ENVIRONMENT, "limits:\n  max_turns: 0", "line 2: limits.max_turns must be a number from 1"),
    (VERIFIER, "kind: jugde", 'line 1: kind .*Did you mean "judge"'),
    (VERIFIER, "check: check.py:check\nweight: heavy", "line 2: weight must be a number"),
    (VERIFIER, "kind: exact\nweight: -1", "line 2: weight must be a number"),
    (APP_FILE, "\nimport no_such_library", "app.py, line 2: ModuleNotFoundError.*\nCorrect it"),
    (APP_FILE, "\n\ndef broken(:", "app.py, line 3: SyntaxError"),
    ("tasks.py", "import sys\nsys.exit(0)", "tasks.py, line 2: SystemExit"),
    ("tasks.py", QUESTIONS + "t = question('')", "tasks.py, line 4: name must be text"),
    ("tasks.py", QUESTIONS + "t = question('a')", 'tasks.py defines a second Task named "a"'),
    ("tasks.py", "import plural\nplural.Resource.from_file('x.pdf')", "line 2: .*x.pdf doesn't"),
]


@pytest.mark.parametrize(("file", "content", "said"), FAULTS)
def test_faulty_file_gets_a_message_with_place_and_cause(project, file, content, said):
    write_files(project, FOLDERS | {file: content})
    with pytest.raises(InputError, match=said):
        Project().task("a")


def test_every_wrong_field_of_a_file_is_reported_together(project):
    write_files(project, FOLDERS | {TASK: "verifiers: own\ntgs: x\ninfo: 3\nexpectd: 1"})
    with pytest.raises(InputError) as raised:
        Project().task("a")
    lines = sorted(line.partition(":")[0] for line in str(raised.value).splitlines())
    assert lines == [f"{TASK}, line {number}" for number in (2, 3, 4)]


def test_misnamed_file_is_reported_and_not_skipped(project):
    write_files(project, {"tasks/a/task.yml": "verifiers: exact"})
    with pytest.raises(InputError, match=r"tasks/a has no task.yaml. Rename"):
        Project().task("a")


def test_mistyped_name_gets_a_suggestion(project):
    write_files(project, {"tasks.py": QUESTIONS + "t = question('doors')"})
    with pytest.raises(InputError, match=r'no Task named "dors"\. Did you mean "doors"'):
        Project().task("dors")


def test_run_shows_only_the_teams_own_line_and_writes_nothing(project):
    write_files(project, {"tasks.py": "print('loading')\n{}['doors']"})
    done = plural("run", "--task", "a", "--agent", "x", "--json", code=2)
    assert done.stdout == ""
    assert "Error: tasks.py, line 2: KeyError: 'doors'" in done.stderr
    assert "plural_runner" not in done.stderr
    assert not (project / ".plural" / "jobs").exists()


def test_link_among_the_resources_cannot_lead_back_to_the_key(project):
    write_files(project, FOLDERS | {"shared/plan.txt": "plan"})
    (project / "tasks/a/resources/shared").symlink_to(project / "shared")
    assert "shared/plan.txt" in [each.name for each in Project().task("a").resources]
    (project / "tasks/a/resources/all").symlink_to(project / "tasks")
    with pytest.raises(InputError, match=r"resources/all .*answer key"):
        Project().task("a")
