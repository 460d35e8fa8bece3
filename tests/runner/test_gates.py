import json
import shutil
from xml.etree import ElementTree

import pytest

from plural import InputError
from plural_runner.results.gates import Baseline, judge
from tests.support.processes import plural
from tests.support.quiz import TASKS
from tests.support.sheets import sheet

RUN = ("run", "--benchmark", "quiz", "--agent", "acme")


def against(before, now):
    [gate] = judge([sheet(now)], baseline=Baseline([sheet(before)]))
    return gate


def test_a_score_at_the_bar_passes_and_one_just_under_it_fails():
    assert judge([sheet([0.7, 0.1])], fail_under=0.4)[0].passed
    [gate] = judge([sheet([0.7996])], fail_under=0.8)
    assert (gate.passed, gate.message) == (False, "0.7996 is under 0.8.")


def test_only_a_significant_regression_fails_the_baseline():
    assert against([1] * 20, [1] * 15 + [0] * 5).passed
    assert not against([1] * 20, [1] * 14 + [0] * 6).passed
    assert not against([0.9] * 20, [0.85] * 20).passed
    assert against([0] * 20, [1] * 20).passed


def test_unscored_trials_count_as_zero_in_a_gate():
    assert not judge([sheet([1, 1, None])], fail_under=0.8)[0].passed
    assert not against([1] * 20, [1] * 10 + [None] * 10).passed


def test_an_outage_in_the_baseline_cannot_hide_a_regression():
    gate = against([1] * 10 + [None] * 10, [0] * 10 + [1] * 10)
    assert not gate.passed and "Not compared: 10 Tasks" in gate.message
    with pytest.raises(InputError, match="none of its Trials has a score"):
        against([None] * 20, [0] * 20)


def test_attempts_that_the_baseline_lost_cannot_hide_a_regression():
    assert not against([(1, None, None, None)] * 20, [(0, 1, 0, 1), (1, 0, 1, 0)] * 10).passed
    assert not against([(0.9, None), *[(0.9, 0.9)] * 19], [(0.85, 0.85)] * 20).passed
    assert not against([(1, None)] * 20, [(None, None)] * 20).passed
    assert against([(1, None)] * 20, [(1, 1)] * 20).comparison.difference == 0


def test_a_baseline_too_small_ever_to_fail_says_so():
    assert "can't show a regression" in against([1] * 5, [0] * 5).message


def test_a_worse_release_fails_the_build_against_an_earlier_builds_folder(quiz, project, tmp_path):
    quiz.vendor("acme", 18)
    quiz.vendor("globex", 10)
    shutil.move(quiz.run("acme", "globex").directory, tmp_path / "artifact")
    quiz.write(TASKS.replace('f"hidden-key-{n}"', 'f"hidden-key-{n or 99}"'))
    quiz.vendor("acme", 9, version="2.0")
    quiz.vendor("globex", 20)
    (step := tmp_path / "step").write_text("Earlier output\n\n")
    done = plural(
        *(*RUN, "--agent", "globex", "--baseline", tmp_path / "artifact", "--json"),
        *("--junit", "reports/junit.xml", "--markdown", step),
        env={"GITHUB_STEP_SUMMARY": str(step)},
        code=1,
    )
    acme, globex = json.loads(done.stdout)["gates"]
    assert (acme["passed"], globex["passed"]) == (False, True)
    assert (acme["comparison"]["tasks"], acme["comparison"]["b_better"]) == (19, 9)
    assert "acme: a significant regression" in done.stderr
    summary = step.read_text()
    assert summary.startswith("Earlier output") and "**Failed** acme" in summary
    assert "| question-17 | 1.000 | 0.000 |" in summary
    report = ElementTree.parse(project / "reports/junit.xml")
    assert len(report.findall(".//testcase[@name='gate: baseline']/failure")) == 1


def test_a_gate_decides_the_exit_code_of_run_resume_rescore_and_show(quiz, project, cli):
    quiz.vendor("acme", 18, otherwise=400)
    plural(*RUN, "--fail-under", 0.9)
    cli("job", "show", "latest")
    assert (
        "0.900 is under 0.95" in cli("job", "show", "latest", "--fail-under", 0.95, code=1).stdout
    )
    assert (
        "its own baseline" in plural("job", "resume", "latest", "--baseline=latest", code=2).stderr
    )
    quiz.vendor("acme", 19)
    plural("job", "resume", "latest", "--fail-under", 1, "--junit", "resumed.xml", code=1)
    assert ElementTree.parse(project / "resumed.xml").getroot().get("failures") == "2"
    plural("job", "rescore", "latest", "--baseline", "latest", "--markdown", "rescored.md")
    assert "no significant regression" in (project / "rescored.md").read_text()


def test_a_bad_gate_or_path_is_refused_before_any_trial_is_sent(quiz, project, cli):
    quiz.vendor("acme", 20)
    quiz.vendor("newcomer", 20)
    first = quiz.run("acme", tags=["odd"])
    quiz.service.starts.clear()
    for flags, cause in [
        (["--fail-under", 80], "from 0 to 1"),
        (["--fail-under", "nan"], "from 0 to 1"),
        (["--baseline", "nowhere"], "--baseline: "),
        (["--baseline", ""], "is empty"),
        (["--junit", "tasks.py/out.xml"], "can't be written"),
        (["--markdown", "agents"], "is a directory"),
        (["--junit", "same", "--markdown", "./same"], "same file"),
        (["--junit", first.directory / "trials.jsonl"], "a Job's record"),
    ]:
        assert cause in cli(*RUN, *flags, code=2).stderr
    gated = (*RUN, "--baseline", "latest")
    assert 'no Agent "newcomer"' in plural(*gated, "--agent", "newcomer", code=2).stderr
    assert "nothing to pair" in plural(*gated, "--tag", "even", code=2).stderr
    quiz.write(TASKS.replace("float(right)", "right / 2"))
    assert "nothing to pair" in plural("job", "rescore", "latest", *gated[-2:], code=2).stderr
    assert quiz.service.starts == []
    assert list((project / ".plural/jobs").iterdir()) == [first.directory]
