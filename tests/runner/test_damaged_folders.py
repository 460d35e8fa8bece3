import pytest

from tests.support.hub_data import MadeUpJob
from tests.support.scripted import trace_of


@pytest.mark.parametrize("command", ["show", "export", "report"])
@pytest.mark.parametrize("ended", [[1], [1, 0, 0]])
def test_a_plan_that_was_cut_short_gives_no_score(project, cli, command, ended):
    folder = MadeUpJob(project, tasks=3).scoring(ended).folder
    folder.tasks_file.write_bytes(folder.tasks_file.read_bytes()[:200])
    assert "tasks.jsonl is cut short" in cli("job", command, "latest", code=2).stderr


def test_a_damaged_trace_hides_nothing_else_of_its_trial(project, cli):
    with MadeUpJob(project).running() as job:
        trial_id = job.end(0, 1, trace=trace_of("Hello"))
    job.folder.trace_file(trial_id).write_bytes(b"")
    shown = cli("trial", "show", trial_id).stdout
    assert "As expected." in shown and "missing or damaged" in shown
    cli("job", "report", "latest")
    assert "missing or damaged" in (job.folder.path / "report.html").read_text()
