import pytest

from plural.protocol.errors import InputError
from plural_runner.cli import hub, trace
from plural_runner.results.folder import JobFolder


def test_a_report_is_never_written_over_a_jobs_record(tmp_path, monkeypatch):
    folder = JobFolder(tmp_path.resolve())
    folder.tasks_file.write_text("kept")
    monkeypatch.setattr(hub, "find_job", lambda _: folder)
    with pytest.raises(InputError, match="part of a Job's record"):
        hub.report.callback("latest", folder.tasks_file, 1)
    assert folder.tasks_file.read_text() == "kept"


def test_a_forced_export_is_never_written_over_a_jobs_record(tmp_path, monkeypatch):
    folder = JobFolder(tmp_path.resolve())
    folder.tasks_file.write_text("kept")
    monkeypatch.setattr(trace, "_ask", lambda _: 0)
    with pytest.raises(InputError, match="part of a Job's record"):
        trace.export.callback((), None, False, folder.tasks_file, True)
    assert folder.tasks_file.read_text() == "kept"
