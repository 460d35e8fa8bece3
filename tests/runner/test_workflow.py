"""The GitHub Actions workflow in the manual."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.processes import PLURAL


def yaml_in(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1]


@pytest.mark.system
def test_the_workflow_passes_actionlint():
    workflow = yaml_in("ci.md") + yaml_in("scorecards.md")
    done = subprocess.run(["actionlint", "-"], input=workflow, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_workflow_passes_a_first_build_and_fails_a_worse_release(quiz, project, tmp_path):
    steps = YAML(typ="safe").load(yaml_in("ci.md"))["jobs"]["score"]["steps"]
    [script] = [
        step["run"].replace("doors", "quiz") for step in steps if step.get("name") == "Score"
    ]
    summary = tmp_path / "summary"
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary)}
    runner["PATH"] = f"{Path(PLURAL).parent}{os.pathsep}{os.environ['PATH']}"

    def build():
        return subprocess.run(["bash", "-ec", script], env=os.environ | runner).returncode

    quiz.vendor("acme", 20)
    assert build() == 0
    shutil.move(project / ".plural/jobs", tmp_path / "baseline")
    quiz.vendor("acme", 12, version="2.0")
    assert build() == 1
    assert "acme: a significant regression" in summary.read_text()
    assert (project / "junit.xml").is_file()
