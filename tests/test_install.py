"""Each half installs alone, into an empty environment outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
HALVES = {"runner": "from plural import Job", "external": "from plural.external import Episode"}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted work is tested too."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT / "packages", copy / "packages", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        succeed(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for package in (repository / "packages").iterdir():
        succeed(find_uv_bin(), "build", "--wheel", "--no-sources", "-o", folder, package)
    return folder


@pytest.mark.parametrize(
    ("source", "first"),
    [
        ("wheels", "runner"),
        ("git", "external"),
        pytest.param("wheels", "external", marks=pytest.mark.system),
        pytest.param("git", "runner", marks=pytest.mark.system),
        pytest.param("git with pip", "external", marks=pytest.mark.system),
    ],
)
def test_one_half_works_alone_and_both_run_the_demo(source, first, repository, request, tmp_path):
    bin_folder, (second,) = tmp_path / "env" / "bin", set(HALVES) - {first}
    python, command = bin_folder / "python", bin_folder / "plural"
    if source == "git with pip":
        succeed(sys.executable, "-m", "venv", tmp_path / "env")
        pip = (python, "-m", "pip", "install")
    else:
        succeed(find_uv_bin(), "venv", "--python", sys.executable, tmp_path / "env")
        pip = (find_uv_bin(), "pip", "install", "--python", python)

    def install(*halves):
        wanted = [f"plural[{','.join(halves)}] @ git+file://localhost{repository}"]
        if source == "wheels":
            folder = request.getfixturevalue("wheels")
            wanted = [next(folder.glob(f"plural_{name}-*")) for name in ("protocol", *halves)]
        succeed(*pip, "-c", ROOT / "constraints.txt", *wanted, cwd=tmp_path)

    install(first)
    succeed(python, "-c", HALVES[first], cwd=tmp_path)
    assert succeed(command, "agent", "key").startswith("whsec_")
    advice = f'pip install ".[{second}]"'
    assert advice in run(python, "-c", HALVES[second], cwd=tmp_path).stderr
    theirs = {"runner": "run", "external": "external"}[second]
    assert advice in run(command, theirs, cwd=tmp_path).stderr
    alone = run(command, "demo", cwd=tmp_path)
    assert alone.returncode == 2 and f'{second}]"' in alone.stderr

    install(first, second)
    result = json.loads(succeed(command, "demo", "--json", cwd=tmp_path))
    assert [(each["agent_name"], each["rank"]) for each in result["aggregates"]] == [
        ("tag-reader", 1),
        ("swing-counter", 2),
    ]
    findings = {(t["agent"], f["code"]) for t in result["trials"] for f in t["integrity"]}
    assert findings == {("swing-counter", "actions_not_observed")}
